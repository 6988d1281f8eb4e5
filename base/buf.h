/* A growing byte buffer. A zeroed one is empty and ready. Appending may move `data`. */
#pragma once

#include "base/str.h"
#include "base/util.h"

struct buf {
    char *data;
    size_t len;
    size_t capacity;
};

/* Releases the memory and leaves the buffer empty and usable. */
void buf_free(struct buf *buf);
void buf_grow(struct buf *buf, size_t extra);

/* Returns room for `extra` bytes at the end. The caller adds what it wrote to `len`. */
static inline char *buf_reserve(struct buf *buf, size_t extra)
{
    if (!buf->data || buf->capacity - buf->len < extra)
        buf_grow(buf, extra);
    return buf->data + buf->len;
}

static inline void buf_add(struct buf *buf, struct str bytes)
{
    if (bytes.len) {
        memcpy(buf_reserve(buf, bytes.len), bytes.data, bytes.len);
        buf->len += bytes.len;
    }
}

static inline void buf_add_char(struct buf *buf, char byte)
{
    *buf_reserve(buf, 1) = byte;
    buf->len++;
}

static inline struct str buf_str(const struct buf *buf)
{
    return (struct str){buf->data, buf->len};
}

void buf_add_decimal(struct buf *buf, uint64_t value);
/* Leaves a NUL after the text, not counted in `len`. */
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2);
/* Removes the first `count` bytes. */
void buf_drop(struct buf *buf, size_t count);
