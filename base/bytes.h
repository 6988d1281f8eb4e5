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

/* Appends a run of at most 65,535 bytes, after its length. */
static inline void bytes_add_run(struct buf *buf, struct str run)
{
    bytes_add(buf, 2, run.len);
    buf_add(buf, run);
}

/* For a run whose length is not known yet: append it between these two. */
static inline size_t bytes_begin_run(struct buf *buf)
{
    bytes_add(buf, 2, 0);
    return buf->len;
}

static inline void bytes_end_run(struct buf *buf, size_t start)
{
    bytes_put(buf->data + start - 2, 2, buf->len - start);
}

/* Reads input that may be too short. Past its end, every read gives nothing and sets `failed`, so
 * one test after the last read is enough. */
struct bytes_reader {
    struct str rest;
    bool failed;
};

static inline uint64_t bytes_read(struct bytes_reader *reader, size_t width)
{
    reader->failed |= reader->rest.len < width;
    return reader->failed ? 0 : bytes_take(&reader->rest, width);
}

static inline struct str bytes_read_some(struct bytes_reader *reader, size_t len)
{
    reader->failed |= reader->rest.len < len;
    struct str some = {reader->rest.data, reader->failed ? 0 : len};
    reader->rest = str_skip(reader->rest, some.len);
    return some;
}

static inline void bytes_read_into(struct bytes_reader *reader, void *out, size_t len)
{
    struct str some = bytes_read_some(reader, len);
    if (some.len)
        memcpy(out, some.data, len);
    else
        memset(out, 0, len);
}

static inline struct str bytes_read_run(struct bytes_reader *reader)
{
    return bytes_read_some(reader, bytes_read(reader, 2));
}
