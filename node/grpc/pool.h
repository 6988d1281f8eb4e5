/* An allocator for nghttp2, which takes a dozen small blocks for each call. A batch of calls frees
 * far more of them at once than malloc() keeps at hand, which cost a tenth of a call's time. */
#pragma once

#include <nghttp2/nghttp2.h>

enum { POOL_CLASSES = 8 };

/* A zeroed one is empty and ready. It keeps at most 10 MB. */
struct pool {
    struct block *spare[POOL_CLASSES];
    size_t counts[POOL_CLASSES];
};

nghttp2_mem pool_allocator(struct pool *pool);
/* Once nothing that it gave out is in use. */
void pool_free(struct pool *pool);
