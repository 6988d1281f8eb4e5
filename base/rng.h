/* A seeded generator, so that a run can be replayed. Not for secrets. */
#pragma once

#include <stdint.h>

struct rng {
    uint64_t state; /* any value is a good seed */
};

/* SplitMix64: no value repeats within 2^64 calls. */
static inline uint64_t rng_next(struct rng *rng)
{
    uint64_t z = rng->state += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
}

/* From 0 to `bound` - 1. */
static inline uint64_t rng_below(struct rng *rng, uint64_t bound)
{
    return rng_next(rng) % bound;
}
