#include "store/share.h"

#include <assert.h>

struct headcount share_headcount(const struct limit *limit, struct headcount cluster)
{
    if (!limit->spread)
        return cluster;
    return (struct headcount){MIN(cluster.live, limit->spread), MIN(cluster.roster, limit->spread)};
}

uint64_t share_size(const struct client *client, bool local, uint64_t size, struct headcount nodes)
{
    assert(size <= RULE_LIMIT_MAX && nodes.live >= 1);
    uint64_t divisor = MAX(2 * (uint64_t)nodes.live, nodes.roster);
    if (local)
        return (2 * size + divisor - 1) / divisor;
    if (client->fail_closed || !size)
        return 0;
    /* The numerator is at most 2 * 10^12 * 10^6, which fits. */
    uint64_t share = 2 * size * client->outage_fraction / (divisor * POLICY_FRACTION_ONE);
    return MAX(share, 1);
}
