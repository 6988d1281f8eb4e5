#include "node/http/server.h"

#include "base/mem.h"
#include "base/units.h"
#include "node/http/connection.h"

static void on_opened(struct guest *guest)
{
    struct connection *connection = connection_of(guest);
    connection->server = CONTAINER_OF(guest->listener, struct http_server, listener);
    listener_hold(guest->listener);
    list_init(&connection->resumable_link);
    list_init(&connection->replies);
    http_parser_init(&connection->parser, connection->server->service.body_max);
    uv_tcp_getpeername(&guest->stream.tcp, (struct sockaddr *)&connection->peer,
                       &(int){sizeof connection->peer});
}

static bool is_busy(const struct guest *guest)
{
    return connection_of(guest)->reply_count || guest->stream.out.len;
}

static void enforce_timeouts(struct guest *guest, int64_t quiet_ms)
{
    struct connection *connection = connection_of(guest);
    struct listener *listener = guest->listener;
    if (connection->state != CONNECTION_READING)
        return; /* the next move is ours */

    if (connection->input.len) {
        int64_t patience_ms = listener->options.request_timeout_ms;
        if ((int64_t)(guest_now_ms(guest) - connection->request_began_ms) >= patience_ms) {
            struct error error;
            error_set(&error, "the request did not arrive whole within %s",
                      units_format_duration(patience_ms).text);
            listener->drops[DROP_SLOW_SENDER]++;
            connection_refuse(connection, 408, &error);
        }
    } else if (!connection->reply_count && !stream_unsent(&guest->stream)) {
        /* While draining, a caller in steady use has time to send one more request, and be told in
         * its reply that the connection ends, rather than find it closed under a request. */
        if (quiet_ms >=
            (listener->draining ? LISTENER_GRACE_MS : listener->options.idle_timeout_ms))
            guest_drop(guest, DROP_IDLE);
    }
}

static void turn_away(struct guest *guest)
{
    struct error error;
    error_set(&error, "this port has reached its cap of %zu connections",
              guest->listener->options.connections_max);
    connection_refuse(connection_of(guest), 503, &error);
    guest_send(guest);
}

static void free_server(uv_handle_t *resumer)
{
    struct http_server *server = CONTAINER_OF(resumer, struct http_server, resumer);
    LIST_EACH (link, &server->spare_replies) {
        struct http_reply *reply = CONTAINER_OF(link, struct http_reply, link);
        buf_free(&reply->text);
        free(reply);
    }
    free(server);
}

static void on_released(struct listener *listener)
{
    uv_close((uv_handle_t *)&CONTAINER_OF(listener, struct http_server, listener)->resumer,
             free_server);
}

struct listener *http_listen(uv_loop_t *loop, const struct listener_options *options,
                             const struct http_service *service, struct error *error)
{
    static const struct protocol http = {
        .alpn = "http/1.1",
        .allowance = HTTP_HEAD_MAX,
        .opened = on_opened,
        .received = connection_received,
        .survives = connection_survives,
        .flush = connection_flush,
        .sweep = enforce_timeouts,
        .is_busy = is_busy,
        .turn_away = turn_away,
        .closing = connection_closing,
        .closed = connection_closed,
        .released = on_released,
    };
    struct http_server *server = mem_alloc(sizeof *server);
    server->service = *service;
    list_init(&server->resumable);
    list_init(&server->spare_replies);
    uv_idle_init(loop, &server->resumer);
    size_t size = sizeof(struct connection) + service->session_size;
    return listener_open(&server->listener, loop, options, &http, size, error) ? &server->listener
                                                                               : NULL;
}

uint64_t http_reply_count(const struct listener *listener, int status)
{
    return CONTAINER_OF(listener, const struct http_server, listener)->replies[status];
}
