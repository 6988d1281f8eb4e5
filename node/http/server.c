#include "node/http/server.h"

#include <time.h>

#include "base/clock.h"
#include "base/listener.h"
#include "base/mem.h"
#include "base/units.h"
#include "node/http/connection.h"

enum {
    SWEEP_INTERVAL_MAX_MS = 1000,
    SWEEP_INTERVAL_MIN_MS = 10,
    LINGER_MS = 1000,
    DISPLACEABLE_AFTER_MS = 1000,
    PASSED_OVER_MAX = 1024,
    /* While draining, a caller in steady use gets this long to send one more request, and be told
     * in its reply that the connection ends, rather than find it closed under a request. */
    DRAINING_IDLE_MS = 200,
};

void server_release(struct http_server *server)
{
    if (--server->references)
        return;
    LIST_EACH (link, &server->spare_replies) {
        struct http_reply *reply = CONTAINER_OF(link, struct http_reply, link);
        buf_free(&reply->text);
        free(reply);
    }
    free(server);
}

void server_set_date(struct http_server *server, int64_t now_us)
{
    time_t now_s = now_us / 1000000;
    if (now_s == server->date_s)
        return;
    struct tm utc;
    server->date_s = now_s;
    (void)strftime(server->date, sizeof server->date, "Date: %a, %d %b %Y %T GMT\r\n",
                   gmtime_r(&now_s, &utc));
}

static void drop(struct connection *connection, enum http_drop cause)
{
    connection->server->stats.drops[cause]++;
    connection_close(connection);
}

static void enforce_timeouts(struct connection *connection, uint64_t now_ms)
{
    struct http_server *server = connection->server;
    const struct http_server_options *options = &server->options;
    int64_t quiet_ms = (int64_t)(now_ms - connection->active_ms);

    if (stream_is_handshaking(&connection->stream)) {
        if (quiet_ms >= options->request_timeout_ms)
            drop(connection, DROP_TLS);
    } else if (connection->stream.writing.len) {
        if (quiet_ms >= options->request_timeout_ms)
            drop(connection, DROP_SLOW_READER);
    } else if (connection->state == CONNECTION_LINGERING) {
        if (quiet_ms >= (server->draining ? DRAINING_IDLE_MS : LINGER_MS))
            connection_close(connection);
    } else if (connection->state != CONNECTION_READING) {
        return; /* the next move is ours */
    } else if (connection->input.len) {
        if ((int64_t)(now_ms - connection->request_began_ms) >= options->request_timeout_ms) {
            struct error error;
            error_set(&error, "the request did not arrive whole within %s",
                      units_format_duration(options->request_timeout_ms).text);
            server->stats.drops[DROP_SLOW_SENDER]++;
            connection_refuse(connection, 408, &error);
        }
    } else if (!connection->reply_count && !connection->stream.out.len) {
        if (quiet_ms >= options->idle_timeout_ms)
            drop(connection, DROP_IDLE);
    }
}

/* One walk a second costs less than keeping a timer in order for each connection. */
static void on_sweep(uv_timer_t *sweeper)
{
    struct http_server *server = sweeper->data;
    server_set_date(server, clock_now_us());
    LIST_EACH (link, &server->connections)
        enforce_timeouts(CONTAINER_OF(link, struct connection, link), uv_now(sweeper->loop));
}

static void start_sweeping(struct http_server *server)
{
    int64_t shortest_ms = MIN(server->options.idle_timeout_ms, server->options.request_timeout_ms);
    uint64_t interval_ms =
        (uint64_t)MAX(SWEEP_INTERVAL_MIN_MS, MIN(shortest_ms / 4, SWEEP_INTERVAL_MAX_MS));
    uv_timer_start(&server->sweeper, on_sweep, interval_ms, interval_ms);
}

static void on_resume(uv_idle_t *resumer)
{
    struct http_server *server = resumer->data;
    uv_idle_stop(resumer);
    for (struct list *link; (link = list_pop(&server->resumable));)
        connection_resume(CONTAINER_OF(link, struct connection, resumable_link));
}

void server_resume_soon(struct http_server *server, struct connection *connection)
{
    if (list_is_empty(&connection->resumable_link))
        list_push(&server->resumable, &connection->resumable_link);
    uv_idle_start(&server->resumer, on_resume);
}

/* One that awaits a reply is not idle, however long it has been silent. A few of them go to the
 * back at each call, so that waiting checks do not shield the idle connections behind them. */
static struct connection *find_longest_idle(struct http_server *server)
{
    for (int passed = 0;; passed++) {
        struct connection *first = CONTAINER_OF(server->connections.next, struct connection, link);
        if (!first->reply_count || passed == PASSED_OVER_MAX)
            return first;
        list_remove(&first->link);
        list_push(&server->connections, &first->link);
    }
}

static void make_room(struct http_server *server, struct connection *newcomer)
{
    struct connection *oldest = find_longest_idle(server);
    if (!oldest->reply_count && !oldest->stream.out.len &&
        newcomer->active_ms - oldest->active_ms >= DISPLACEABLE_AFTER_MS) {
        drop(oldest, DROP_FULL);
        return;
    }

    /* Sent and closed at once, so that a flood of connections holds no descriptors. */
    struct error error;
    error_set(&error, "this port has reached its cap of %zu connections",
              server->options.connections_max);
    connection_refuse(newcomer, 503, &error);
    stream_flush(&newcomer->stream);
    drop(newcomer, DROP_FULL);
}

static void on_connection(uv_stream_t *listener, int status)
{
    struct http_server *server = listener->data;
    struct connection *connection = status == 0 ? connection_accept(server) : NULL;
    if (connection && server->stats.connections > server->options.connections_max)
        make_room(server, connection);
}

struct http_server *http_server_open(uv_loop_t *loop, const struct http_server_options *options,
                                     struct error *error)
{
    struct http_server *server = mem_alloc(sizeof *server);
    server->options = *options;
    server->stats.connections_max = options->connections_max;
    list_init(&server->connections);
    list_init(&server->dirty);
    list_init(&server->resumable);
    list_init(&server->spare_replies);
    server_set_date(server, clock_now_us());

    uv_tcp_init(loop, &server->listener);
    uv_timer_init(loop, &server->sweeper);
    uv_idle_init(loop, &server->resumer);
    server->listener.data = server->sweeper.data = server->resumer.data = server;
    server->references = 3;

    if (!listener_start(&server->listener, &options->endpoint, on_connection, &server->address,
                        error)) {
        http_server_close(server);
        return NULL;
    }
    start_sweeping(server);
    return server;
}

const struct endpoint *http_server_address(const struct http_server *server)
{
    return &server->address;
}

const struct http_stats *http_server_stats(const struct http_server *server)
{
    return &server->stats;
}

void http_server_flush(struct http_server *server)
{
    for (struct list *link; (link = list_pop(&server->dirty));)
        connection_flush(CONTAINER_OF(link, struct connection, dirty_link));
}

static void on_handle_closed(uv_handle_t *handle)
{
    server_release(handle->data);
}

void http_server_drain(struct http_server *server)
{
    server->draining = true;
    server->options.idle_timeout_ms = DRAINING_IDLE_MS;
    start_sweeping(server);
    uv_close((uv_handle_t *)&server->listener, on_handle_closed);
}

void http_server_close(struct http_server *server)
{
    LIST_EACH (link, &server->connections)
        connection_close(CONTAINER_OF(link, struct connection, link));
    if (!server->draining)
        uv_close((uv_handle_t *)&server->listener, on_handle_closed);
    uv_close((uv_handle_t *)&server->sweeper, on_handle_closed);
    uv_close((uv_handle_t *)&server->resumer, on_handle_closed);
}
