#include "node/grpc/server.h"

#include "base/mem.h"
#include "node/grpc/channel.h"

enum { CONNECTION_WINDOW = 1024 * 1024 };

static void on_opened(struct guest *guest)
{
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, GRPC_STREAMS_MAX},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, GRPC_METADATA_MAX},
        {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1},
    };
    struct channel *channel = channel_of(guest);
    struct grpc_server *server = CONTAINER_OF(guest->listener, struct grpc_server, listener);
    channel->server = server;
    list_init(&channel->handled);
    list_init(&channel->peer_owes);

    nghttp2_mem allocator = pool_allocator(&server->pool);
    nghttp2_session_server_new3(&channel->http2, server->callbacks, channel,
                                server->session_options, &allocator);
    nghttp2_submit_settings(mem_check(channel->http2), NGHTTP2_FLAG_NONE, settings,
                            COUNT_OF(settings));
    nghttp2_session_set_local_window_size(channel->http2, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW);
    guest_mark_dirty(guest);
}

static bool is_busy(const struct guest *guest)
{
    const struct channel *channel = channel_of(guest);
    return !list_is_empty(&channel->handled) || !list_is_empty(&channel->peer_owes);
}

/* A GOAWAY that names no last stream, so that calls which are already on their way are taken. */
static void warn(struct guest *guest)
{
    struct channel *channel = channel_of(guest);
    channel->warned_ms = guest_now_ms(guest);
    nghttp2_submit_shutdown_notice(channel->http2);
    guest_mark_dirty(guest);
}

/* It takes no more calls, and ends when those that it has are done. */
static void say_goodbye(struct channel *channel)
{
    channel->said_goodbye = true;
    nghttp2_submit_goaway(channel->http2, NGHTTP2_FLAG_NONE,
                          nghttp2_session_get_last_proc_stream_id(channel->http2), NGHTTP2_NO_ERROR,
                          NULL, 0);
    guest_mark_dirty(&channel->guest);
}

static void enforce_timeouts(struct guest *guest, int64_t quiet_ms)
{
    struct channel *channel = channel_of(guest);
    struct listener *listener = guest->listener;
    uint64_t now_ms = guest_now_ms(guest);

    if (listener->draining && !channel->said_goodbye) {
        if (now_ms - channel->warned_ms >= LISTENER_GRACE_MS)
            say_goodbye(channel);
    } else if (!list_is_empty(&channel->peer_owes)) {
        const struct grpc_call *call =
            CONTAINER_OF(channel->peer_owes.next, struct grpc_call, link);
        if ((int64_t)(now_ms - call->since_ms) >= listener->options.request_timeout_ms)
            guest_drop(guest, call->state == CALL_RECEIVING ? DROP_SLOW_SENDER : DROP_SLOW_READER);
    } else if (!is_busy(guest) && !channel->said_goodbye &&
               quiet_ms >= listener->options.idle_timeout_ms) {
        listener->drops[DROP_IDLE]++;
        say_goodbye(channel);
    }
}

static void on_released(struct listener *listener)
{
    struct grpc_server *server = CONTAINER_OF(listener, struct grpc_server, listener);
    LIST_EACH (link, &server->spare_calls) {
        struct grpc_call *call = CONTAINER_OF(link, struct grpc_call, link);
        buf_free(&call->bytes);
        free(call);
    }
    nghttp2_session_callbacks_del(server->callbacks);
    nghttp2_option_del(server->session_options);
    pool_free(&server->pool);
    free(server);
}

static void prepare_nghttp2(struct grpc_server *server)
{
    nghttp2_session_callbacks_new(&server->callbacks);
    call_set_callbacks(mem_check(server->callbacks));
    nghttp2_option_new(&server->session_options);
    nghttp2_option_set_no_closed_streams(mem_check(server->session_options), 1);
    nghttp2_option_set_stream_reset_rate_limit(server->session_options, GRPC_RESETS_MAX,
                                               GRPC_RESETS_MAX);
}

struct listener *grpc_listen(uv_loop_t *loop, const struct listener_options *options,
                             const struct grpc_service *service, struct error *error)
{
    static const struct protocol grpc = {
        .alpn = "h2",
        .allowance = GRPC_MESSAGE_MAX,
        .opened = on_opened,
        .received = channel_received,
        .flush = channel_flush,
        .sweep = enforce_timeouts,
        .is_busy = is_busy,
        .warn = warn,
        .closing = channel_closing,
        .closed = channel_closed,
        .released = on_released,
    };
    struct grpc_server *server = mem_alloc(sizeof *server);
    server->service = *service;
    list_init(&server->spare_calls);
    prepare_nghttp2(server);
    size_t size = sizeof(struct channel) + service->session_size;
    return listener_open(&server->listener, loop, options, &grpc, size, error) ? &server->listener
                                                                               : NULL;
}

const struct grpc_stats *grpc_stats(const struct listener *listener)
{
    return &CONTAINER_OF(listener, const struct grpc_server, listener)->stats;
}
