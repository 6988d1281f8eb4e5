/* One blocking HTTP exchange on a connection of its own, for commands. */
#pragma once

#include "base/buf.h"
#include "base/endpoint.h"

enum { HTTP_RESPONSE_MAX = 256 * 1024 * 1024 };

struct http_response {
    int status;
    struct buf etag;
    struct buf body;
};

/* Sends `request`, which is whole, and fills in the zeroed `response`, which needs freeing either
 * way. It gives up when the server is silent for `timeout_ms`. */
bool http_exchange(const struct endpoint *server, struct str request, int64_t timeout_ms,
                   struct http_response *response, struct error *error);
void http_response_free(struct http_response *response);
