#include "node/grpc/server.h"

#include "base/listener.h"
#include "base/mem.h"
#include "node/grpc/channel.h"

enum {
    SWEEP_INTERVAL_MAX_MS = 1000,
    SWEEP_INTERVAL_MIN_MS = 10,
    LINGER_MS = 1000,
    DISPLACEABLE_AFTER_MS = 1000,
    /* Between the GOAWAY that warns and the one that names the last stream, so that calls which
     * were already on their way are taken. */
    DRAINING_NOTICE_MS = 200,
};

void server_let_go(struct grpc_server *server)
{
    if (--server->references)
        return;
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

static void enforce_timeouts(struct channel *channel, uint64_t now_ms)
{
    struct grpc_server *server = channel->server;
    int64_t patience_ms = server->options.request_timeout_ms;
    int64_t quiet_ms = (int64_t)(now_ms - channel->active_ms);

    if (channel->lingering) {
        if (quiet_ms >= (server->draining ? DRAINING_NOTICE_MS : LINGER_MS))
            channel_close(channel);
    } else if (stream_is_handshaking(&channel->stream)) {
        if (server->draining || (int64_t)(now_ms - channel->opened_ms) >= patience_ms)
            channel_drop(channel, GRPC_DROP_SLOW_SENDER);
    } else if (channel->stream.writing.len && quiet_ms >= patience_ms) {
        channel_drop(channel, GRPC_DROP_SLOW_READER);
    } else if (server->draining && !channel->said_goodbye) {
        channel_say_goodbye(channel);
    } else if (!list_is_empty(&channel->peer_owes)) {
        const struct grpc_call *call =
            CONTAINER_OF(channel->peer_owes.next, struct grpc_call, link);
        if ((int64_t)(now_ms - call->since_ms) >= patience_ms)
            channel_drop(channel, call->state == CALL_RECEIVING ? GRPC_DROP_SLOW_SENDER
                                                                : GRPC_DROP_SLOW_READER);
    } else if (!channel_has_calls(channel) && !channel->said_goodbye &&
               quiet_ms >= server->options.idle_timeout_ms) {
        server->stats.drops[GRPC_DROP_IDLE]++;
        channel_say_goodbye(channel);
    }
}

static void on_sweep(uv_timer_t *sweeper)
{
    struct grpc_server *server = sweeper->data;
    LIST_EACH (link, &server->channels)
        enforce_timeouts(CONTAINER_OF(link, struct channel, link), uv_now(sweeper->loop));
}

static void on_connection(uv_stream_t *listener, int status)
{
    struct grpc_server *server = listener->data;
    struct channel *newcomer = status == 0 ? channel_accept(server) : NULL;
    if (!newcomer || server->stats.connections <= server->options.connections_max)
        return;
    struct channel *oldest = CONTAINER_OF(server->channels.next, struct channel, link);
    bool is_displaced = !channel_has_calls(oldest) &&
                        newcomer->active_ms - oldest->active_ms >= DISPLACEABLE_AFTER_MS;
    channel_drop(is_displaced ? oldest : newcomer, GRPC_DROP_FULL);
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

struct grpc_server *grpc_server_open(uv_loop_t *loop, const struct grpc_server_options *options,
                                     struct error *error)
{
    struct grpc_server *server = mem_alloc(sizeof *server);
    server->options = *options;
    server->stats.connections_max = options->connections_max;
    list_init(&server->channels);
    list_init(&server->dirty);
    list_init(&server->spare_calls);
    prepare_nghttp2(server);

    uv_tcp_init(loop, &server->listener);
    uv_timer_init(loop, &server->sweeper);
    server->listener.data = server->sweeper.data = server;
    server->references = 2;
    if (!listener_start(&server->listener, &options->endpoint, on_connection, &server->address,
                        error)) {
        grpc_server_close(server);
        return NULL;
    }
    int64_t shortest_ms = MIN(options->idle_timeout_ms, options->request_timeout_ms);
    uint64_t interval_ms =
        (uint64_t)MAX(SWEEP_INTERVAL_MIN_MS, MIN(shortest_ms / 4, SWEEP_INTERVAL_MAX_MS));
    uv_timer_start(&server->sweeper, on_sweep, interval_ms, interval_ms);
    return server;
}

const struct endpoint *grpc_server_address(const struct grpc_server *server)
{
    return &server->address;
}

const struct grpc_stats *grpc_server_stats(const struct grpc_server *server)
{
    return &server->stats;
}

void grpc_server_flush(struct grpc_server *server)
{
    for (struct list *link; (link = list_pop(&server->dirty));)
        channel_flush(CONTAINER_OF(link, struct channel, dirty_link));
}

static void on_handle_closed(uv_handle_t *handle)
{
    server_let_go(handle->data);
}

void grpc_server_drain(struct grpc_server *server)
{
    server->draining = true;
    uv_close((uv_handle_t *)&server->listener, on_handle_closed);
    uv_timer_start(&server->sweeper, on_sweep, DRAINING_NOTICE_MS, DRAINING_NOTICE_MS / 2);
    LIST_EACH (link, &server->channels) {
        struct channel *channel = CONTAINER_OF(link, struct channel, link);
        nghttp2_submit_shutdown_notice(channel->http2);
        channel_mark_dirty(channel);
    }
}

void grpc_server_close(struct grpc_server *server)
{
    LIST_EACH (link, &server->channels)
        channel_close(CONTAINER_OF(link, struct channel, link));
    if (!server->draining)
        uv_close((uv_handle_t *)&server->listener, on_handle_closed);
    uv_close((uv_handle_t *)&server->sweeper, on_handle_closed);
}
