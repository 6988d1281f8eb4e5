/* Finds the server for a lane, afresh each time that the engine dials.
 *
 * Every server that may know is asked at once, and each answers "I am" or "that one is". One that
 * is named is asked in its turn, and the first to claim the lane has it. So a silent server delays
 * nothing, and the search needs no timer of its own. A deposed primary may claim a lane until it
 * learns better; the epochs of engine/sync.c keep that safe. */
#include "base/clock.h"
#include "store/redis/state.h"

void search_begin(struct route *route)
{
    bool all_may_know = route->redis->url.topology == REDIS_CLUSTER;
    route_enter(route, ROUTE_SEARCHING);
    LIST_EACH (link, &route->redis->servers) {
        struct server *server = server_of(link);
        server->inquiries[route->lane] =
            server->is_seed || all_may_know ? INQUIRY_DUE : INQUIRY_NONE;
    }
}

/* Only a slot's primary accepts a write to it. This key never exists. */
static void ask_about_slot(const struct route *route, struct buf *out)
{
    struct buf key = {0};
    buf_printf(&key, "%s:v1:{%s}", route->redis->cluster, script_tags[route->lane]);
    RESP_COMMAND(out, STR("DEL"), buf_str(&key));
    buf_free(&key);
}

static void ask(struct route *route, struct server *server)
{
    const struct redis_url *url = &route->redis->url;
    struct buf *out = server_command(server, route);
    server->inquiries[route->lane] = INQUIRY_SENT;
    if (server_is_sentinel(server))
        RESP_COMMAND(out, STR("SENTINEL"), STR("get-master-addr-by-name"), buf_str(&url->service));
    else if (url->topology == REDIS_SENTINEL)
        RESP_COMMAND(out, STR("ROLE"));
    else if (url->topology == REDIS_CLUSTER)
        ask_about_slot(route, out);
    else
        RESP_COMMAND(out, STR("TIME")); /* any answer shows that the greeting went well */
}

/* The server that was named, if it has failed; else the first that has. The order of the answers
 * plays no part, so that the same fault is reported the same way at each probe. */
static const struct server *find_culprit(const struct route *route)
{
    const struct server *culprit = NULL;
    LIST_EACH (link, &route->redis->servers) {
        const struct server *server = server_of(link);
        if (server->inquiries[route->lane] && server->error[0] &&
            (!culprit || server == route->server))
            culprit = server;
    }
    return culprit;
}

void search_advance(struct route *route)
{
    bool hopeful = false;
    LIST_EACH (link, &route->redis->servers) {
        struct server *server = server_of(link);
        if (server->inquiries[route->lane] == INQUIRY_DUE)
            ask(route, server);
        hopeful |= server_owes(server, route);
    }
    if (!hopeful)
        route_fail(route, find_culprit(route));
}

static void follow(struct route *route, struct server *from, struct server *named)
{
    if (!named) {
        server_set_error(from, "it named a server that cannot be used");
        return;
    }
    route->server = named;
    if (named->inquiries[route->lane] == INQUIRY_NONE)
        named->inquiries[route->lane] = INQUIRY_DUE;
}

static void hear_sentinel(struct route *route, struct server *from, const struct resp_reply *reply)
{
    struct endpoint primary;
    if (reply->count != 2)
        server_set_error(from, "this Sentinel watches nothing named \"%.*s\"",
                         STR_ARG(buf_str(&route->redis->url.service)));
    else if (redis_endpoint_from(&primary, reply->items[0], reply->items[1]))
        follow(route, from, server_find(route->redis, &primary));
    else
        follow(route, from, NULL);
}

static void attach(struct route *route, struct server *server)
{
    route_enter(route, ROUTE_ATTACHED);
    route->server = server;
    engine_connected(route->redis->engine, route->lane, clock_now_us());
}

void search_hear(struct route *route, struct server *from, const struct resp_reply *reply)
{
    enum redis_topology topology = route->redis->url.topology;
    struct str text = reply->items[0];
    route->redis->unsettled = true;
    from->error[0] = '\0';
    if (topology == REDIS_CLUSTER && str_starts_with(text, STR("MOVED ")))
        follow(route, from, server_named_by(from, text));
    else if (reply->is_error && !str_starts_with(text, STR("ASK "))) /* it still owns the slot */
        server_set_refusal(from, text);
    else if (server_is_sentinel(from))
        hear_sentinel(route, from, reply);
    else if (topology == REDIS_SENTINEL && !str_equal(text, STR("master")))
        server_set_error(from, "a Sentinel named it, but it is not a primary");
    else
        attach(route, from);
}
