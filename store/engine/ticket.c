#include "store/engine/ticket.h"

#include <sodium.h>

#include "store/counter.h"

enum {
    TICKET_VERSION = 1,
    SIGNATURE_SIZE = 16,
    TEXT_MAX = 16 * 1024,
    BASE64 = sodium_base64_VARIANT_URLSAFE_NO_PADDING,
};

#define TIMES(ticket)                                                                              \
    &(ticket)->decided_ms, &(ticket)->charged_ms, &(ticket)->leased_ms, &(ticket)->renewed_ms,     \
        &(ticket)->expires_ms

bool ticket_keys_adopt(struct ticket_key_list *list, const uint8_t *key)
{
    if (list->count && sodium_memcmp(list->keys[0], key, TICKET_KEY_SIZE) == 0)
        return false;
    list->count = MIN(list->count + 1, TICKET_KEYS_MAX);
    memmove(list->keys[1], list->keys[0], (list->count - 1) * TICKET_KEY_SIZE);
    memcpy(list->keys[0], key, TICKET_KEY_SIZE);
    return true;
}

void ticket_keys_derive(struct ticket_key_list *list, const struct str *secrets, size_t count)
{
    static const unsigned char purpose[] = "sentinel ticket key";
    list->count = MIN(count, TICKET_KEYS_MAX);
    for (size_t i = 0; i < list->count; i++)
        crypto_generichash(list->keys[i], TICKET_KEY_SIZE, (const unsigned char *)secrets[i].data,
                           secrets[i].len, purpose, sizeof purpose);
}

static void sign(char signature[SIGNATURE_SIZE], struct str bytes, const uint8_t *key)
{
    crypto_generichash((unsigned char *)signature, SIGNATURE_SIZE,
                       (const unsigned char *)bytes.data, bytes.len, key, TICKET_KEY_SIZE);
}

void ticket_write(const struct ticket *ticket, const struct ticket_keys *keys, struct buf *text)
{
    struct buf bytes = {0};
    const int64_t *times[] = {TIMES(ticket)};
    bytes_add(&bytes, 1, TICKET_VERSION);
    buf_add(&bytes, (struct str){(const char *)ticket->id, sizeof ticket->id});
    bytes_add(&bytes, 1, ticket->source);
    bytes_add(&bytes, 8, ticket->epoch);
    for (size_t i = 0; i < COUNT_OF(times); i++)
        bytes_add(&bytes, COUNTER_FIELD_SIZE, (uint64_t)*times[i]);
    bytes_add_run(&bytes, ticket->client);
    bytes_add_run(&bytes, ticket->key);
    bytes_add_run(&bytes, ticket->caller);
    bytes_add(&bytes, 1, ticket->cost_count);
    for (size_t i = 0; i < ticket->cost_count; i++) {
        bytes_add_run(&bytes, ticket->costs[i].unit);
        bytes_add(&bytes, COUNTER_FIELD_SIZE, ticket->costs[i].amount);
    }
    bytes_add(&bytes, 1, ticket->charge_count);
    for (size_t i = 0; i < ticket->charge_count; i++) {
        bytes_add_run(&bytes, ticket->charges[i].limit);
        bytes_add_run(&bytes, ticket->charges[i].key);
        bytes_add(&bytes, COUNTER_FIELD_SIZE, ticket->charges[i].size);
        bytes_add(&bytes, COUNTER_FIELD_SIZE, ticket->charges[i].held);
    }
    char signature[SIGNATURE_SIZE];
    sign(signature, buf_str(&bytes), (keys->given.count ? keys->given : keys->agreed).keys[0]);
    buf_add(&bytes, (struct str){signature, sizeof signature});

    size_t size = sodium_base64_encoded_len(bytes.len, BASE64);
    text->len = 0;
    sodium_bin2base64(buf_reserve(text, size), size, (const unsigned char *)bytes.data, bytes.len,
                      BASE64);
    text->len = size - 1;
    buf_free(&bytes);
}

static bool is_signed(struct str body, const struct ticket_key_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        char signature[SIGNATURE_SIZE];
        sign(signature, body, list->keys[i]);
        if (sodium_memcmp(signature, body.data + body.len, SIGNATURE_SIZE) == 0)
            return true;
    }
    return false;
}

static bool read_fields(struct ticket *ticket, struct bytes_reader *reader)
{
    int64_t *times[] = {TIMES(ticket)};
    if (bytes_read(reader, 1) != TICKET_VERSION)
        return false;
    bytes_read_into(reader, ticket->id, sizeof ticket->id);
    ticket->source = (enum source)bytes_read(reader, 1);
    ticket->epoch = bytes_read(reader, 8);
    for (size_t i = 0; i < COUNT_OF(times); i++)
        *times[i] = (int64_t)bytes_read(reader, COUNTER_FIELD_SIZE);
    ticket->client = bytes_read_run(reader);
    ticket->key = bytes_read_run(reader);
    ticket->caller = bytes_read_run(reader);
    ticket->cost_count = bytes_read(reader, 1);
    if (ticket->cost_count > COUNT_OF(ticket->costs))
        return false;
    for (size_t i = 0; i < ticket->cost_count; i++) {
        ticket->costs[i].unit = bytes_read_run(reader);
        ticket->costs[i].amount = bytes_read(reader, COUNTER_FIELD_SIZE);
    }
    ticket->charge_count = bytes_read(reader, 1);
    if (ticket->charge_count > COUNT_OF(ticket->charges))
        return false;
    for (size_t i = 0; i < ticket->charge_count; i++) {
        ticket->charges[i].limit = bytes_read_run(reader);
        ticket->charges[i].key = bytes_read_run(reader);
        ticket->charges[i].size = bytes_read(reader, COUNTER_FIELD_SIZE);
        ticket->charges[i].held = bytes_read(reader, COUNTER_FIELD_SIZE);
    }
    return !reader->failed && ticket->source < SOURCE_COUNT;
}

/* Without a cluster secret the key is in Redis, so a signature does not prove that a node made it.
 */
static bool is_within_caps(const struct ticket *ticket)
{
    for (size_t i = 0; i < ticket->cost_count; i++)
        if (ticket->costs[i].amount > RULE_LIMIT_MAX)
            return false;
    for (size_t i = 0; i < ticket->charge_count; i++)
        if (ticket->charges[i].size > RULE_LIMIT_MAX || ticket->charges[i].key.len > POLICY_KEY_MAX)
            return false;
    return ticket->key.len <= POLICY_KEY_MAX && ticket->caller.len <= CHECK_LABEL_MAX;
}

bool ticket_read(struct ticket *ticket, const struct ticket_keys *keys, struct str text,
                 struct buf *bytes)
{
    if (!text.len || text.len > TEXT_MAX ||
        sodium_base642bin((unsigned char *)buf_reserve(bytes, text.len), text.len, text.data,
                          text.len, NULL, &bytes->len, NULL, BASE64) != 0 ||
        bytes->len <= SIGNATURE_SIZE)
        return false;
    struct bytes_reader reader = {{bytes->data, bytes->len - SIGNATURE_SIZE}, false};
    return (is_signed(reader.rest, &keys->given) || is_signed(reader.rest, &keys->agreed)) &&
           read_fields(ticket, &reader) && is_within_caps(ticket);
}
