/* What the server's own files share: server.c listens and keeps time, connection.c reads requests
 * and puts replies in order, and reply.c spells them. */
#pragma once

#include "base/list.h"
#include "base/stream.h"
#include "node/http/parser.h"
#include "node/http/server.h"

struct http_server {
    struct http_server_options options;
    struct endpoint address;
    struct http_stats stats;
    uv_tcp_t listener;
    uv_timer_t sweeper;
    uv_idle_t resumer;
    size_t references; /* its three handles, and each connection until that is freed */
    bool draining;

    struct list connections; /* the longest silent first */
    struct list dirty;       /* of connections that the next flush must visit */
    struct list resumable;   /* of connections that back-pressure no longer holds */
    struct list spare_replies;
    size_t spare_count;
    size_t buffered;

    int64_t date_s;
    char date[sizeof "Date: Thu, 01 Jan 1970 00:00:00 GMT\r\n"];
};

enum connection_state {
    CONNECTION_READING,
    CONNECTION_PAUSED,    /* by back-pressure */
    CONNECTION_FINISHING, /* it takes no more requests, but owes replies */
    CONNECTION_LINGERING, /* all is sent; closing on unread input would destroy it in transit */
    CONNECTION_CLOSED,    /* but kept until its handlers have answered */
};

struct connection {
    struct stream stream;
    struct http_server *server;
    struct sockaddr_storage peer;
    struct list link, dirty_link, resumable_link;
    enum connection_state state;
    bool peer_done; /* it will send nothing more */

    struct list replies; /* in the order of the requests; the first is unanswered */
    size_t reply_count;
    size_t queued;   /* bytes in the replies that wait for an earlier one */
    size_t buffered; /* its part of the server's count */

    /* On the loop's clock: the last read or write, and the first byte of the request in `input`. */
    uint64_t active_ms, request_began_ms;
    struct buf input; /* only what could not be handled as it was read */
    struct http_parser parser;
    max_align_t session[];
};

struct http_reply {
    struct list link;
    struct connection *connection;
    struct http_manner manner;
    bool has_body, answered;
    struct buf *out; /* the connection's output if this is its next reply, else `text` */
    struct buf text;
    http_hang_up_fn *hang_up; /* may be NULL */
    void *hang_up_context;
};

/* Takes the connection that waits on the listener. NULL if it has gone. */
struct connection *connection_accept(struct http_server *server);
/* Handles the input that back-pressure held, and reads again. */
void connection_resume(struct connection *connection);
void connection_flush(struct connection *connection);
/* Takes no more requests, and sends a problem after the replies that are owed. */
void connection_refuse(struct connection *connection, int status, const struct error *error);
void connection_close(struct connection *connection);

/* Chooses and returns `reply->out`; then, once that holds the whole answer, passes it on. */
struct buf *connection_begin_reply(struct http_reply *reply);
void connection_end_reply(struct http_reply *reply);

/* Has connection_resume() called on the next turn of the loop. */
void server_resume_soon(struct http_server *server, struct connection *connection);
void server_set_date(struct http_server *server, int64_t now_us);
void server_release(struct http_server *server);
