/* What a node says of itself. The routes' context is the struct node. */
#pragma once

#include "node/api/route.h"
#include "store/policy.h"

enum { STATUS_SHARES_MAX = 100 }; /* clients in one status; ?after=NAME gives the next */

struct node;

/* The clients in order of name, kept until policies change so that polling stays cheap. A zeroed
 * one is ready. */
struct client_index {
    const struct client **clients;
    size_t count, fail_closed_count;
    uint64_t policies_version;
};

void client_index_free(struct client_index *index);

/* NULL if it is ready. Redis and PostgreSQL have no say, or an outage would drop every node. */
const char *status_why_unready(const struct node *node);

route_fn status_get;           /* GET /status */
route_fn status_get_health;    /* GET /healthz */
route_fn status_get_readiness; /* GET /readyz */
