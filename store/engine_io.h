/* The engine as its host sees it: the host supplies the time, a connection to Redis, and a disk.
 *
 * A lane is a part of Redis that one script call can reach: all of a single server, or one slot of
 * a Redis Cluster. Each has its own batches, breaker and recovery, so a shard that dies degrades
 * only the keys of its lanes. The host finds each lane's server, and may share connections.
 *
 * No hook may call back into the engine; results come later, through the functions below. */
#pragma once

#include "base/hash.h"
#include "store/engine.h"
#include "store/script.h"

struct engine_host {
    void *context;
    uint64_t seed;          /* for ids; must differ between processes */
    struct hash_key secret; /* for the local table */
    uint8_t ticket_key[32]; /* random */
    size_t lane_count;      /* 0 with no Redis, 1 for one server, SCRIPT_TAGS for a Cluster */

    /* connect() leads to engine_connected() or
     * engine_failed(). Each send() leads, in order, to engine_replied() or engine_skipped(), unless
     * engine_failed() comes first. After disconnect(), which may come at any time, the host reports
     * nothing more of the lane's connect() and calls. */
    void (*connect)(void *context, size_t lane);
    void (*send)(void *context, size_t lane, const struct script_call *call);
    void (*disconnect)(void *context, size_t lane);

    /* Appends a page to the ledger, before any reply that the tick precedes. NULL to keep none. */
    void (*save)(void *context, struct str page);
};

struct engine *engine_create(const struct engine_options *options, const struct engine_host *host,
                             int64_t now_us);
/* Decides the checks that still wait, and saves all that is unsaved. */
void engine_destroy(struct engine *engine, int64_t now_us);

/* Does what is due. Call it after every group of events or checks, and at the time that it returns.
 * Deliver any replies that have arrived first, or it may give up on them. */
int64_t engine_tick(struct engine *engine, int64_t now_us);

/* The wall clock less the node's, which only the times of decisions heed. */
void engine_set_clock_step(struct engine *engine, int64_t step_ms);

/* The connection is ready, and Redis has the script. */
void engine_connected(struct engine *engine, size_t lane_index, int64_t now_us);
void engine_replied(struct engine *engine, size_t lane_index, struct script_reply reply,
                    int64_t now_us);
/* The oldest call certainly did not run, and the connection is good: NOSCRIPT, ASK or
 * TRYAGAIN. The lane sends nothing until its other calls have ended and `resume_us` has come, so
 * the host may point it at another server meanwhile. */
void engine_skipped(struct engine *engine, size_t lane_index, int64_t resume_us);
/* The same for MOVED. The next server may lack writes, so the lane syncs before anything else. */
void engine_moved(struct engine *engine, size_t lane_index, int64_t resume_us);
/* The connection is lost or Redis gave an error; calls in flight may or may not have run. */
void engine_failed(struct engine *engine, size_t lane_index, const char *why, int64_t now_us);

enum breaker_state engine_lane_breaker(const struct engine *engine, size_t lane_index);

/* Replays one saved page, oldest first, before anything else is asked of the engine. */
bool engine_load(struct engine *engine, struct str page, int64_t now_us, struct error *error);
/* Starts to save everything again, a little in each tick. Once that has ended, the pages saved
 * before it began are no longer needed. */
void engine_rewrite(struct engine *engine);
bool engine_is_rewriting(const struct engine *engine);

/* Charges what is owed and signs off in Redis, giving up after a few seconds. */
void engine_leave(struct engine *engine, int64_t now_us);
bool engine_has_left(const struct engine *engine);
