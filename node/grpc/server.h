/* A server of unary gRPC calls on one port, over HTTP/2 by nghttp2.
 *
 * Calls go to their handlers as they arrive whole. As with HTTP, answers only collect until
 * grpc_server_flush(), so the owner decides what must be on disk before any of them leaves. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <uv.h>

#include "base/endpoint.h"
#include "base/tls.h"

enum {
    GRPC_MESSAGE_MAX = 64 * 1024,
    GRPC_METADATA_MAX = 16 * 1024,
    GRPC_STREAMS_MAX = 1024, /* on one connection */
    GRPC_CALLS_MAX = 200000, /* on the port; past it, new streams are refused */
    /* A connection that resets more streams than this at once, or in each second, is ended. */
    GRPC_RESETS_MAX = 2 * GRPC_STREAMS_MAX,
    /* A connection is not read while this much of its output is unsent. */
    GRPC_BACKLOG_MAX = 256 * 1024,
    /* Past this many bytes of unfinished requests and unread replies on the port, a connection that
     * holds more than GRPC_MESSAGE_MAX is dropped. */
    GRPC_BUFFERED_MAX = 256 * 1024 * 1024,
};

enum grpc_code {
    GRPC_OK = 0,
    GRPC_CANCELLED = 1,
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_NOT_FOUND = 5,
    GRPC_PERMISSION_DENIED = 7,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_FAILED_PRECONDITION = 9,
    GRPC_ABORTED = 10,
    GRPC_UNIMPLEMENTED = 12,
    GRPC_INTERNAL = 13,
    GRPC_UNAVAILABLE = 14,
    GRPC_UNAUTHENTICATED = 16,
    GRPC_CODE_LIMIT,
};

struct grpc_server;
struct grpc_call;

/* Valid, with all that it points to, only during the call that delivers it. */
struct grpc_request {
    const void *message; /* of the method's type */
    struct str authorization;
    void *session;       /* zeroed memory that lasts as long as the connection, for the handler */
    int64_t arrived_us;  /* on the node's clock */
    int64_t deadline_ms; /* by when to answer, for the answer to arrive in time; 0 for none */
};

/* A handler answers exactly once, at once or on any later turn of the loop (at shutdown too), after
 * which the call is gone. Answering is safe even if the caller is. */
typedef void grpc_handler_fn(void *context, const struct grpc_request *request,
                             struct grpc_call *call);

void grpc_reply(struct grpc_call *call, const ProtobufCMessage *message);
void grpc_fail(struct grpc_call *call, enum grpc_code code, const struct error *error);
/* Room that lasts until the call is answered, and which the answer must not point into. */
void *grpc_scratch(struct grpc_call *call, size_t size);

struct grpc_method {
    const char *path;
    const ProtobufCMessageDescriptor *request;
    grpc_handler_fn *handler;
};

struct grpc_server_options {
    struct endpoint endpoint;
    struct tls_server *tls;            /* NULL for none */
    const struct grpc_method *methods; /* ended by a NULL path */
    /* The caller of an unanswered call has reset it or hung up. It must still be answered. */
    void (*abandoned)(void *context, struct grpc_call *call);
    void *context;
    size_t session_size; /* of grpc_request.session */
    /* At the cap, a newcomer displaces the connection that has been silent longest; or is closed,
     * if that one spoke within the last second or has a call open. */
    size_t connections_max;
    int64_t idle_timeout_ms;
    int64_t request_timeout_ms; /* to send one request, and to take one reply */
};

/* Why the server ended a connection. */
enum grpc_drop {
    GRPC_DROP_IDLE,
    GRPC_DROP_SLOW_SENDER,
    GRPC_DROP_SLOW_READER,
    GRPC_DROP_FULL,
    GRPC_DROP_MEMORY,
    GRPC_DROP_PROTOCOL,
    GRPC_DROP_COUNT,
};

struct grpc_stats {
    size_t connections, connections_max, calls;
    uint64_t accepted, abandoned, refused;
    uint64_t drops[GRPC_DROP_COUNT];
    uint64_t replies[GRPC_CODE_LIMIT];
};

struct grpc_server *grpc_server_open(uv_loop_t *loop, const struct grpc_server_options *options,
                                     struct error *error);
/* The numeric address that it is bound to. */
const struct endpoint *grpc_server_address(const struct grpc_server *server);
const struct grpc_stats *grpc_server_stats(const struct grpc_server *server);

/* Sends what has been answered. Call it after the poll phase, and before the loop sleeps. */
void grpc_server_flush(struct grpc_server *server);

/* Stops listening, and sends GOAWAY. Each connection ends when its calls have, so the count of
 * connections falls to 0. */
void grpc_server_drain(struct grpc_server *server);
/* Drops every connection. The loop must run once more, and every call be answered, before the
 * server is freed. */
void grpc_server_close(struct grpc_server *server);

/* Text is `bytes` to the generated code, since its strings are cut short at a NUL. */
static inline struct str grpc_text(ProtobufCBinaryData bytes)
{
    return (struct str){(const char *)bytes.data, bytes.len};
}

static inline ProtobufCBinaryData grpc_bytes(struct str text)
{
    return (ProtobufCBinaryData){text.len, (uint8_t *)text.data};
}
