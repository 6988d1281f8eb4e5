/* The decision engine on libuv: with its connection to Redis, its timer, and its ledger on disk. */
#pragma once

#include <uv.h>

#include "store/engine.h"
#include "store/redis/redis.h"

struct store;

struct store_options {
    struct engine_options engine;
    struct redis_options redis; /* with no URL, everything is counted locally */
    const char *state_dir;      /* exists, and is this node's alone; NULL to keep nothing */
};

/* Loads the ledger and starts to connect. Redis need not be there. */
struct store *store_open(uv_loop_t *loop, const struct store_options *options, struct error *error);
struct engine *store_engine(struct store *store);
/* NULL if there is none. */
const struct redis *store_redis(const struct store *store);

/* Call this in the check phase of every turn of the loop, and again after submitting checks at any
 * later point before the loop sleeps. It decides checks whose time is up, sends the waiting batch,
 * and writes local spending to the ledger; so send replies after it, not before. The store wakes
 * the loop whenever it needs a turn. */
void store_turn(struct store *store);

/* Why the ledger cannot be written, or NULL while all is well. Checks are answered either way. */
const char *store_ledger_error(const struct store *store);

/* Starts to leave: charges what is owed and signs off in Redis, if it is there. Keep turning until
 * store_has_left(), which takes a few seconds at most. */
void store_leave(struct store *store);
bool store_has_left(const struct store *store);

/* Decides any check that still waits, and saves the ledger. The loop must run once more to free
 * the store. */
void store_close(struct store *store);
