/* What a route's handler is given. The tables in routes.c say which handler serves which method
 * and path, and who may call it; a caller who may not never reaches the handler. */
#pragma once

#include "node/http/reply.h"
#include "node/http/request.h"

enum { ROUTE_SEGMENTS_MAX = 2 };

/* Who is calling, and what they may do. */
struct identity {
    struct str name;   /* for a history of changes: "admin", or the key's name */
    struct str client; /* the only client that it may see; empty for all */
    struct str caller; /* the label that its checks carry; empty for any */
    bool checks, reads, administers;
};

/* Valid only during the handler's call, but for `reply`, which lasts until it is answered. */
struct route_call {
    const struct http_request *request;
    struct http_reply *reply;
    /* What each star in the route's path stands for: one segment, as it was sent. */
    struct str segments[ROUTE_SEGMENTS_MAX];
    const struct identity *who;
};

/* `context` is the module that the table names. */
typedef void route_fn(void *context, const struct route_call *call);
