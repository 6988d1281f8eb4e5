/* Every charge to one counter, with its moment. Unlike store/counter.h it merges and drops nothing,
 * and its weights are not rounded, which is what lets it check that. A zeroed one is ready. */
#pragma once

#include "store/counter.h"

struct spending {
    struct spent {
        int64_t at_ms;
        uint64_t total; /* of this charge and all before it */
    } * charges;
    size_t count, capacity;
};

/* Leaves it empty and usable. */
void spending_clear(struct spending *spending);
/* Quick if it is among the latest. */
void spending_add(struct spending *spending, int64_t at_ms, uint64_t amount);

struct span {
    int64_t from_ms, until_ms; /* the end is not in it */
};

#define SPAN_ALL ((struct span){0, INT64_MAX})

/* How much of what was charged in `span` counts at `now_ms`. Later charges count in full. */
double spending_held(const struct spending *spending, const struct timing *timing, struct span span,
                     int64_t now_ms);
