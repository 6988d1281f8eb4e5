/* Each Redis server, its lanes and their state, for /status and /metrics. `redis` may be NULL. */
#pragma once

#include <jansson.h>

#include "store/redis/redis.h"

/* Adds `topology`, `tls` and `servers` to the object. */
void redis_status_describe(const struct redis *redis, json_t *object);
void redis_status_write_metrics(const struct redis *redis, struct buf *out);
