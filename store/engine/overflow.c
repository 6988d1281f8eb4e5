#include "store/engine/overflow.h"

#include "base/mem.h"
#include "base/rng.h"
#include "base/units.h"

enum { WAYS = 8, PATTERN_BITS = 10 };

/* A tiny Bloom filter with an end: it bars each key whose pattern it covers. */
struct overflow_mark {
    uint32_t patterns;
    uint32_t until_s;
};

void overflow_init(struct overflow *overflow, size_t bytes)
{
    size_t count = MAX(bytes / sizeof *overflow->marks / WAYS, 1) * WAYS;
    *overflow = (struct overflow){mem_alloc(count * sizeof *overflow->marks), count, 0};
}

void overflow_free(struct overflow *overflow)
{
    free(overflow->marks);
}

/* The marks that may hold a key, and its pattern. */
static struct overflow_mark *locate(const struct overflow *overflow, uint64_t hash,
                                    uint32_t *pattern)
{
    struct rng rng = {hash};
    for (*pattern = 0; __builtin_popcount(*pattern) < PATTERN_BITS;)
        *pattern |= 1U << rng_below(&rng, 32);
    return &overflow->marks[rng_below(&rng, overflow->count / WAYS) * WAYS];
}

void overflow_bar(struct overflow *overflow, uint64_t hash, int64_t until_ms, int64_t now_ms)
{
    uint32_t pattern;
    struct overflow_mark *marks = locate(overflow, hash, &pattern);
    struct overflow_mark *emptiest = marks;
    for (struct overflow_mark *mark = marks; mark < marks + WAYS; mark++) {
        if (mark->until_s <= now_ms / MS_PER_SECOND)
            *mark = (struct overflow_mark){0};
        if (__builtin_popcount(mark->patterns) < __builtin_popcount(emptiest->patterns))
            emptiest = mark;
    }
    uint32_t until_s = (uint32_t)((until_ms + MS_PER_SECOND - 1) / MS_PER_SECOND);
    emptiest->patterns |= pattern;
    emptiest->until_s = MAX(emptiest->until_s, until_s);
    overflow->until_ms = MAX(overflow->until_ms, (int64_t)until_s * MS_PER_SECOND);
}

int64_t overflow_wait_ms(const struct overflow *overflow, uint64_t hash, int64_t now_ms)
{
    if (now_ms >= overflow->until_ms)
        return 0;
    uint32_t pattern;
    const struct overflow_mark *marks = locate(overflow, hash, &pattern);
    int64_t wait_ms = 0;
    for (size_t i = 0; i < WAYS; i++)
        if ((marks[i].patterns & pattern) == pattern)
            wait_ms = MAX(wait_ms, (int64_t)marks[i].until_s * MS_PER_SECOND - now_ms);
    return wait_ms;
}
