#include "base/stream.h"

#include <assert.h>

#include "base/tls_session.h"

enum { READ_SIZE = 64 * 1024, IDLE_CAPACITY_MAX = 64 * 1024 };

static uv_stream_t *handle_of(struct stream *stream)
{
    return (uv_stream_t *)&stream->tcp;
}

void stream_init(struct stream *stream, uv_loop_t *loop, const struct stream_hooks *hooks)
{
    *stream = (struct stream){.hooks = hooks};
    uv_tcp_init(loop, &stream->tcp);
    uv_tcp_nodelay(&stream->tcp, 1);
    stream->tcp.data = stream;
}

static void empty(struct buf *buf)
{
    buf->len = 0;
    if (buf->capacity > IDLE_CAPACITY_MAX)
        buf_free(buf);
}

static void on_written(uv_write_t *write, int status);

/* Takes all of `buf`, unless an earlier write is under way. */
static void send_buf(struct stream *stream, struct buf *buf)
{
    if (!buf->len || stream->writing.len)
        return;

    uv_buf_t bytes = {.base = buf->data, .len = buf->len};
    int taken = uv_try_write(handle_of(stream), &bytes, 1);
    if (taken > 0) {
        bytes.base += taken;
        bytes.len -= (size_t)taken;
    }
    if (!bytes.len) {
        empty(buf);
        return;
    }

    /* If the attempt failed, this write fails too, and reports it from the loop. */
    stream->writing = *buf;
    *buf = (struct buf){0};
    if (uv_write(&stream->write, handle_of(stream), &bytes, 1, on_written) < 0)
        buf_free(&stream->writing); /* already broken, and `ended` has said so */
}

static void on_written(uv_write_t *write, int status)
{
    struct stream *stream = CONTAINER_OF(write, struct stream, write);
    buf_free(&stream->writing);
    if (stream_is_closing(stream))
        return;
    if (status < 0) {
        stream->hooks->ended(stream, status);
        return;
    }
    send_buf(stream, &stream->sealed);
    stream->hooks->drained(stream);
}

void stream_flush(struct stream *stream)
{
    if (!stream->out.len || stream->writing.len || stream_is_closing(stream))
        return;
    if (!stream->tls) {
        send_buf(stream, &stream->out);
    } else if (!stream_is_handshaking(stream)) {
        tls_session_write(stream->tls, buf_str(&stream->out));
        empty(&stream->out);
        send_buf(stream, &stream->sealed);
    }
}

void stream_accept_tls(struct stream *stream, struct tls_server *server, const char *protocol)
{
    stream->tls = tls_session_accept(server, protocol, &stream->sealed);
}

void stream_connect_tls(struct stream *stream, struct tls_client *client, const char *host)
{
    stream->tls = tls_session_connect(client, host, &stream->sealed);
    send_buf(stream, &stream->sealed);
}

bool stream_is_handshaking(const struct stream *stream)
{
    return stream->tls && tls_session_state(stream->tls) == TLS_HANDSHAKING;
}

const char *stream_explain(const struct stream *stream, int status)
{
    return status == STREAM_TLS_FAILED && stream->tls && tls_session_failure(stream->tls)
               ? tls_session_failure(stream->tls)
               : uv_strerror(status);
}

/* The socket now reports the end itself, and so not before the owner is ready to read it. */
static void end_input(struct stream *stream)
{
    uv_os_fd_t fd;
    if (uv_fileno((uv_handle_t *)&stream->tcp, &fd) == 0)
        shutdown(fd, SHUT_RD);
}

static void receive_sealed(struct stream *stream, struct str bytes)
{
    static _Thread_local char plain[READ_SIZE + TLS_RECORD_MAX];
    bool was_handshaking = stream_is_handshaking(stream);
    size_t len = tls_session_read(stream->tls, bytes, plain);
    send_buf(stream, &stream->sealed);
    if (len)
        stream->hooks->received(stream, (struct str){plain, len});
    if (stream_is_closing(stream))
        return;

    switch (tls_session_state(stream->tls)) {
    case TLS_HANDSHAKING:
        break;
    case TLS_ENDED:
        end_input(stream);
        /* fall through */
    case TLS_OPEN:
        if (was_handshaking && stream->out.len)
            stream->hooks->drained(stream);
        break;
    case TLS_ABSENT:
        tls_session_free(stream->tls);
        stream->tls = NULL;
        stream->out.len = 0; /* it was not meant to travel in the clear */
        uv_read_stop(handle_of(stream));
        stream->hooks->ended(stream, STREAM_TLS_ABSENT);
        break;
    case TLS_FAILED:
        uv_read_stop(handle_of(stream));
        stream->hooks->ended(stream, STREAM_TLS_FAILED);
        break;
    }
}

/* Input is consumed before the next read, so every stream on a loop can share one buffer. */
static void lend_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *lent)
{
    static _Thread_local char space[READ_SIZE];
    (void)handle;
    (void)suggested;
    *lent = uv_buf_init(space, sizeof space);
}

static void on_read(uv_stream_t *handle, ssize_t count, const uv_buf_t *lent)
{
    struct stream *stream = handle->data;
    if (count < 0) {
        /* Writing does not still work if the handshake can never finish. */
        bool is_cut_short = count == UV_EOF && stream_is_handshaking(stream);
        stream->hooks->ended(stream, is_cut_short ? UV_ECONNRESET : (int)count);
    } else if (count > 0) {
        struct str bytes = {lent->base, (size_t)count};
        if (stream->tls)
            receive_sealed(stream, bytes);
        else
            stream->hooks->received(stream, bytes);
    }
}

void stream_set_reading(struct stream *stream, bool reading)
{
    if (reading)
        uv_read_start(handle_of(stream), lend_buffer, on_read);
    else
        uv_read_stop(handle_of(stream));
}

/* Without this the peer's TLS library reports a truncated connection. */
static void end_tls(struct stream *stream)
{
    if (stream->tls) {
        tls_session_end(stream->tls);
        send_buf(stream, &stream->sealed);
    }
}

bool stream_shutdown(struct stream *stream)
{
    end_tls(stream);
    return uv_shutdown(&stream->shutdown, handle_of(stream), NULL) == 0;
}

static void on_closed(uv_handle_t *handle)
{
    struct stream *stream = handle->data;
    assert(!stream->writing.data);
    tls_session_free(stream->tls);
    stream->tls = NULL;
    buf_free(&stream->sealed);
    buf_free(&stream->out);
    stream->hooks->closed(stream);
}

void stream_close(struct stream *stream)
{
    if (stream_is_closing(stream))
        return;
    end_tls(stream);
    uv_close((uv_handle_t *)&stream->tcp, on_closed);
}
