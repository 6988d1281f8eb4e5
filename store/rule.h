/* How long a charge counts. Every algorithm is "charges that are held, then fade"; counter.h has
 * the arithmetic. */
#pragma once

#include "base/calendar.h"

#define RULE_LIMIT_MAX UINT64_C(1000000000000)
/* 366 days. A margin, and the time to refill a bucket, have the same cap. */
#define RULE_WINDOW_MAX_MS INT64_C(31622400000)

enum algorithm {
    /* Held to the end of the aligned window, then fading evenly over the next. */
    ALGORITHM_SLIDING,
    /* Held for one whole window. */
    ALGORITHM_STRICT,
    /* Held to the end of the window, which is aligned to the epoch or to the calendar. */
    ALGORITHM_FIXED,
    /* Draining steadily, at the limit's size in each window. */
    ALGORITHM_BUCKET,
};

struct rule {
    enum algorithm algorithm;
    int64_t window_ms; /* at least 1; for a calendar period, its usual length */
    int64_t margin_ms; /* every charge is held this much longer; 0 for a bucket */

    /* A limit on concurrency: a strict one whose window is the lease. Each check costs 1, which
     * settling gives back. */
    bool concurrent;
    /* Of a bucket: it holds `burst` for every `burst_per` of its size, and at least 1. So a plan
     * or a share scales both alike. If either is 0, it holds its size. */
    uint64_t burst, burst_per;
    /* Of a fixed window. */
    enum calendar_unit calendar;
    char timezone[CALENDAR_ZONE_MAX + 1];
};
