/* What the server's own files share: server.c joins the listener and keeps time, channel.c moves a
 * connection's bytes through nghttp2, call.c reads requests, and reply.c answers them. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "node/grpc/pool.h"
#include "node/grpc/server.h"

enum { GRPC_PREFIX_SIZE = 5 }; /* before a message: whether it is compressed, and its length */

struct grpc_server {
    struct listener listener; /* held by each call until that is freed */
    struct grpc_service service;
    struct grpc_stats stats;
    nghttp2_session_callbacks *callbacks;
    nghttp2_option *session_options;
    struct pool pool;
    struct list spare_calls;
    size_t spare_count;
};

/* One HTTP/2 connection. */
struct channel {
    struct guest guest; /* which counts `unsent` and its calls' bytes as buffered */
    struct grpc_server *server;
    nghttp2_session *http2;
    bool paused;       /* by back-pressure */
    bool said_goodbye; /* with a GOAWAY that names its last stream */

    struct list handled;   /* calls that wait for their handlers */
    struct list peer_owes; /* calls that wait for the peer, the longest first */
    size_t unsent;         /* as last counted */

    uint64_t warned_ms; /* on the loop's clock, when draining began */
    int64_t read_us;    /* on the node's clock */
    max_align_t session[];
};

enum call_state { CALL_RECEIVING, CALL_HANDLED, CALL_ANSWERED };

struct grpc_call {
    struct list link;
    struct grpc_server *server;
    struct channel *channel; /* NULL once it is abandoned */
    int32_t stream_id;
    enum call_state state;
    uint64_t since_ms; /* on the loop's clock, when it began to wait for the peer */

    const struct grpc_method *method;
    nghttp2_rcbuf *authorization;
    int64_t timeout_us; /* 0 for none */
    size_t metadata_size;
    bool is_post, is_grpc, is_encoded, has_bad_timeout, peer_done;

    struct buf bytes; /* the request, then the handler's scratch, then the reply */
    size_t sent;
    size_t buffered; /* its part of the channel's count */
};

static inline struct channel *channel_of(const struct guest *guest)
{
    return CONTAINER_OF(guest, struct channel, guest);
}

/* Hooks of the struct protocol. Closing ends the session, so no callback of nghttp2's may close. */
void channel_received(struct guest *guest, struct str bytes);
void channel_flush(struct guest *guest);
void channel_closing(struct guest *guest);
void channel_closed(struct guest *guest);

/* Sets `*part`, which is a part of the channel's count of buffered bytes. */
void channel_count(struct channel *channel, size_t *part, size_t size);

/* Sets those of nghttp2's callbacks that make and read calls. */
void call_set_callbacks(nghttp2_session_callbacks *callbacks);
/* Moves it to the channel's list for that state. */
void call_enter(struct grpc_call *call, enum call_state state);
/* Its stream is gone. */
void call_detach(struct grpc_call *call);
void call_free(struct grpc_call *call);
/* Answers what is not gRPC at all, with an HTTP status. */
void call_refuse(struct grpc_call *call, const char *status);
