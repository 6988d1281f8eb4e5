/* HTTP/1.1. It is given a whole request, and expects 200 or 429. */
#include "tests/bench/load/protocol.h"

static struct str prepare(struct str given)
{
    return given;
}

static void frame(struct buf *out, uint32_t number)
{
    (void)out;
    (void)number;
}

/* 0 until the first answer is whole. Servers here all send a length. */
static size_t measure(struct str input)
{
    const struct str name = STR("content-length:");
    uint64_t body_size = 0;
    for (struct str rest = input; rest.len;) {
        const char *end = memchr(rest.data, '\n', rest.len);
        if (!end)
            break;
        struct str line = {rest.data, (size_t)(end - rest.data)};
        rest = str_skip(rest, line.len + 1);
        if (line.len <= 1)
            return rest.len < body_size ? 0 : input.len - rest.len + body_size;
        if (line.len > name.len && line.data[name.len - 1] == ':' &&
            str_equal_fold((struct str){line.data, name.len}, name))
            str_to_u64(str_trim(str_skip(line, name.len)), UINT32_MAX, &body_size);
    }
    return 0;
}

static enum answer take(struct str *input, struct error *error)
{
    struct str answer = {input->data, measure(*input)};
    if (!answer.len)
        return ANSWER_INCOMPLETE;
    *input = str_skip(*input, answer.len);
    if (str_starts_with(answer, STR("HTTP/1.1 200 ")))
        return ANSWER_ALLOWED;
    if (str_starts_with(answer, STR("HTTP/1.1 429 ")))
        return ANSWER_REFUSED;
    error_set(error, "unexpected answer: %.*s", STR_ARG(answer));
    return ANSWER_WRONG;
}

const struct protocol protocol_http = {prepare, frame, take};
