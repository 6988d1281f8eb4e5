#include "node/http/connection.h"

#include <assert.h>

#include "base/clock.h"
#include "base/mem.h"

enum { SPARE_REPLIES_MAX = 16 * 1024, SPARE_TEXT_MAX = 1024 };

static struct connection *connection_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct connection, stream);
}

static uint64_t loop_now_ms(const struct connection *connection)
{
    return uv_now(connection->stream.tcp.loop);
}

static void mark_dirty(struct connection *connection)
{
    if (list_is_empty(&connection->dirty_link) && !stream_is_closing(&connection->stream))
        list_push(&connection->server->dirty, &connection->dirty_link);
}

static void free_if_unused(struct connection *connection)
{
    if (connection->state != CONNECTION_CLOSED || connection->reply_count)
        return;
    server_release(connection->server);
    buf_free(&connection->stream.out);
    free(connection);
}

static struct http_reply *open_reply(struct connection *connection, struct http_manner manner)
{
    struct http_server *server = connection->server;
    struct list *spare = list_pop(&server->spare_replies);
    struct http_reply *reply =
        spare ? CONTAINER_OF(spare, struct http_reply, link) : mem_alloc(sizeof *reply);
    server->spare_count -= spare != NULL;

    reply->connection = connection;
    reply->manner = manner;
    reply->answered = false;
    reply->hang_up = NULL;
    list_push(&connection->replies, &reply->link);
    connection->reply_count++;
    return reply;
}

static void retire_reply(struct connection *connection, struct http_reply *reply)
{
    struct http_server *server = connection->server;
    list_remove(&reply->link);
    connection->reply_count--;
    reply->text.len = 0;
    if (reply->text.capacity > SPARE_TEXT_MAX || server->spare_count == SPARE_REPLIES_MAX)
        buf_free(&reply->text);
    if (server->spare_count == SPARE_REPLIES_MAX) {
        free(reply);
        return;
    }
    /* First in the list, so that it is reused while it is still in the cache. */
    list_push(server->spare_replies.next, &reply->link);
    server->spare_count++;
}

struct buf *connection_begin_reply(struct http_reply *reply)
{
    assert(!reply->answered);
    struct connection *connection = reply->connection;
    bool is_next = connection->replies.next == &reply->link;
    reply->out = is_next ? &connection->stream.out : &reply->text;
    return reply->out;
}

/* Moves to the output every answered reply that no longer waits for an earlier one. */
static void pass_on(struct http_reply *reply)
{
    struct connection *connection = reply->connection;
    reply->answered = true;
    connection->queued += reply->text.len;
    LIST_EACH (link, &connection->replies) {
        struct http_reply *next = CONTAINER_OF(link, struct http_reply, link);
        if (!next->answered)
            break;
        buf_add(&connection->stream.out, buf_str(&next->text));
        connection->queued -= next->text.len;
        retire_reply(connection, next);
    }
    mark_dirty(connection);
}

void connection_end_reply(struct http_reply *reply)
{
    struct connection *connection = reply->connection;
    pass_on(reply);
    free_if_unused(connection);
}

void connection_refuse(struct connection *connection, int status, const struct error *error)
{
    connection->state = CONNECTION_FINISHING;
    http_reply_problem(open_reply(connection, (struct http_manner){.last = true}), status, error);
}

static bool is_backed_up(const struct connection *connection)
{
    return connection->reply_count >= HTTP_PIPELINE_MAX ||
           stream_unsent(&connection->stream) + connection->queued >= HTTP_BACKLOG_MAX;
}

static void dispatch(struct connection *connection, struct http_message *message, int64_t now_us)
{
    struct http_server *server = connection->server;
    message->request.arrived_us = now_us;
    message->request.peer = &connection->peer;
    message->request.session = connection->session;
    message->manner.last |= server->draining;
    server->options.handler(server->options.context, &message->request,
                            open_reply(connection, message->manner));
    http_parser_next(&connection->parser);

    if (message->manner.last) {
        connection->state = CONNECTION_FINISHING;
    } else if (is_backed_up(connection)) {
        connection->state = CONNECTION_PAUSED;
        stream_set_reading(&connection->stream, false);
    }
}

static void invite_body(struct connection *connection)
{
    struct http_reply *reply = open_reply(connection, (struct http_manner){0});
    buf_add(connection_begin_reply(reply), STR("HTTP/1.1 100 Continue\r\n\r\n"));
    pass_on(reply);
}

/* Handles the requests at the front of `input`, and returns the rest. */
static struct str handle_requests(struct connection *connection, struct str input)
{
    int64_t now_us = clock_now_us();
    server_set_date(connection->server, now_us);

    struct http_message message;
    struct error error;
    while (input.len && connection->state == CONNECTION_READING) {
        switch (http_parser_read(&connection->parser, &input, &message, &error)) {
        case PARSE_DONE:
            dispatch(connection, &message, now_us);
            break;
        case PARSE_EXPECTING:
            invite_body(connection);
            return input;
        case PARSE_SHORT:
            return input;
        case PARSE_FAILED:
            connection_refuse(connection, message.status, &error);
            break;
        }
    }
    return input;
}

static void handle_held_input(struct connection *connection)
{
    struct buf *input = &connection->input;
    size_t handled = input->len - handle_requests(connection, buf_str(input)).len;
    if (handled)
        connection->request_began_ms = loop_now_ms(connection);
    buf_drop(input, handled);
    if (!input->len)
        buf_free(input);
}

static void on_received(struct stream *stream, struct str bytes)
{
    struct connection *connection = connection_of(stream);
    if (connection->state != CONNECTION_READING)
        return;
    connection->active_ms = loop_now_ms(connection);
    list_remove(&connection->link);
    list_push(&connection->server->connections, &connection->link);
    mark_dirty(connection);

    if (connection->input.len) {
        buf_add(&connection->input, bytes);
        handle_held_input(connection);
    } else {
        connection->request_began_ms = connection->active_ms;
        buf_add(&connection->input, handle_requests(connection, bytes));
    }
}

void connection_resume(struct connection *connection)
{
    connection->state = CONNECTION_READING;
    connection->request_began_ms = loop_now_ms(connection);
    mark_dirty(connection);
    stream_set_reading(&connection->stream, true);
    handle_held_input(connection);
}

void http_reply_watch(struct http_reply *reply, http_hang_up_fn *hang_up, void *context)
{
    reply->hang_up = hang_up;
    reply->hang_up_context = context;
}

static void report_hang_up(struct connection *connection)
{
    LIST_EACH (link, &connection->replies) {
        struct http_reply *reply = CONTAINER_OF(link, struct http_reply, link);
        if (reply->hang_up && !reply->answered)
            reply->hang_up(reply->hang_up_context, reply);
        reply->hang_up = NULL;
    }
}

static void refuse_plain_http(struct connection *connection)
{
    struct error error;
    error_set(&error, "this port speaks TLS: use https://");
    connection_refuse(connection, 400, &error);
    stream_set_reading(&connection->stream, true);
}

static void on_ended(struct stream *stream, int status)
{
    struct connection *connection = connection_of(stream);
    if (status == STREAM_TLS_ABSENT || status == STREAM_TLS_FAILED)
        connection->server->stats.drops[DROP_TLS]++;
    if (status == STREAM_TLS_ABSENT) {
        refuse_plain_http(connection);
        return;
    }
    if (status != UV_EOF || connection->state == CONNECTION_LINGERING) {
        connection_close(connection);
        return;
    }

    /* It may have closed only its own half, and still want its replies. */
    report_hang_up(connection);
    if (connection->state == CONNECTION_READING && connection->input.len) {
        struct error error;
        error_set(&error, "the connection ended in the middle of a request");
        connection_refuse(connection, 400, &error);
    }
    connection->peer_done = true;
    connection->state = CONNECTION_FINISHING;
    mark_dirty(connection);
}

static void on_drained(struct stream *stream)
{
    struct connection *connection = connection_of(stream);
    connection->active_ms = loop_now_ms(connection);
    mark_dirty(connection);
}

static void on_closed(struct stream *stream)
{
    struct connection *connection = connection_of(stream);
    buf_free(&connection->input);
    http_parser_free(&connection->parser);
    connection->state = CONNECTION_CLOSED;
    free_if_unused(connection);
}

struct connection *connection_accept(struct http_server *server)
{
    static const struct stream_hooks hooks = {on_received, on_ended, on_drained, on_closed};
    struct connection *connection = mem_alloc(sizeof *connection + server->options.session_size);
    connection->server = server;
    server->references++;
    server->stats.connections++;
    server->stats.accepted++;
    list_push(&server->connections, &connection->link);
    list_init(&connection->dirty_link);
    list_init(&connection->resumable_link);
    list_init(&connection->replies);
    http_parser_init(&connection->parser, server->options.body_max);
    stream_init(&connection->stream, server->listener.loop, &hooks);
    connection->active_ms = loop_now_ms(connection);

    if (uv_accept((uv_stream_t *)&server->listener, (uv_stream_t *)&connection->stream.tcp) < 0) {
        connection_close(connection);
        return NULL;
    }
    uv_tcp_getpeername(&connection->stream.tcp, (struct sockaddr *)&connection->peer,
                       &(int){sizeof connection->peer});
    if (server->options.tls)
        stream_accept_tls(&connection->stream, server->options.tls, "http/1.1");
    stream_set_reading(&connection->stream, true);
    return connection;
}

void connection_close(struct connection *connection)
{
    struct http_server *server = connection->server;
    server->stats.connections--;
    server->buffered -= connection->buffered;
    list_remove(&connection->link);
    list_remove(&connection->dirty_link);
    list_remove(&connection->resumable_link);
    stream_close(&connection->stream);
    report_hang_up(connection);
}

static void finish(struct connection *connection)
{
    connection->state = CONNECTION_LINGERING;
    if (connection->peer_done || !stream_shutdown(&connection->stream))
        connection_close(connection);
}

/* Brings the server's count up to date, and says whether the connection may keep what it holds. */
static bool account_for_memory(struct connection *connection)
{
    struct http_server *server = connection->server;
    server->buffered -= connection->buffered;
    connection->buffered = connection->input.len + connection->parser.chunks.len +
                           connection->queued + stream_unsent(&connection->stream);
    server->buffered += connection->buffered;
    return server->buffered <= HTTP_BUFFERED_MAX || connection->buffered <= HTTP_HEAD_MAX;
}

void connection_flush(struct connection *connection)
{
    struct stream *stream = &connection->stream;
    if (stream->out.len && !stream->writing.len)
        connection->active_ms = loop_now_ms(connection);
    stream_flush(stream);

    if (!account_for_memory(connection)) {
        connection->server->stats.drops[DROP_MEMORY]++;
        connection_close(connection);
    } else if (connection->state == CONNECTION_PAUSED && !is_backed_up(connection)) {
        server_resume_soon(connection->server, connection);
    } else if (connection->state == CONNECTION_FINISHING && !connection->reply_count &&
               !stream_unsent(stream)) {
        finish(connection);
    }
}
