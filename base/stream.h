/* A TCP connection on libuv with buffered output. Its owner embeds it, appends to `out`, and calls
 * stream_flush() when it wants the bytes sent: one write for all that a turn produced. */
#pragma once

#include <uv.h>

#include "base/buf.h"

struct stream;

struct stream_hooks {
    /* `bytes` is valid only during the call. */
    void (*received)(struct stream *stream, struct str bytes);
    /* Reading has ended with UV_EOF, after which writing still works, or the connection broke with
     * another libuv error. Never called from within a stream_*() function. */
    void (*ended)(struct stream *stream, int status);
    /* A flush that the socket could not take at once has finished. Flushes did nothing meanwhile,
     * so the owner should flush again. */
    void (*drained)(struct stream *stream);
    /* The last call, after stream_close(): the owner may now free the stream. */
    void (*closed)(struct stream *stream);
};

struct stream {
    uv_tcp_t tcp; /* the owner accepts or connects this, then calls stream_set_reading() */
    struct buf out;
    const struct stream_hooks *hooks;
    uv_write_t write;
    struct buf writing; /* lent to `write` */
};

void stream_init(struct stream *stream, uv_loop_t *loop, const struct stream_hooks *hooks);
void stream_set_reading(struct stream *stream, bool reading);
void stream_flush(struct stream *stream);
/* Discards unsent output. No hook but `closed` follows. Closing twice is harmless. */
void stream_close(struct stream *stream);

/* Output not yet handed to the kernel. It has no cap here: the owner applies back-pressure. */
static inline size_t stream_unsent(const struct stream *stream)
{
    return stream->out.len + stream->writing.len;
}

static inline bool stream_is_closing(const struct stream *stream)
{
    return uv_is_closing((const uv_handle_t *)&stream->tcp);
}
