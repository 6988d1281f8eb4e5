/* What is behind a ticket's signature. The first byte says how to amend it; the rest is signed with
 * the engine's key, as if by a node with other policies, or one that is broken. */
#include <sodium.h>

#include "store/engine/ticket.h"
#include "tests/fuzz/workload.h"

enum { SIGNATURE_SIZE = 16, BASE64 = sodium_base64_VARIANT_URLSAFE_NO_PADDING };

static void write_ticket(struct buf *text, struct str fields, const uint8_t *key)
{
    struct buf bytes = {0};
    buf_add(&bytes, fields);
    uint8_t *signature = (uint8_t *)buf_reserve(&bytes, SIGNATURE_SIZE);
    crypto_generichash(signature, SIGNATURE_SIZE, (uint8_t *)bytes.data, bytes.len, key,
                       TICKET_KEY_SIZE);
    bytes.len += SIGNATURE_SIZE;

    size_t size = sodium_base64_encoded_len(bytes.len, BASE64);
    text->len = 0;
    sodium_bin2base64(buf_reserve(text, size), size, (uint8_t *)bytes.data, bytes.len, BASE64);
    text->len = size - 1;
    buf_free(&bytes);
}

void fuzz_one(struct str input)
{
    const struct engine_host host = {0};
    struct workload workload;
    workload_open(&workload, host);
    workload_set_clients(&workload, fuzz_clients());
    uint8_t how = fuzz_byte(&input);
    for (int pass = 0; pass < 2; pass++, how /= 2) {
        for (size_t who = 0; who < workload.client_count; who++)
            workload_check(&workload, (uint8_t)who, 0);
        write_ticket(&workload.ticket, input, host.ticket_key);
        workload_amend(&workload, how);
        engine_tick(workload.engine, fuzz_now_us += 500 * 1000);
    }
    workload_close(&workload);
}
