#include "base/buf.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/mem.h"

enum { FIRST_CAPACITY = 256, U64_DIGITS_MAX = 20 };

void buf_free(struct buf *buf)
{
    free(buf->data);
    *buf = (struct buf){0};
}

void buf_grow(struct buf *buf, size_t extra)
{
    buf->capacity = MAX(buf->len + extra, MAX(2 * buf->capacity, FIRST_CAPACITY));
    buf->data = mem_resize(buf->data, buf->capacity, 1);
}

void buf_add_decimal(struct buf *buf, uint64_t value)
{
    size_t digits = 1;
    for (uint64_t bound = 10; digits < U64_DIGITS_MAX && value >= bound; bound *= 10)
        digits++;
    char *text = buf_reserve(buf, digits);
    buf->len += digits;
    /* Each division waits for the one before, so two digits at a time take half as long. */
    for (; digits >= 2; value /= 100) {
        unsigned pair = (unsigned)(value % 100);
        text[--digits] = (char)('0' + pair % 10);
        text[--digits] = (char)('0' + pair / 10);
    }
    if (digits)
        text[0] = (char)('0' + value);
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int len = vsnprintf(NULL, 0, format, args);
    va_end(args);
    assert(len >= 0);

    size_t size = (size_t)len + 1;
    va_start(args, format);
    buf->len += (size_t)vsnprintf(buf_reserve(buf, size), size, format, args);
    va_end(args);
}

void buf_drop(struct buf *buf, size_t count)
{
    assert(count <= buf->len);
    buf->len -= count;
    if (count && buf->len)
        memmove(buf->data, buf->data + count, buf->len);
}
