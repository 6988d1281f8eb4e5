#include "node/http/connection.h"

#include <assert.h>

#include "base/clock.h"
#include "base/mem.h"

enum { SPARE_REPLIES_MAX = 16 * 1024, SPARE_TEXT_MAX = 1024 };

static void free_if_unused(struct connection *connection)
{
    if (connection->state != CONNECTION_CLOSED || connection->reply_count)
        return;
    listener_release(connection->guest.listener);
    buf_free(&connection->guest.stream.out);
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
    reply->out = is_next ? &connection->guest.stream.out : &reply->text;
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
        buf_add(&connection->guest.stream.out, buf_str(&next->text));
        connection->queued -= next->text.len;
        retire_reply(connection, next);
    }
    guest_mark_dirty(&connection->guest);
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
           stream_unsent(&connection->guest.stream) + connection->queued >= HTTP_BACKLOG_MAX;
}

static void dispatch(struct connection *connection, struct http_message *message, int64_t now_us)
{
    struct http_server *server = connection->server;
    message->request.arrived_us = now_us;
    message->request.peer = &connection->peer;
    message->request.session = connection->session;
    message->manner.last |= server->listener.draining;
    server->service.handler(server->service.context, &message->request,
                            open_reply(connection, message->manner));
    http_parser_next(&connection->parser);

    if (message->manner.last) {
        connection->state = CONNECTION_FINISHING;
    } else if (is_backed_up(connection)) {
        connection->state = CONNECTION_PAUSED;
        stream_set_reading(&connection->guest.stream, false);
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
            connection->guest.listener->drops[DROP_PROTOCOL]++;
            connection_refuse(connection, message.status, &error);
            break;
        }
    }
    return input;
}

static void handle_held_input(struct connection *connection)
{
    struct buf held = connection->input;
    struct str rest = handle_requests(connection, buf_str(&held));
    if (rest.len == held.len)
        return;
    /* To a new buffer: only what is left is counted, so it must not keep a large request's room. */
    connection->input = (struct buf){0};
    buf_add(&connection->input, rest);
    buf_free(&held);
    connection->request_began_ms = guest_now_ms(&connection->guest);
}

void connection_received(struct guest *guest, struct str bytes)
{
    struct connection *connection = connection_of(guest);
    if (connection->state != CONNECTION_READING)
        return;
    guest_touch(guest);
    if (connection->input.len) {
        buf_add(&connection->input, bytes);
        handle_held_input(connection);
    } else {
        connection->request_began_ms = guest->active_ms;
        buf_add(&connection->input, handle_requests(connection, bytes));
    }
}

/* Not within a flush, since the replies to these requests must wait for the next. */
static void on_resume(uv_idle_t *resumer)
{
    struct http_server *server = CONTAINER_OF(resumer, struct http_server, resumer);
    uv_idle_stop(resumer);
    for (struct list *link; (link = list_pop(&server->resumable));) {
        struct connection *connection = CONTAINER_OF(link, struct connection, resumable_link);
        connection->state = CONNECTION_READING;
        connection->request_began_ms = guest_now_ms(&connection->guest);
        guest_mark_dirty(&connection->guest);
        stream_set_reading(&connection->guest.stream, true);
        handle_held_input(connection);
    }
}

static void resume_soon(struct connection *connection)
{
    if (list_is_empty(&connection->resumable_link))
        list_push(&connection->server->resumable, &connection->resumable_link);
    uv_idle_start(&connection->server->resumer, on_resume);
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

bool connection_survives(struct guest *guest, int status)
{
    struct connection *connection = connection_of(guest);
    struct error error;
    if (status == STREAM_TLS_ABSENT) {
        error_set(&error, "this port speaks TLS: use https://");
        connection_refuse(connection, 400, &error);
        stream_set_reading(&guest->stream, true);
        return true;
    }
    if (status != UV_EOF)
        return false;

    /* It may have closed only its own half, and still want its replies. */
    report_hang_up(connection);
    if (connection->state == CONNECTION_READING && connection->input.len) {
        error_set(&error, "the connection ended in the middle of a request");
        connection_refuse(connection, 400, &error);
    }
    connection->peer_done = true;
    connection->state = CONNECTION_FINISHING;
    guest_mark_dirty(guest);
    return true;
}

void connection_flush(struct guest *guest)
{
    struct connection *connection = connection_of(guest);
    guest_send(guest);
    size_t unsent = stream_unsent(&guest->stream);
    guest_set_buffered(guest, connection->input.len + connection->parser.chunks.len +
                                  connection->queued + unsent);

    if (connection->state == CONNECTION_PAUSED && !is_backed_up(connection)) {
        resume_soon(connection);
    } else if (connection->state == CONNECTION_FINISHING && !connection->reply_count && !unsent) {
        if (connection->peer_done)
            guest_close(guest);
        else
            guest_linger(guest);
    }
}

void connection_closing(struct guest *guest)
{
    struct connection *connection = connection_of(guest);
    list_remove(&connection->resumable_link);
    report_hang_up(connection);
}

void connection_closed(struct guest *guest)
{
    struct connection *connection = connection_of(guest);
    buf_free(&connection->input);
    http_parser_free(&connection->parser);
    connection->state = CONNECTION_CLOSED;
    free_if_unused(connection);
}
