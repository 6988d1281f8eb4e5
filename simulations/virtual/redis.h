/* A Redis in this process: the script that ships, in Lua 5.1, over the keyspace in keyspace.lua.
 * Times are since the Unix epoch. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct virtual_redis;

/* It can be rewound by as much as `history_ms` at a time. */
struct virtual_redis *virtual_redis_new(int64_t history_ms);
void virtual_redis_free(struct virtual_redis *redis);

/* `call` is the argument and then the keys, and the reply's items are appended to `reply`; each is
 * framed as below. Fails if the script does. */
bool virtual_redis_call(struct virtual_redis *redis, struct str call, int64_t now_us,
                        struct buf *reply, struct error *error);
/* Gives it a new identity, and undoes what was written after `kept_ms`; with 0, everything. */
void virtual_redis_restart(struct virtual_redis *redis, int64_t kept_ms);

void item_add(struct buf *out, struct str item);
struct str item_take(struct str *rest);
