/* What the server's own files share: server.c joins the listener and keeps time, connection.c reads
 * requests and puts replies in order, and reply.c spells them. */
#pragma once

#include "node/http/parser.h"
#include "node/http/server.h"

struct http_server {
    struct listener listener;
    struct http_service service;
    uv_idle_t resumer;
    struct list resumable; /* of connections that back-pressure no longer holds */
    struct list spare_replies;
    size_t spare_count;
    uint64_t replies[HTTP_STATUS_LIMIT]; /* by status */
};

enum connection_state {
    CONNECTION_READING,
    CONNECTION_PAUSED,    /* by back-pressure */
    CONNECTION_FINISHING, /* it takes no more requests, but owes replies */
    CONNECTION_CLOSED,    /* but kept until its handlers have answered */
};

struct connection {
    struct guest guest;
    struct http_server *server; /* held until this is freed */
    struct sockaddr_storage peer;
    struct list resumable_link;
    enum connection_state state;
    bool peer_done; /* it will send nothing more */

    struct list replies; /* in the order of the requests; the first is unanswered */
    size_t reply_count;
    size_t queued; /* bytes in the replies that wait for an earlier one */

    uint64_t request_began_ms; /* of the request in `input`, on the loop's clock */
    struct buf input;          /* only what could not be handled as it was read */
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

static inline struct connection *connection_of(const struct guest *guest)
{
    return CONTAINER_OF(guest, struct connection, guest);
}

/* Hooks of the struct protocol. */
void connection_received(struct guest *guest, struct str bytes);
bool connection_survives(struct guest *guest, int status);
void connection_flush(struct guest *guest);
void connection_closing(struct guest *guest);
void connection_closed(struct guest *guest);

/* Takes no more requests, and sends a problem after the replies that are owed. */
void connection_refuse(struct connection *connection, int status, const struct error *error);

/* Chooses and returns `reply->out`; then, once that holds the whole answer, passes it on. */
struct buf *connection_begin_reply(struct http_reply *reply);
void connection_end_reply(struct http_reply *reply);
