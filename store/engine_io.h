/* The engine as its host sees it: the host supplies the time, a connection to Redis, and a disk.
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

    /* All three are NULL when there is no Redis. connect() leads to engine_connected() or
     * engine_failed(). Each send() leads, in order, to engine_replied() or engine_skipped(), unless
     * engine_failed() comes first. After disconnect(), which may come at any time, the host reports
     * nothing more of that connection. */
    void (*connect)(void *context);
    void (*send)(void *context, const struct script_call *call);
    void (*disconnect)(void *context);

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

/* The connection is ready, and Redis has the script. */
void engine_connected(struct engine *engine, int64_t now_us);
void engine_replied(struct engine *engine, struct script_reply reply, int64_t now_us);
/* The oldest call certainly did not run, and the connection is good. */
void engine_skipped(struct engine *engine);
/* The connection is lost or Redis gave an error; calls in flight may or may not have run. */
void engine_failed(struct engine *engine, const char *why, int64_t now_us);

/* Replays one saved page, oldest first, before anything else is asked of the engine. */
bool engine_load(struct engine *engine, struct str page, int64_t now_us, struct error *error);
/* Starts to save everything again, a little in each tick. Once that has ended, the pages saved
 * before it began are no longer needed. */
void engine_rewrite(struct engine *engine);
bool engine_is_rewriting(const struct engine *engine);

/* Charges what is owed and signs off in Redis, giving up after a few seconds. */
void engine_leave(struct engine *engine, int64_t now_us);
bool engine_has_left(const struct engine *engine);
