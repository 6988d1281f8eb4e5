#include "node/grpc/channel.h"

#include <stdlib.h>

#include "base/clock.h"

void channel_count(struct channel *channel, size_t *part, size_t size)
{
    guest_set_buffered(&channel->guest, channel->guest.buffered - *part + size);
    *part = size;
}

void channel_received(struct guest *guest, struct str bytes)
{
    struct channel *channel = channel_of(guest);
    guest_touch(guest);
    channel->read_us = clock_now_us();
    if (nghttp2_session_mem_recv(channel->http2, (const uint8_t *)bytes.data, bytes.len) < 0)
        guest_drop(guest, DROP_PROTOCOL);
}

/* Sends frames until there are no more, or the socket is full. False if the session has failed. */
static bool send_frames(struct channel *channel)
{
    struct stream *stream = &channel->guest.stream;
    while (stream_unsent(stream) < GRPC_BACKLOG_MAX) {
        const uint8_t *frame = NULL;
        ssize_t size = nghttp2_session_mem_send(channel->http2, &frame);
        if (size < 0)
            return false;
        buf_add(&stream->out, (struct str){(const char *)frame, (size_t)size});
        if (!size)
            break;
        if (stream_unsent(stream) >= GRPC_BACKLOG_MAX)
            guest_send(&channel->guest);
    }
    guest_send(&channel->guest);
    return true;
}

void channel_flush(struct guest *guest)
{
    struct channel *channel = channel_of(guest);
    if (!send_frames(channel)) {
        guest_drop(guest, DROP_PROTOCOL);
        return;
    }
    channel_count(channel, &channel->unsent, stream_unsent(&guest->stream));
    if (channel->paused != (channel->unsent >= GRPC_BACKLOG_MAX)) {
        channel->paused = !channel->paused;
        stream_set_reading(&guest->stream, !channel->paused);
    }
    if (!channel->unsent && !nghttp2_session_want_read(channel->http2) &&
        !nghttp2_session_want_write(channel->http2))
        guest_linger(guest);
}

void channel_closing(struct guest *guest)
{
    struct channel *channel = channel_of(guest);
    for (struct list *link; (link = list_pop(&channel->handled));)
        call_detach(CONTAINER_OF(link, struct grpc_call, link));
    for (struct list *link; (link = list_pop(&channel->peer_owes));)
        call_detach(CONTAINER_OF(link, struct grpc_call, link));
    nghttp2_session_del(channel->http2);
}

void channel_closed(struct guest *guest)
{
    free(channel_of(guest));
}
