/* The usage routes. Each takes a `struct usage` as its context. */
#pragma once

#include <uv.h>

#include "node/api/route.h"
#include "node/parts/policies.h"
#include "store/engine.h"

struct usage;

/* All is borrowed until usage_close(). */
struct usage_options {
    struct engine *engine;
    struct policies *policies;
    const char *postgres_url; /* without one, only live usage is served */
    const char *key_secret;   /* as in struct audit_options */
};

struct usage *usage_open(uv_loop_t *loop, const struct usage_options *options, struct error *error);
/* Answers what is outstanding. Call it once the engine has decided all its checks. The loop must
 * run once more to free it. */
void usage_close(struct usage *usage);

route_fn usage_of_all;    /* GET /v1/usage */
route_fn usage_of_client; /* GET /v1/clients/NAME/usage */
route_fn usage_trend;     /* GET /v1/clients/NAME/trend */
route_fn usage_refused;   /* GET /v1/clients/NAME/refused */
route_fn usage_outages;   /* GET /v1/clients/NAME/outages */
route_fn usage_decisions; /* GET /v1/clients/NAME/decisions */
route_fn usage_export;    /* GET /v1/clients/NAME/export */
