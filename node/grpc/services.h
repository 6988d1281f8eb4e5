/* What the gRPC port serves: Envoy's rate limit service, Sentinel's own, and health. The context of
 * every handler is the struct node, and the session a struct access_session. */
#pragma once

#include <jansson.h>

#include "base/buf.h"
#include "node/api/route.h"
#include "node/grpc/server.h"

struct node;

extern const struct grpc_method services_methods[];

/* Ends the wait of a check whose caller has gone. */
void services_abandon(void *node, struct grpc_call *call);

/* Who is calling, if they may make checks. If not, it answers the call and returns NULL. */
const struct identity *services_admit(const struct node *node, const struct grpc_request *request,
                                      struct grpc_call *call);
/* Fails the call with the code that stands for an HTTP status. */
void services_fail(struct grpc_call *call, int status, const struct error *error);

/* The "grpc" object of the node's status, for the caller to release. `listener` may be NULL. */
json_t *services_status(const struct listener *listener);
void services_metrics(const struct listener *listener, struct buf *out);
