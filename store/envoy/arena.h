/* Memory that is handed out in order and freed all at once. A zeroed one is empty and ready. */
#pragma once

#include "base/str.h"

struct arena {
    struct arena_chunk *newest;
    size_t used, size; /* of that chunk */
};

/* Zeroed, and aligned for pointers and integers. */
void *arena_take(struct arena *arena, size_t size) __attribute__((returns_nonnull));
/* A NUL-terminated copy. */
struct str arena_copy(struct arena *arena, struct str text);
void arena_free(struct arena *arena);
