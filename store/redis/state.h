/* What the parts of this folder ask of each other. Private to it.
 *
 *     redis.c    opening, each turn's work, and status
 *     server.c   the servers that are known: their connections, and whose each reply is
 *     search.c   finds the server for a lane
 *     route.c    carries a lane's calls, and follows its slot when that moves */
#pragma once

#include "base/list.h"
#include "store/redis/redis.h"
#include "store/redis/wire.h"

enum { SHA_SIZE = 40 };

/* A server's part in a lane's present search. */
enum inquiry { INQUIRY_NONE, INQUIRY_DUE, INQUIRY_SENT };

struct server {
    struct list link;
    struct redis *redis;
    struct endpoint endpoint;
    bool is_seed;

    struct wire *wire; /* NULL while no lane needs it */
    size_t attempts;
    struct buf addressees; /* a byte for each reply to come, oldest first */
    bool silent;           /* a lane gave up waiting for it, so the connection must go */
    char error[256];
    enum inquiry inquiries[SCRIPT_TAGS];
};

enum route_state { ROUTE_IDLE, ROUTE_SEARCHING, ROUTE_ATTACHED };

/* The host's half of a lane. */
struct route {
    struct redis *redis;
    size_t lane;
    enum route_state state;
    struct server *server; /* where its calls go; unless attached, the last known, or NULL */
    bool asking;           /* that server is importing the slot */
    int64_t migrating_until_us;
};

struct redis {
    uv_loop_t *loop;
    struct engine *engine;
    struct redis_options options;
    struct redis_url url;
    const char *cluster;
    struct tls_client *tls;
    char sha[SHA_SIZE]; /* known from the first greeting, and the same everywhere */

    struct list servers; /* seeds first */
    size_t server_count;
    bool unsettled; /* redis_advance() has work */
    size_t route_count;
    struct route routes[SCRIPT_TAGS];
};

#define EACH_ROUTE(route, redis)                                                                   \
    for (__typeof__(&(redis)->routes[0]) route = (redis)->routes;                                  \
         (route) < (redis)->routes + (redis)->route_count; (route)++)

static inline struct server *server_of(struct list *link)
{
    return CONTAINER_OF(link, struct server, link);
}

static inline bool server_is_sentinel(const struct server *server)
{
    return server->is_seed && server->redis->url.topology == REDIS_SENTINEL;
}

/* Adds it if it is new. NULL at the cap, if every other is in use. */
struct server *server_find(struct redis *redis, const struct endpoint *endpoint);
/* The one that a MOVED or ASK error from `from` names; NULL if it cannot be used. */
struct server *server_named_by(struct server *from, struct str redirection);
/* Forgets it, unless it is a seed or a lane has any use for it. */
bool server_forget(struct server *server);
void server_free(struct server *server);

/* Where to append one command, whose reply goes to `route`. With NULL, any reply but an error is
 * dropped, and an error ends the connection. Connects if need be. */
struct buf *server_command(struct server *server, const struct route *route);
void server_load_script(struct server *server);
bool server_owes(const struct server *server, const struct route *route);
/* Drops the route's replies when they come. */
void server_excuse(struct server *server, const struct route *route);
/* Closes the connection if it is silent, or if no lane needs it. */
void server_review(struct server *server);
void server_set_error(struct server *server, const char *format, ...) PRINTF_LIKE(2);
/* The same for an error reply, put so that it says what to mend and quotes no secret. */
void server_set_refusal(struct server *server, struct str text);

void search_begin(struct route *route);
/* Sends the questions that are due, or fails the route if no answer is left to come. */
void search_advance(struct route *route);
void search_hear(struct route *route, struct server *from, const struct resp_reply *reply);

void route_hear(struct route *route, struct server *from, const struct resp_reply *reply);
/* Nothing that was sent for it so far will be heard. */
void route_enter(struct route *route, enum route_state state);
/* Tells the engine of the server's error. */
void route_fail(struct route *route, const struct server *culprit);
