/* The routes that show and change clients and keys. Each takes a `struct admin` as its context.
 *
 * Lists and single clients come from the node's memory, so they work while PostgreSQL is away. */
#pragma once

#include "node/api/route.h"
#include "node/parts/policies.h"

struct admin;

/* `options` are those that the policies were opened with. */
struct admin *admin_open(uv_loop_t *loop, struct policies *policies,
                         const struct policies_options *options, struct error *error);
/* Call it before policies_close(), by the end of which every request has had its answer. */
void admin_close(struct admin *admin);

route_fn admin_list_clients;  /* GET /v1/clients */
route_fn admin_get_client;    /* GET /v1/clients/NAME */
route_fn admin_put_client;    /* PUT /v1/clients/NAME */
route_fn admin_delete_client; /* DELETE /v1/clients/NAME */
route_fn admin_reset;         /* POST /v1/clients/NAME/reset */
route_fn admin_list_keys;     /* GET /v1/keys */
route_fn admin_create_key;    /* POST /v1/keys */
route_fn admin_delete_key;    /* DELETE /v1/keys/NAME */
route_fn admin_apply;         /* POST /v1/apply */
route_fn admin_history;       /* GET /v1/history */
