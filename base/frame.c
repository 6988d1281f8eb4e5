#include "base/frame.h"

#include <assert.h>

#include "base/bytes.h"
#include "base/hash.h"

#define MAGIC STR("SNTL")

enum { LENGTH_AT = 4, LENGTH_SIZE = 4, CHECKSUM_AT = 8, CHECKSUM_SIZE = 8 };

size_t frame_begin(struct buf *out)
{
    size_t start = out->len;
    memcpy(buf_reserve(out, FRAME_HEADER_SIZE), MAGIC.data, MAGIC.len);
    out->len += FRAME_HEADER_SIZE;
    return start;
}

void frame_end(struct buf *out, size_t start)
{
    struct str payload = str_skip(buf_str(out), start + FRAME_HEADER_SIZE);
    assert(payload.len <= FRAME_PAYLOAD_MAX);
    bytes_put(out->data + start + LENGTH_AT, LENGTH_SIZE, payload.len);
    bytes_put(out->data + start + CHECKSUM_AT, CHECKSUM_SIZE, hash_stable(payload));
}

enum frame_status frame_take(struct str *rest, struct str *payload)
{
    if (rest->len < FRAME_HEADER_SIZE)
        return FRAME_SHORT;
    size_t len = bytes_get(rest->data + LENGTH_AT, LENGTH_SIZE);
    if (!str_starts_with(*rest, MAGIC) || len > FRAME_PAYLOAD_MAX)
        return FRAME_DAMAGED;
    if (rest->len - FRAME_HEADER_SIZE < len)
        return FRAME_SHORT;
    *payload = (struct str){rest->data + FRAME_HEADER_SIZE, len};
    if (hash_stable(*payload) != bytes_get(rest->data + CHECKSUM_AT, CHECKSUM_SIZE))
        return FRAME_DAMAGED;
    *rest = str_skip(*rest, FRAME_HEADER_SIZE + len);
    return FRAME_WHOLE;
}

void frame_skip_damage(struct str *rest)
{
    assert(rest->len);
    *rest = str_skip(*rest, 1);
    const char *next = memmem(rest->data, rest->len, MAGIC.data, MAGIC.len);
    *rest = str_skip(*rest, next ? (size_t)(next - rest->data) : rest->len);
}
