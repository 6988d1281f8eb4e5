/* The engine's way to Redis: one server, the primary that Redis Sentinel names, or a Cluster. It
 * finds each lane's server, keeps one connection to each server, and reports to the engine as
 * engine_io.h asks. It leaves every deadline to the engine. */
#pragma once

#include <uv.h>

#include "base/tls.h"
#include "store/engine_io.h"
#include "store/redis/url.h"

/* Those in the URL, and those that they have named. At the cap an unused one is forgotten. */
enum { REDIS_SERVERS_MAX = 64 };

struct redis;

/* Text that was not given is NULL. All of it is borrowed for the life of the `struct redis`. */
struct redis_options {
    const char *url;
    const char *password;                          /* in place of the URL's */
    const char *sentinel_user, *sentinel_password; /* for the Sentinels themselves */
    struct tls_client_options tls;
};

/* `cluster` is as in the engine's options. Nothing happens until the engine asks. */
struct redis *redis_open(uv_loop_t *loop, const struct redis_options *options, const char *cluster,
                         struct error *error);
size_t redis_lane_count(const struct redis *redis);
void redis_set_engine(struct redis *redis, struct engine *engine);
/* After the engine is destroyed. The loop must run once more to free the connections. */
void redis_close(struct redis *redis);

/* The engine's hooks. */
void redis_connect(struct redis *redis, size_t lane);
void redis_send(struct redis *redis, size_t lane, const struct script_call *call);
void redis_disconnect(struct redis *redis, size_t lane);

/* Call after each engine_tick(), to do what the hooks may not. True if the engine may have heard
 * something, and so needs another tick. */
bool redis_advance(struct redis *redis);
/* One write to each server that has commands waiting. */
void redis_flush(struct redis *redis);

struct redis_status {
    enum redis_topology topology;
    bool tls;
    size_t server_count;
    struct redis_server_status {
        const struct endpoint *endpoint;
        bool is_sentinel;
        const char *error; /* empty unless the last thing asked of it failed */
    } servers[REDIS_SERVERS_MAX];
    size_t lane_count;
    struct redis_lane_status {
        const struct redis_server_status *server; /* the last known; NULL if there is none */
        enum breaker_state breaker;
        bool migrating; /* its slot is between two servers, so calls are being turned back */
    } lanes[SCRIPT_TAGS];
};

/* What it points to lasts until the loop runs again. */
void redis_describe(const struct redis *redis, struct redis_status *status);
