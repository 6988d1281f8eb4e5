#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "store/redis/state.h"

/* An option that would do nothing is a mistake about what the URL means. */
static bool configure(struct redis *redis, struct error *error)
{
    const struct redis_options *options = &redis->options;
    const struct tls_client_options *tls = &options->tls;
    const struct redis_url *url = &redis->url;
    if ((options->sentinel_user || options->sentinel_password) && url->topology != REDIS_SENTINEL)
        return error_set(error, "a login for Redis Sentinel needs a redis+sentinel:// URL");
    if ((tls->ca_path || tls->unverified || tls->certificate_path || tls->key_path) && !url->tls)
        return error_set(error, "TLS options for Redis need a URL that starts with rediss");
    if (tls->ca_path && tls->unverified)
        return error_set(error, "Redis cannot be both checked against a CA and left unverified");
    if (!tls->certificate_path != !tls->key_path)
        return error_set(error, "a certificate for Redis and its key must be given together");
    if (!url->tls)
        return true;
    if (tls->unverified)
        log_warn("Redis's certificate is not verified, so anyone on the path can pose as Redis");
    redis->tls = tls_client_open(tls, error);
    return redis->tls || error_wrap(error, "TLS for Redis");
}

struct redis *redis_open(uv_loop_t *loop, const struct redis_options *options, const char *cluster,
                         struct error *error)
{
    struct redis *redis = mem_alloc(sizeof *redis);
    redis->loop = loop;
    redis->options = *options;
    redis->cluster = cluster;
    list_init(&redis->servers);
    if (!redis_url_parse(&redis->url, options->url, error) || !configure(redis, error)) {
        redis_close(redis);
        return NULL;
    }

    for (size_t i = 0; i < redis->url.seed_count; i++)
        server_find(redis, &redis->url.seeds[i])->is_seed = true;
    redis->route_count = redis->url.topology == REDIS_CLUSTER ? SCRIPT_TAGS : 1;
    for (size_t lane = 0; lane < redis->route_count; lane++)
        redis->routes[lane] = (struct route){.redis = redis, .lane = lane};
    if (redis->url.topology == REDIS_SINGLE)
        redis->routes[0].server = server_of(redis->servers.next);
    return redis;
}

size_t redis_lane_count(const struct redis *redis)
{
    return redis->route_count;
}

void redis_set_engine(struct redis *redis, struct engine *engine)
{
    redis->engine = engine;
}

void redis_close(struct redis *redis)
{
    LIST_EACH (link, &redis->servers)
        server_free(server_of(link));
    tls_client_free(redis->tls);
    redis_url_free(&redis->url);
    free(redis);
}

bool redis_advance(struct redis *redis)
{
    if (!redis->unsettled)
        return false;
    redis->unsettled = false;

    /* Before any search, so that a lane that has failed tries a fresh connection. */
    LIST_EACH (link, &redis->servers)
        server_review(server_of(link));

    bool all_attached = true;
    EACH_ROUTE (route, redis) {
        if (route->state == ROUTE_SEARCHING)
            search_advance(route);
        all_attached &= route->state == ROUTE_ATTACHED;
    }
    /* An old address may pass to a server of some other cluster, which would claim its slots. */
    if (all_attached)
        LIST_EACH (link, &redis->servers)
            server_forget(server_of(link));
    return true;
}

void redis_flush(struct redis *redis)
{
    LIST_EACH (link, &redis->servers)
        if (server_of(link)->wire)
            wire_flush(server_of(link)->wire);
}

void redis_describe(const struct redis *redis, struct redis_status *status)
{
    *status = (struct redis_status){
        .topology = redis->url.topology, .tls = redis->url.tls, .lane_count = redis->route_count};
    EACH_ROUTE (route, redis) {
        status->lanes[route->lane].breaker = engine_lane_breaker(redis->engine, route->lane);
        status->lanes[route->lane].migrating = clock_now_us() < route->migrating_until_us;
    }
    LIST_EACH (link, &redis->servers) {
        const struct server *server = server_of(link);
        struct redis_server_status *entry = &status->servers[status->server_count++];
        *entry = (struct redis_server_status){&server->endpoint, server_is_sentinel(server),
                                              server->error};
        EACH_ROUTE (route, redis)
            if (route->server == server)
                status->lanes[route->lane].server = entry;
    }
}
