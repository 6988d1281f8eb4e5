/* A TCP connection on libuv with buffered output. Its owner embeds it, appends to `out`, and calls
 * stream_flush() when it wants the bytes sent: one write for all that a turn produced.
 * With TLS the owner still sees and writes only plain text. */
#pragma once

#include <uv.h>

#include "base/buf.h"
#include "base/tls.h"

/* Further reasons for `ended`. */
enum {
    STREAM_TLS_FAILED = UV_EPROTO,
    /* The client spoke something other than TLS. The stream is now a plain one that is not being
     * read, so that the owner can say what is wrong before it closes. */
    STREAM_TLS_ABSENT = UV_EPROTONOSUPPORT,
};

struct stream;

struct stream_hooks {
    /* `bytes` is valid only during the call. */
    void (*received)(struct stream *stream, struct str bytes);
    /* Reading has ended with UV_EOF, after which writing still works, or the connection broke with
     * another libuv error. Never called from within a stream_*() function. */
    void (*ended)(struct stream *stream, int status);
    /* A flush that the socket could not take at once has finished, or the handshake that held it
     * back. Flushes did nothing meanwhile, so the owner should flush again. */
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
    uv_shutdown_t shutdown;
    struct tls_session *tls; /* NULL on a plain stream */
    struct buf sealed;       /* what `tls` has for the peer */
};

void stream_init(struct stream *stream, uv_loop_t *loop, const struct stream_hooks *hooks);
/* Either is called once the socket is accepted or connected, and before the first flush. The
 * handshake advances while the stream is read, and it is for the owner to give up on a slow one.
 * `protocol` is the ALPN name, a literal. The certificate must be for `host`. */
void stream_accept_tls(struct stream *stream, struct tls_server *server, const char *protocol);
void stream_connect_tls(struct stream *stream, struct tls_client *client, const char *host);
bool stream_is_handshaking(const struct stream *stream);
/* The status that `ended` was given in words, such as "certificate has expired". Static text. */
const char *stream_explain(const struct stream *stream, int status);

void stream_set_reading(struct stream *stream, bool reading);
void stream_flush(struct stream *stream);
/* Tells the peer that nothing follows what was flushed. False if the connection is broken. */
bool stream_shutdown(struct stream *stream);
/* Discards unsent output. No hook but `closed` follows. Closing twice is harmless. */
void stream_close(struct stream *stream);

/* Output not yet handed to the kernel. It has no cap here: the owner applies back-pressure. */
static inline size_t stream_unsent(const struct stream *stream)
{
    return stream->out.len + stream->sealed.len + stream->writing.len;
}

static inline bool stream_is_closing(const struct stream *stream)
{
    return uv_is_closing((const uv_handle_t *)&stream->tcp);
}
