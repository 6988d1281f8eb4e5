/* HTTP/1.1 on a listener. Requests go to the handler as they are read.
 *
 * A newcomer that finds no room gets a 503. While the listener drains, each connection ends after
 * one more request, or a moment without one. */
#pragma once

#include "base/listener.h"
#include "node/http/reply.h"
#include "node/http/request.h"

enum {
    /* A connection is not read while this many of its replies, or of their bytes, wait. */
    HTTP_PIPELINE_MAX = 1024,
    HTTP_BACKLOG_MAX = 256 * 1024,
    HTTP_STATUS_LIMIT = 600,
};

typedef void http_handler_fn(void *context, const struct http_request *request,
                             struct http_reply *reply);

struct http_service {
    http_handler_fn *handler;
    void *context;
    size_t session_size; /* of http_request.session */
    size_t body_max;
};

/* The listener frees itself after listener_close(). */
struct listener *http_listen(uv_loop_t *loop, const struct listener_options *options,
                             const struct http_service *service, struct error *error);
/* How many replies with that status it has given. */
uint64_t http_reply_count(const struct listener *listener, int status);
