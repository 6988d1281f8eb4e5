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
    /* Each division waits for the one before, so two digits at a time take half as long. */
    static const char pairs[] = "00010203040506070809101112131415161718192021222324"
                                "25262728293031323334353637383940414243444546474849"
                                "50515253545556575859606162636465666768697071727374"
                                "75767778798081828384858687888990919293949596979899";
    size_t digits = 1;
    for (uint64_t bound = 10; digits < U64_DIGITS_MAX && value >= bound; bound *= 10)
        digits++;
    char *text = buf_reserve(buf, digits);
    buf->len += digits;
    for (; digits >= 2; value /= 100)
        memcpy(text + (digits -= 2), pairs + 2 * (value % 100), 2);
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
