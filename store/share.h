/* The part of a limit that one node may spend without asking Redis.
 *
 *     fallback:  max(1, floor(2 * outage_fraction * L / max(2 * live, roster)))
 *     local:     ceil(2 * L / max(2 * live, roster))
 *
 * While most of the roster is live, the cluster spends the fraction, divided among the survivors.
 * A node that hears less than half of the roster may be in a partition, where the others spend
 * too, so it divides by the roster: at the default fraction all sides together stay within L. */
#pragma once

#include "store/policy.h"

struct headcount {
    uint32_t live;   /* this node and the peers that it hears */
    uint32_t roster; /* also those that recently died or left */
};

/* The nodes among which `limit` is divided: its `spread` stands in for either count if smaller. */
struct headcount share_headcount(const struct limit *limit, struct headcount cluster);
/* The share of a limit of `size` among `nodes`, for local counting or else for fallback. */
uint64_t share_size(const struct client *client, bool local, uint64_t size, struct headcount nodes);
