#include "tests/fuzz/fuzz.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"

int64_t fuzz_now_us = FUZZ_START_US;

/* The linker takes this in place of base/clock.c. */
int64_t clock_now_us(void)
{
    return fuzz_now_us;
}

int64_t clock_step_ms(void)
{
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    log_set_level(LOG_LEVEL_OFF);
    fuzz_one((struct str){(const char *)data, size});
    return 0;
}

struct str fuzz_piece(struct str *rest)
{
    static char *copy;
    const struct str separator = STR("\n--\n");
    const char *end =
        rest->len ? memmem(rest->data, rest->len, separator.data, separator.len) : NULL;
    size_t len = end ? (size_t)(end - rest->data) : rest->len;
    free(copy);
    copy = len ? memcpy(mem_alloc(len), rest->data, len) : NULL;
    *rest = str_skip(*rest, end ? len + separator.len : len);
    return (struct str){copy, len};
}

uint8_t fuzz_byte(struct str *rest)
{
    if (!rest->len)
        return 0;
    uint8_t byte = (uint8_t)rest->data[0];
    *rest = str_skip(*rest, 1);
    return byte;
}

const struct catalog *fuzz_clients(void)
{
    static struct policy_file file;
    const struct policy_sources sources = {.file = FUZZ_FOLDER "/policies.yaml", .has_redis = true};
    struct error error;
    assert(file.clients || policy_file_load(&file, &sources, &error));
    return file.clients;
}
