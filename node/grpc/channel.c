#include "node/grpc/channel.h"

#include "base/clock.h"
#include "base/mem.h"

enum { CONNECTION_WINDOW = 1024 * 1024 };

static struct channel *channel_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct channel, stream);
}

void channel_mark_dirty(struct channel *channel)
{
    if (list_is_empty(&channel->dirty_link))
        list_push(&channel->server->dirty, &channel->dirty_link);
}

void channel_count(struct channel *channel, size_t *part, size_t size)
{
    channel->buffered += size - *part;
    channel->server->buffered += size - *part;
    *part = size;
}

static void note_activity(struct channel *channel)
{
    channel->active_ms = channel_now_ms(channel);
    list_remove(&channel->link);
    list_push(&channel->server->channels, &channel->link);
    channel_mark_dirty(channel);
}

static void on_received(struct stream *stream, struct str bytes)
{
    struct channel *channel = channel_of(stream);
    if (channel->lingering)
        return;
    note_activity(channel);
    channel->read_us = clock_now_us();
    if (nghttp2_session_mem_recv(channel->http2, (const uint8_t *)bytes.data, bytes.len) < 0)
        channel_drop(channel, GRPC_DROP_PROTOCOL);
}

static void on_ended(struct stream *stream, int status)
{
    if (status == STREAM_TLS_FAILED || status == STREAM_TLS_ABSENT)
        channel_drop(channel_of(stream), GRPC_DROP_PROTOCOL);
    else
        channel_close(channel_of(stream));
}

static void on_drained(struct stream *stream)
{
    note_activity(channel_of(stream));
}

static void on_closed(struct stream *stream)
{
    struct channel *channel = channel_of(stream);
    server_let_go(channel->server);
    free(channel);
}

static void start_http2(struct channel *channel)
{
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, GRPC_STREAMS_MAX},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, GRPC_METADATA_MAX},
        {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1},
    };
    struct grpc_server *server = channel->server;
    nghttp2_mem allocator = pool_allocator(&server->pool);
    nghttp2_session_server_new3(&channel->http2, server->callbacks, channel,
                                server->session_options, &allocator);
    nghttp2_submit_settings(mem_check(channel->http2), NGHTTP2_FLAG_NONE, settings,
                            COUNT_OF(settings));
    nghttp2_session_set_local_window_size(channel->http2, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW);
}

struct channel *channel_accept(struct grpc_server *server)
{
    static const struct stream_hooks hooks = {on_received, on_ended, on_drained, on_closed};
    struct channel *channel = mem_alloc(sizeof *channel + server->options.session_size);
    channel->server = server;
    server->references++;
    stream_init(&channel->stream, server->listener.loop, &hooks);
    if (uv_accept((uv_stream_t *)&server->listener, (uv_stream_t *)&channel->stream.tcp) < 0) {
        stream_close(&channel->stream);
        return NULL;
    }
    server->stats.accepted++;
    server->stats.connections++;
    list_init(&channel->link);
    list_init(&channel->dirty_link);
    list_init(&channel->handled);
    list_init(&channel->peer_owes);
    start_http2(channel);
    note_activity(channel);
    channel->opened_ms = channel->active_ms;
    if (server->options.tls)
        stream_accept_tls(&channel->stream, server->options.tls, "h2");
    stream_set_reading(&channel->stream, true);
    return channel;
}

/* Sends frames until there are no more, or the socket is full. False if the session has failed. */
static bool send_frames(struct channel *channel)
{
    struct stream *stream = &channel->stream;
    while (stream_unsent(stream) < GRPC_BACKLOG_MAX) {
        const uint8_t *frame = NULL;
        ssize_t size = nghttp2_session_mem_send(channel->http2, &frame);
        if (size < 0)
            return false;
        buf_add(&stream->out, (struct str){(const char *)frame, (size_t)size});
        if (!size)
            break;
        if (stream_unsent(stream) >= GRPC_BACKLOG_MAX)
            stream_flush(stream);
    }
    stream_flush(stream);
    return true;
}

void channel_flush(struct channel *channel)
{
    if (channel->lingering)
        return;
    if (!send_frames(channel)) {
        channel_drop(channel, GRPC_DROP_PROTOCOL);
        return;
    }
    channel_count(channel, &channel->unsent, stream_unsent(&channel->stream));
    if (channel->server->buffered > GRPC_BUFFERED_MAX && channel->buffered > GRPC_MESSAGE_MAX) {
        channel_drop(channel, GRPC_DROP_MEMORY);
        return;
    }
    if (channel->paused != (channel->unsent >= GRPC_BACKLOG_MAX)) {
        channel->paused = !channel->paused;
        stream_set_reading(&channel->stream, !channel->paused);
    }
    if (channel->unsent || nghttp2_session_want_read(channel->http2) ||
        nghttp2_session_want_write(channel->http2))
        return;
    channel->lingering = true;
    channel->active_ms = channel_now_ms(channel);
    if (!stream_shutdown(&channel->stream))
        channel_close(channel);
}

void channel_say_goodbye(struct channel *channel)
{
    channel->said_goodbye = true;
    nghttp2_submit_goaway(channel->http2, NGHTTP2_FLAG_NONE,
                          nghttp2_session_get_last_proc_stream_id(channel->http2), NGHTTP2_NO_ERROR,
                          NULL, 0);
    channel_mark_dirty(channel);
}

void channel_close(struct channel *channel)
{
    for (struct list *link; (link = list_pop(&channel->handled));)
        call_detach(CONTAINER_OF(link, struct grpc_call, link));
    for (struct list *link; (link = list_pop(&channel->peer_owes));)
        call_detach(CONTAINER_OF(link, struct grpc_call, link));
    nghttp2_session_del(channel->http2);
    channel->http2 = NULL;
    channel_count(channel, &channel->unsent, 0);
    list_remove(&channel->link);
    list_remove(&channel->dirty_link);
    channel->server->stats.connections--;
    stream_close(&channel->stream);
}

void channel_drop(struct channel *channel, enum grpc_drop cause)
{
    channel->server->stats.drops[cause]++;
    channel_close(channel);
}
