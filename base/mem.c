#include "base/mem.h"

#include <stdio.h>

#include "base/util.h"

void *mem_check(void *pointer)
{
    if (!pointer) {
        (void)fputs("sentinel: out of memory\n", stderr);
        abort();
    }
    return pointer;
}

void *mem_alloc(size_t size)
{
    return mem_check(calloc(1, MAX(size, 1)));
}

void *mem_resize(void *items, size_t count, size_t item_size)
{
    return mem_check(reallocarray(items, MAX(count, 1), item_size));
}
