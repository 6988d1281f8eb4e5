/* The keys of a forwarded check, from what the end user sent. Nothing that they send is an error,
 * which a proxy might be set to let through: it names a counter, or it is refused. */
#pragma once

#include "node/api/forward/proxies.h"
#include "store/check.h"

/* Room for the values that are not in the request as they stand. */
struct forward_keys {
    char spellings[CHECK_KEYS_MAX][80];
};

enum forward_outcome { FORWARD_OK, FORWARD_BAD_KEY, FORWARD_MISCONFIGURED };

/* Each key of `check` comes in holding a source ("address", "header:NAME" or "secret:NAME") and
 * goes out holding its value. Keys that the client needs, and an address can be, are added. */
enum forward_outcome forward_keys_fill(struct forward_keys *room, struct check_request *check,
                                       const struct client *client, const struct proxies *proxies,
                                       const struct http_request *request, struct error *error);
