/* Allocation that cannot fail. Everything that grows has a cap, so running out of memory means
 * that the machine is too small for those caps, and the process aborts. Release with free(). */
#pragma once

#include <stdlib.h>

/* Zeroed memory. */
void *mem_alloc(size_t size) __attribute__((malloc, returns_nonnull));
/* Like realloc() for `count` items; the new part is not zeroed. */
void *mem_resize(void *items, size_t count, size_t item_size) __attribute__((returns_nonnull));
/* For what a library allocated: aborts if `pointer` is NULL, else returns it. */
void *mem_check(void *pointer) __attribute__((returns_nonnull));
