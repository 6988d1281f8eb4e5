#include "store/envoy/arena.h"

#include "base/mem.h"
#include "base/util.h"

enum { CHUNK_MIN = 1024, CHUNK_MAX = 64 * 1024, ALIGNMENT = sizeof(uint64_t) };

struct arena_chunk {
    struct arena_chunk *older;
    uint64_t words[];
};

void *arena_take(struct arena *arena, size_t size)
{
    size = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (!arena->newest || size > arena->size - arena->used) {
        size_t usual = MIN(2 * arena->size + CHUNK_MIN, CHUNK_MAX);
        struct arena_chunk *chunk = mem_alloc(sizeof *chunk + MAX(size, usual));
        chunk->older = arena->newest;
        *arena = (struct arena){.newest = chunk, .size = MAX(size, usual)};
    }
    arena->used += size;
    return (char *)arena->newest->words + arena->used - size;
}

struct str arena_copy(struct arena *arena, struct str text)
{
    if (!text.len)
        return STR("");
    return (struct str){memcpy(arena_take(arena, text.len + 1), text.data, text.len), text.len};
}

void arena_free(struct arena *arena)
{
    for (struct arena_chunk *chunk; (chunk = arena->newest);) {
        arena->newest = chunk->older;
        free(chunk);
    }
}
