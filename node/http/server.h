/* An HTTP/1.1 server on one port.
 *
 * Requests go to the handler as they are read. Answers only collect until http_server_flush(), so
 * the owner decides what must be on disk before any of them leaves, and each connection gets one
 * write for all that a turn of the loop produced. */
#pragma once

#include <uv.h>

#include "base/endpoint.h"
#include "base/tls.h"
#include "node/http/reply.h"
#include "node/http/request.h"

enum {
    /* A connection is not read while this many of its replies, or of their bytes, wait. */
    HTTP_PIPELINE_MAX = 1024,
    HTTP_BACKLOG_MAX = 256 * 1024,
    /* Past this many bytes of unfinished requests and unread replies on one port, a connection
     * that holds more than HTTP_HEAD_MAX is dropped. */
    HTTP_BUFFERED_MAX = 256 * 1024 * 1024,
    HTTP_STATUS_LIMIT = 600,
};

struct http_server;

typedef void http_handler_fn(void *context, const struct http_request *request,
                             struct http_reply *reply);

struct http_server_options {
    struct endpoint endpoint; /* port 0 picks a free one */
    struct tls_server *tls;   /* borrowed; NULL for plain HTTP */
    http_handler_fn *handler;
    void *context;
    size_t session_size; /* of http_request.session */
    size_t body_max;
    /* At the cap, a newcomer displaces the connection that has been silent longest; or is refused
     * with a 503, if that one spoke within the last second or awaits a reply. */
    size_t connections_max;
    int64_t idle_timeout_ms;
    int64_t request_timeout_ms; /* for a handshake, one request, or one write of replies */
};

/* Why the server ended a connection. */
enum http_drop {
    DROP_IDLE,
    DROP_SLOW_SENDER,
    DROP_SLOW_READER,
    DROP_FULL,
    DROP_MEMORY,
    DROP_TLS, /* a handshake that failed, stalled or never began; or a corrupt record */
    DROP_COUNT
};

struct http_stats {
    size_t connections, connections_max;
    uint64_t accepted;
    uint64_t drops[DROP_COUNT];
    uint64_t replies[HTTP_STATUS_LIMIT]; /* by status */
};

struct http_server *http_server_open(uv_loop_t *loop, const struct http_server_options *options,
                                     struct error *error);
/* The numeric address that it is bound to. */
const struct endpoint *http_server_address(const struct http_server *server);
const struct http_stats *http_server_stats(const struct http_server *server);

/* Sends what has been answered. Call it after the poll phase, and before the loop sleeps. */
void http_server_flush(struct http_server *server);

/* Stops listening. Each connection ends after one more request, or a moment without one; so the
 * count of connections falls to 0. */
void http_server_drain(struct http_server *server);
/* Drops every connection. The loop must run once more, and every reply be answered, before the
 * server is freed. */
void http_server_close(struct http_server *server);
