/* Unary gRPC calls on a listener, over HTTP/2 by nghttp2. Calls go to their handlers as they arrive
 * whole.
 *
 * While the listener drains, each connection gets a GOAWAY, and ends when its calls have. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/listener.h"

enum {
    GRPC_MESSAGE_MAX = 64 * 1024,
    GRPC_METADATA_MAX = 16 * 1024,
    GRPC_STREAMS_MAX = 1024, /* on one connection */
    GRPC_CALLS_MAX = 200000, /* on the port; past it, new streams are refused */
    /* A connection that resets more streams than this at once, or in each second, is ended. */
    GRPC_RESETS_MAX = 2 * GRPC_STREAMS_MAX,
    /* A connection is not read while this much of its output is unsent. */
    GRPC_BACKLOG_MAX = 256 * 1024,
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
 * which the call is gone. Answering is safe even if the caller has left. */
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

struct grpc_service {
    const struct grpc_method *methods; /* ended by a NULL path */
    /* The caller of an unanswered call has reset it or hung up. It must still be answered. */
    void (*abandoned)(void *context, struct grpc_call *call);
    void *context;
    size_t session_size; /* of grpc_request.session */
};

struct grpc_stats {
    size_t calls;
    uint64_t abandoned, refused;
    uint64_t replies[GRPC_CODE_LIMIT];
};

/* The listener frees itself after listener_close(). */
struct listener *grpc_listen(uv_loop_t *loop, const struct listener_options *options,
                             const struct grpc_service *service, struct error *error);
const struct grpc_stats *grpc_stats(const struct listener *listener);

/* Text is `bytes` to the generated code, since its strings are cut short at a NUL. */
static inline struct str grpc_text(ProtobufCBinaryData bytes)
{
    return (struct str){(const char *)bytes.data, bytes.len};
}

static inline ProtobufCBinaryData grpc_bytes(struct str text)
{
    return (ProtobufCBinaryData){text.len, (uint8_t *)text.data};
}
