/* The engine's connection to Redis: hiredis's reader and formatter over a libuv stream.
 * It reports to the engine as engine_io.h asks, and leaves every deadline to it. */
#pragma once

#include <uv.h>

#include "store/engine_io.h"
#include "store/redis_url.h"

struct redis {
    uv_loop_t *loop;
    struct engine *engine;
    struct redis_url url;
    struct connection *connection; /* NULL between attempts */
    size_t attempts;
};

/* Each attempt resolves the name again, and tries its addresses in turn. */
void redis_connect(struct redis *redis);
/* Queues the call until redis_flush(). */
void redis_send(struct redis *redis, const struct script_call *call);
void redis_flush(struct redis *redis);
/* What is left of the connection frees itself from the loop, and no longer needs `redis`. */
void redis_disconnect(struct redis *redis);
