/* The part of a scenario's traffic that goes beyond one plain check, which provider.h judges. */
#pragma once

#include "simulations/scenario.h"

/* Its fields in an item of `traffic`. */
#define CONDUCT_FIELDS                                                                             \
    "wait", "hang_up", "lasts", "settle", "renew", "crash_percent", "lost_percent", "pause"

/* Call once the flow has its client, costs and `settled_costs`. */
bool conduct_read(json_t *fields, struct flow *flow, struct error *error);
/* Call once all is read. It gives each client's traffic one judge, and refuses what that cannot
 * judge. */
bool conduct_finish(struct scenario *scenario, struct error *error);
