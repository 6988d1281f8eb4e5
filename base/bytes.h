/* Little-endian integers of one to eight bytes, for packed formats. */
#pragma once

#include <endian.h>

#include "base/buf.h"

static inline uint64_t bytes_get(const char *at, size_t width)
{
    uint64_t value = 0;
    memcpy(&value, at, width);
    return le64toh(value);
}

static inline void bytes_put(char *at, size_t width, uint64_t value)
{
    value = htole64(value);
    memcpy(at, &value, width);
}

static inline void bytes_add(struct buf *buf, size_t width, uint64_t value)
{
    bytes_put(buf_reserve(buf, width), width, value);
    buf->len += width;
}

/* Removes an integer from the front of `*rest`, which must be long enough. */
static inline uint64_t bytes_take(struct str *rest, size_t width)
{
    uint64_t value = bytes_get(rest->data, width);
    *rest = str_skip(*rest, width);
    return value;
}
