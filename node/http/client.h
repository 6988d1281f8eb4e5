/* One blocking HTTP exchange on a connection of its own, for commands. */
#pragma once

#include "base/buf.h"
#include "base/endpoint.h"
#include "base/tls.h"

enum { HTTP_RESPONSE_MAX = 256 * 1024 * 1024 };

struct http_origin {
    struct endpoint endpoint;
    struct tls_client *tls; /* NULL for plain HTTP */
    const char *tls_name;   /* that the certificate must be for */
};

struct http_response {
    int status;
    bool handshake_failed; /* so nothing was sent */
    struct buf etag;
    struct buf body;
};

/* Sends `request`, which is whole, and fills in the zeroed `response`, which needs freeing either
 * way. It gives up when the server is silent for `timeout_ms`. */
bool http_exchange(const struct http_origin *server, struct str request, int64_t timeout_ms,
                   struct http_response *response, struct error *error);
void http_response_free(struct http_response *response);
