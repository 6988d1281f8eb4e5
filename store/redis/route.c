/* A lane's calls on their way to its server and back.
 *
 * While a slot migrates, Redis runs a call only where all of its keys are. Each call has the
 * epoch's marker among them, so the lane stays with the old server until that says ASK, and then
 * with the new one. A call that neither can run is turned back, and the engine sends it again. */
#include "base/clock.h"
#include "base/log.h"
#include "store/redis/state.h"

enum {
    /* Before a call that was turned back is sent again. */
    RETRY_US = 5000,
    /* A migration is taken to be over once no call has been turned back for this long. */
    MIGRATION_QUIET_US = 1000000,
};

void route_enter(struct route *route, enum route_state state)
{
    LIST_EACH (link, &route->redis->servers)
        server_excuse(server_of(link), route);
    route->state = state;
    route->asking = false;
    route->redis->unsettled = true;
}

void route_fail(struct route *route, const struct server *culprit)
{
    struct error error;
    if (culprit)
        error_set(&error, "%s: %s", endpoint_format(&culprit->endpoint).text, culprit->error);
    else
        error_set(&error, "each server says that another is the primary");
    route_enter(route, ROUTE_IDLE);
    engine_failed(route->redis->engine, route->lane, error.message, clock_now_us());
}

void redis_connect(struct redis *redis, size_t lane)
{
    search_begin(&redis->routes[lane]);
}

void redis_send(struct redis *redis, size_t lane, const struct script_call *call)
{
    struct route *route = &redis->routes[lane];
    if (route->asking)
        RESP_COMMAND(server_command(route->server, NULL), STR("ASKING"));

    struct buf *out = server_command(route->server, route);
    resp_begin(out, call->key_count + 4);
    resp_add(out, STR("EVALSHA"));
    resp_add(out, (struct str){redis->sha, SHA_SIZE});
    resp_add_number(out, call->key_count);
    for (size_t i = 0; i < call->key_count; i++)
        resp_add(out, call->keys[i]);
    resp_add(out, call->argument);
}

static bool has_attached_lanes(const struct server *server)
{
    EACH_ROUTE (route, server->redis)
        if (route->state == ROUTE_ATTACHED && route->server == server)
            return true;
    return false;
}

/* If a reply is still owed, it is the engine that has given up. Replies come in order, so the other
 * lanes of that server would only wait in vain behind a call. A search may have asked at the last
 * moment, so it is no reason to disturb them. */
void redis_disconnect(struct redis *redis, size_t lane)
{
    struct route *route = &redis->routes[lane];
    LIST_EACH (link, &redis->servers) {
        struct server *server = server_of(link);
        server->silent |= server_owes(server, route) &&
                          (route->state == ROUTE_ATTACHED || !has_attached_lanes(server));
    }
    route_enter(route, ROUTE_IDLE);
}

static void wait_for_migration(struct route *route)
{
    int64_t now_us = clock_now_us();
    if (now_us >= route->migrating_until_us)
        log_info("Redis (keys tagged {%s}) is migrating their slot; a check that it holds up for "
                 "too long gets its outage choice",
                 script_tags[route->lane]);
    route->migrating_until_us = now_us + MIGRATION_QUIET_US;
    engine_skipped(route->redis->engine, route->lane, now_us + RETRY_US);
}

static bool redirect(struct route *route, struct server *from, struct str text, bool asking)
{
    struct server *named = server_named_by(from, text);
    if (named) {
        route->server = named;
        route->asking = asking;
        route->redis->unsettled = true;
    }
    return named;
}

static bool hear_cluster(struct route *route, struct server *from, struct str text)
{
    if (str_starts_with(text, STR("MOVED ")) && redirect(route, from, text, false))
        engine_moved(route->redis->engine, route->lane, clock_now_us() + RETRY_US);
    else if (str_starts_with(text, STR("TRYAGAIN")) ||
             (str_starts_with(text, STR("ASK ")) && redirect(route, from, text, true)))
        wait_for_migration(route);
    else
        return false;
    return true;
}

void route_hear(struct route *route, struct server *from, const struct resp_reply *reply)
{
    struct redis *redis = route->redis;
    struct str text = reply->items[0];
    if (!reply->is_error) {
        from->error[0] = '\0';
        engine_replied(redis->engine, route->lane,
                       (struct script_reply){reply->items, reply->count}, clock_now_us());
    } else if (str_starts_with(text, STR("NOSCRIPT"))) {
        server_load_script(from);
        engine_skipped(redis->engine, route->lane, 0);
    } else if (redis->url.topology != REDIS_CLUSTER || !hear_cluster(route, from, text)) {
        server_set_refusal(from, text);
        route_fail(route, from);
    }
}
