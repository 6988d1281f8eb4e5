#include <stdarg.h>
#include <stdio.h>

#include "base/mem.h"
#include "store/redis/state.h"

/* The addressees that are not lanes. */
enum { TO_SERVER = SCRIPT_TAGS, TO_NOBODY };

_Static_assert(RESP_ITEMS_MAX >= 4 * ROSTER_PEERS_MAX, "a full register must fit in a reply");

void server_set_error(struct server *server, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(server->error, sizeof server->error, format, arguments);
    va_end(arguments);
}

static bool speaks_of_a_cluster(struct str text)
{
    static const char *const openings[] = {"CROSSSLOT", "MOVED", "CLUSTERDOWN",
                                           "ERR SELECT is not allowed in cluster mode"};
    for (size_t i = 0; i < COUNT_OF(openings); i++)
        if (str_starts_with(text, str_from(openings[i])))
            return true;
    return false;
}

void server_set_refusal(struct server *server, struct str text)
{
    const struct redis_url *url = &server->redis->url;
    const char *scheme = url->tls ? "rediss" : "redis";
    /* The rest of this one quotes the arguments, and those of AUTH are secret. */
    bool unknown = str_starts_with(text, STR("ERR unknown command"));
    if (unknown && server_is_sentinel(server))
        server_set_error(server, "it is not a Redis Sentinel (ERR unknown command)");
    else if (unknown)
        server_set_error(server,
                         "it answered: ERR unknown command (if it is a Redis Sentinel, the URL "
                         "must start with %s+sentinel://)",
                         scheme);
    else if (url->topology != REDIS_CLUSTER && speaks_of_a_cluster(text))
        server_set_error(server,
                         "it is part of a Redis Cluster, so the URL must start with %s+cluster://",
                         scheme);
    else if (str_starts_with(text, STR("ERR Protocol error: unauthenticated")))
        server_set_error(server, "it wants a password, and none was given");
    else
        server_set_error(server, "it answered: %.*s", STR_ARG(text));
}

bool server_owes(const struct server *server, const struct route *route)
{
    const struct buf *addressees = &server->addressees;
    return addressees->len && memchr(addressees->data, (int)route->lane, addressees->len);
}

void server_excuse(struct server *server, const struct route *route)
{
    for (size_t i = 0; i < server->addressees.len; i++)
        if (server->addressees.data[i] == (char)route->lane)
            server->addressees.data[i] = TO_NOBODY;
}

static bool serves(const struct server *server, const struct route *route)
{
    return (route->state == ROUTE_ATTACHED && route->server == server) ||
           server_owes(server, route);
}

static void hang_up(struct server *server)
{
    if (server->wire)
        wire_close(server->wire);
    server->wire = NULL;
    server->addressees.len = 0;
    server->silent = false;
}

/* Its error has been set. */
static void lose(struct server *server)
{
    EACH_ROUTE (route, server->redis) {
        if (!serves(server, route))
            continue;
        if (route->state == ROUTE_ATTACHED)
            route_fail(route, server);
        else if (server->silent) /* another lane's time ran out, and this one's has not */
            server->inquiries[route->lane] = INQUIRY_DUE;
    }
    hang_up(server);
    server->redis->unsettled = true;
}

void server_review(struct server *server)
{
    if (server->silent) {
        server_set_error(server, "it did not answer within the timeout");
        lose(server);
        return;
    }
    EACH_ROUTE (route, server->redis)
        if (serves(server, route))
            return;
    hang_up(server);
}

static void on_failed(void *owner, const char *why)
{
    server_set_error(owner, "%s", why);
    lose(owner);
}

static void on_replied(void *owner, const struct resp_reply *reply)
{
    struct server *server = owner;
    if (!server->addressees.len) {
        on_failed(server, "it answered what was not asked");
        return;
    }
    size_t addressee = (unsigned char)server->addressees.data[0];
    buf_drop(&server->addressees, 1);

    if (addressee < SCRIPT_TAGS) {
        struct route *route = &server->redis->routes[addressee];
        (route->state == ROUTE_ATTACHED ? route_hear : search_hear)(route, server, reply);
    } else if (addressee == TO_SERVER && reply->is_error) {
        server_set_refusal(server, reply->items[0]);
        lose(server);
    } else if (addressee == TO_SERVER && reply->items[0].len == SHA_SIZE) {
        memcpy(server->redis->sha, reply->items[0].data, SHA_SIZE);
    }
}

static struct buf *expect(struct server *server, size_t addressee)
{
    buf_add_char(&server->addressees, (char)addressee);
    return wire_out(server->wire);
}

void server_load_script(struct server *server)
{
    RESP_COMMAND(expect(server, TO_SERVER), STR("SCRIPT"), STR("LOAD"), script_source);
}

static void log_in(struct server *server, struct str user, struct str password)
{
    if (user.len)
        RESP_COMMAND(expect(server, TO_SERVER), STR("AUTH"), user, password);
    else if (password.len)
        RESP_COMMAND(expect(server, TO_SERVER), STR("AUTH"), password);
}

static struct str text_or_empty(const char *text)
{
    return text ? str_from(text) : STR("");
}

static void greet(struct server *server)
{
    const struct redis_options *options = &server->redis->options;
    const struct redis_url *url = &server->redis->url;
    if (server_is_sentinel(server)) {
        log_in(server, text_or_empty(options->sentinel_user),
               text_or_empty(options->sentinel_password));
        return;
    }
    log_in(server, buf_str(&url->user),
           options->password ? str_from(options->password) : buf_str(&url->password));
    if (url->database.len)
        RESP_COMMAND(expect(server, TO_SERVER), STR("SELECT"), buf_str(&url->database));
    /* A server outside any cluster would claim every slot, but it refuses this. */
    if (url->topology == REDIS_CLUSTER)
        RESP_COMMAND(expect(server, TO_SERVER), STR("ASKING"));
    server_load_script(server);
}

struct buf *server_command(struct server *server, const struct route *route)
{
    if (!server->wire) {
        server->wire = wire_open(&(struct wire_options){
            .loop = server->redis->loop,
            .endpoint = &server->endpoint,
            .tls = server->redis->tls,
            .attempt = server->attempts++,
            .owner = server,
            .replied = on_replied,
            .failed = on_failed,
        });
        greet(server);
    }
    return expect(server, route ? route->lane : TO_SERVER);
}

void server_free(struct server *server)
{
    hang_up(server);
    list_remove(&server->link);
    server->redis->server_count--;
    buf_free(&server->addressees);
    free(server);
}

bool server_forget(struct server *server)
{
    if (server->is_seed || server->wire)
        return false;
    EACH_ROUTE (route, server->redis)
        if (route->server == server)
            return false;
    server_free(server);
    return true;
}

static bool make_room(struct redis *redis)
{
    if (redis->server_count < REDIS_SERVERS_MAX)
        return true;
    LIST_EACH (link, &redis->servers)
        if (server_forget(server_of(link)))
            return true;
    return false;
}

struct server *server_find(struct redis *redis, const struct endpoint *endpoint)
{
    LIST_EACH (link, &redis->servers) {
        const struct endpoint *known = &server_of(link)->endpoint;
        if (!strcmp(known->host, endpoint->host) && !strcmp(known->port, endpoint->port))
            return server_of(link);
    }
    if (!make_room(redis))
        return NULL;
    struct server *server = mem_alloc(sizeof *server);
    server->redis = redis;
    server->endpoint = *endpoint;
    list_push(&redis->servers, &server->link);
    redis->server_count++;
    return server;
}

/* "MOVED 3999 10.0.0.5:6379". An IPv6 address has no brackets, and no host means the sender's. */
struct server *server_named_by(struct server *from, struct str redirection)
{
    str_split(&redirection, ' ');
    str_split(&redirection, ' ');
    const char *colon = redirection.len ? memrchr(redirection.data, ':', redirection.len) : NULL;
    if (!colon)
        return NULL;
    struct str host = {redirection.data, (size_t)(colon - redirection.data)};
    struct endpoint endpoint;
    if (!redis_endpoint_from(&endpoint, host.len ? host : str_from(from->endpoint.host),
                             str_skip(redirection, host.len + 1)))
        return NULL;
    return server_find(from->redis, &endpoint);
}
