/* What the server's own files share: server.c listens and keeps time, channel.c moves a
 * connection's bytes through nghttp2, call.c reads requests, and reply.c answers them. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "base/list.h"
#include "base/stream.h"
#include "node/grpc/pool.h"
#include "node/grpc/server.h"

enum { GRPC_PREFIX_SIZE = 5 }; /* before a message: whether it is compressed, and its length */

struct grpc_server {
    struct grpc_server_options options;
    struct endpoint address;
    struct grpc_stats stats;
    uv_tcp_t listener;
    uv_timer_t sweeper;
    size_t references; /* its two handles, and each channel and call until that is freed */
    bool draining;

    nghttp2_session_callbacks *callbacks;
    nghttp2_option *session_options;
    struct pool pool;
    struct list channels; /* the longest silent first */
    struct list dirty;    /* of channels that the next flush must visit */
    struct list spare_calls;
    size_t spare_count;
    size_t buffered;
};

/* One HTTP/2 connection. */
struct channel {
    struct stream stream;
    struct grpc_server *server;
    struct list link, dirty_link;
    nghttp2_session *http2; /* NULL once it is closed */
    bool paused;            /* by back-pressure */
    bool said_goodbye;      /* with a GOAWAY that names its last stream */
    bool lingering;         /* all is sent; closing on unread input would destroy it in transit */

    struct list handled;   /* calls that wait for their handlers */
    struct list peer_owes; /* calls that wait for the peer, the longest first */
    size_t unsent;         /* as last counted */
    size_t buffered;       /* that and its calls' bytes: its part of the server's count */

    uint64_t opened_ms, active_ms; /* on the loop's clock; the last read or write */
    int64_t read_us;               /* on the node's clock */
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

/* Takes the connection that waits on the listener. NULL if it has gone. */
struct channel *channel_accept(struct grpc_server *server);
void channel_mark_dirty(struct channel *channel);
void channel_flush(struct channel *channel);
/* Takes no more calls, and ends when those that it has are done. */
void channel_say_goodbye(struct channel *channel);
/* Neither may be called from within nghttp2. */
void channel_close(struct channel *channel);
void channel_drop(struct channel *channel, enum grpc_drop cause);
/* Sets `*part`, which is a part of the channel's count of buffered bytes. */
void channel_count(struct channel *channel, size_t *part, size_t size);

static inline uint64_t channel_now_ms(const struct channel *channel)
{
    return uv_now(channel->stream.tcp.loop);
}

static inline bool channel_has_calls(const struct channel *channel)
{
    return !list_is_empty(&channel->handled) || !list_is_empty(&channel->peer_owes);
}

/* Sets those of nghttp2's callbacks that make and read calls. */
void call_set_callbacks(nghttp2_session_callbacks *callbacks);
/* Moves it to the channel's list for that state. */
void call_enter(struct grpc_call *call, enum call_state state);
/* Its stream is gone. */
void call_detach(struct grpc_call *call);
void call_free(struct grpc_call *call);
/* Answers what is not gRPC at all, with an HTTP status. */
void call_refuse(struct grpc_call *call, const char *status);

void server_let_go(struct grpc_server *server);
