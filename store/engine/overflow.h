/* Remembers exhausted keys that a full table had to evict, in eight bytes each.
 *
 * It never forgets one early. Once it is full, keys share marks, and it begins to bar keys that it
 * was never told of: about one in a hundred when it holds twice its capacity. No fixed memory can
 * avoid both errors, and this is the one that grants no quota. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct overflow {
    struct overflow_mark *marks;
    size_t count;
    int64_t until_ms; /* the latest of any mark */
};

void overflow_init(struct overflow *overflow, size_t bytes);
void overflow_free(struct overflow *overflow);
void overflow_bar(struct overflow *overflow, uint64_t hash, int64_t until_ms, int64_t now_ms);
/* How much longer the key is barred; 0 if it is not. */
int64_t overflow_wait_ms(const struct overflow *overflow, uint64_t hash, int64_t now_ms);
