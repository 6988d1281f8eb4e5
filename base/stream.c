#include "base/stream.h"

#include <assert.h>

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
    if (count > 0)
        stream->hooks->received(stream, (struct str){lent->base, (size_t)count});
    else if (count < 0)
        stream->hooks->ended(stream, (int)count);
}

void stream_set_reading(struct stream *stream, bool reading)
{
    if (reading)
        uv_read_start(handle_of(stream), lend_buffer, on_read);
    else
        uv_read_stop(handle_of(stream));
}

static void on_written(uv_write_t *write, int status)
{
    struct stream *stream = CONTAINER_OF(write, struct stream, write);
    buf_free(&stream->writing);
    if (stream_is_closing(stream))
        return;
    if (status < 0)
        stream->hooks->ended(stream, status);
    else
        stream->hooks->drained(stream);
}

void stream_flush(struct stream *stream)
{
    if (!stream->out.len || stream->writing.len || stream_is_closing(stream))
        return;

    uv_buf_t bytes = {.base = stream->out.data, .len = stream->out.len};
    int taken = uv_try_write(handle_of(stream), &bytes, 1);
    if (taken > 0) {
        bytes.base += taken;
        bytes.len -= (size_t)taken;
    }
    if (!bytes.len) {
        stream->out.len = 0;
        if (stream->out.capacity > IDLE_CAPACITY_MAX)
            buf_free(&stream->out);
        return;
    }

    /* If the attempt failed, this write fails too, and reports it from the loop. */
    stream->writing = stream->out;
    stream->out = (struct buf){0};
    if (uv_write(&stream->write, handle_of(stream), &bytes, 1, on_written) < 0)
        buf_free(&stream->writing); /* already broken, and `ended` has said so */
}

static void on_closed(uv_handle_t *handle)
{
    struct stream *stream = handle->data;
    assert(!stream->writing.data);
    buf_free(&stream->out);
    stream->hooks->closed(stream);
}

void stream_close(struct stream *stream)
{
    if (!stream_is_closing(stream))
        uv_close((uv_handle_t *)&stream->tcp, on_closed);
}
