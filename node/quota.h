/* A limit in words, the same wherever one is shown. */
#pragma once

#include "store/policy.h"

struct quota_text {
    char text[2 * POLICY_NAME_MAX + CALENDAR_ZONE_MAX + 96];
};

/* As a policy spells it: "90s", or "month". For a limit on concurrency, the lease. */
struct quota_text quota_window(const struct rule *rule);
/* "100 requests in 1m per key", "20 at once, leased for 2m", "9 tokens a day (Asia/Tokyo)", or
 * "60 requests in 1m, 5 at a burst". `size` is the limit's own, or a plan's. */
struct quota_text quota_describe(const struct client *client, const struct limit *limit,
                                 uint64_t size);
