/* Small values remembered for a while under a 16-byte id. At its cap, the oldest are forgotten. */
#pragma once

#include "base/list.h"
#include "base/map.h"

enum { MEMO_ID_SIZE = 16, MEMO_BYTES_MAX = 16 * 1024 * 1024 };

struct memo {
    struct map notes;
    struct list by_age;
    size_t bytes;
};

void memo_init(struct memo *memo, struct hash_key secret);
void memo_free(struct memo *memo);
/* An id for something that has none, from two texts that together name it. */
void memo_name(const struct memo *memo, struct str first, struct str second,
               uint8_t id[MEMO_ID_SIZE]);
/* Empty if absent. It lasts until the next memo_put(). */
struct str memo_get(const struct memo *memo, const uint8_t *id, int64_t now_ms);
/* An empty value removes it. */
void memo_put(struct memo *memo, const uint8_t *id, struct str value, int64_t now_ms,
              int64_t life_ms);
