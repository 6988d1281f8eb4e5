/* How long a charge counts. Every algorithm is "charges that are held, then fade"; counter.h has
 * the arithmetic. */
#pragma once

#include <stdint.h>

#define RULE_LIMIT_MAX UINT64_C(1000000000000)
/* 366 days. A margin has the same cap. */
#define RULE_WINDOW_MAX_MS INT64_C(31622400000)

/* The values are stored in the ledger and sent to the scripts. */
enum algorithm {
    /* Held to the end of the aligned window, then fading evenly over the next. */
    ALGORITHM_SLIDING = 0,
    /* Held for one whole window. */
    ALGORITHM_STRICT = 1,
};

struct rule {
    enum algorithm algorithm;
    int64_t window_ms; /* at least 1 */
    int64_t margin_ms; /* every charge is held this much longer */
};
