#include "node/grpc/pool.h"

#include <string.h>

#include "base/mem.h"
#include "base/util.h"

enum { CLASS_STEP = 64, SPARE_MAX = 4096 };

struct block {
    struct block *next; /* while it is spare */
    size_t size_class;  /* it has room for this many steps and one more */
    max_align_t bytes[];
};

static void *take(size_t size, void *context)
{
    struct pool *pool = context;
    size_t size_class = size / CLASS_STEP;
    struct block *block = size_class < POOL_CLASSES ? pool->spare[size_class] : NULL;
    if (block) {
        pool->spare[size_class] = block->next;
        pool->counts[size_class]--;
    } else {
        block = mem_check(malloc(sizeof *block + (size_class + 1) * CLASS_STEP));
        block->size_class = size_class;
    }
    return block->bytes;
}

static void give_back(void *bytes, void *context)
{
    if (!bytes)
        return;
    struct pool *pool = context;
    struct block *block = CONTAINER_OF(bytes, struct block, bytes);
    size_t size_class = block->size_class;
    if (size_class >= POOL_CLASSES || pool->counts[size_class] == SPARE_MAX) {
        free(block);
        return;
    }
    block->next = pool->spare[size_class];
    pool->spare[size_class] = block;
    pool->counts[size_class]++;
}

static void *take_zeroed(size_t count, size_t size, void *context)
{
    return memset(take(count * size, context), 0, count * size);
}

static void *resize(void *bytes, size_t size, void *context)
{
    void *moved = take(size, context);
    if (bytes) {
        size_t room = (CONTAINER_OF(bytes, struct block, bytes)->size_class + 1) * CLASS_STEP;
        memcpy(moved, bytes, MIN(size, room));
    }
    give_back(bytes, context);
    return moved;
}

nghttp2_mem pool_allocator(struct pool *pool)
{
    return (nghttp2_mem){pool, take, give_back, take_zeroed, resize};
}

void pool_free(struct pool *pool)
{
    for (size_t i = 0; i < POOL_CLASSES; i++) {
        for (struct block *block; (block = pool->spare[i]);) {
            pool->spare[i] = block->next;
            free(block);
        }
    }
}
