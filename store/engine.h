/* The decision engine: batching, the breaker, fallback and recovery.
 *
 * It reads no clock and opens no socket. Events come in as calls that carry the time on the node's
 * clock, and actions go out through hooks, so a test or a simulator runs the code that ships.
 * store.h puts it on libuv. */
#pragma once

#include "store/catalog.h"
#include "store/check.h"
#include "store/roster.h"
#include "store/share.h"

enum { ENGINE_WAITING_MAX = 100000 }; /* checks waiting for Redis at one time */

struct engine;

struct engine_options {
    const char *name;    /* of this node; borrowed, like the next two, for the engine's life */
    const char *cluster; /* keeps deployments apart in one Redis; spelled like a client's name */
    const char *address; /* where peers reach this node's gossip; may be NULL */
    uint32_t min_nodes;
    int64_t redis_timeout_ms;
    size_t memory_max; /* bytes, for the local table */
};

/* Receives one decision. It must not call the engine. */
typedef void decision_fn(void *context, const struct decision *decision);

/* Call before the first check and after every change. The catalog is borrowed until the next call.
 */
void engine_set_policies(struct engine *engine, const struct catalog *catalog);
/* `observer` sees every decision just before its caller does: for metrics and the audit. */
void engine_observe(struct engine *engine, decision_fn *observer, void *context);

enum engine_intake { ENGINE_ACCEPTED, ENGINE_INVALID, ENGINE_OVERLOADED };

/* Takes a check; the request is not needed afterwards. If it is accepted, `done` is called exactly
 * once, at shutdown too, and perhaps before this returns. If not, `error` says why, and nothing is
 * spent. */
enum engine_intake engine_submit(struct engine *engine, const struct client *client,
                                 const struct check_request *request, decision_fn *done,
                                 void *context, int64_t now_us, struct error *error);

/* Forgets what is held on the one counter of `limit` and `key` (as check_resolve() spells it):
 * here, and if `in_redis` there too, ahead of later checks. False if Redis is needed but away. */
bool engine_reset(struct engine *engine, const struct limit *limit, struct str key, bool in_redis,
                  int64_t now_ms, struct error *error);

/* The cluster as this node knows it. Gossip reports to it. */
struct roster *engine_roster(struct engine *engine);

enum engine_mode { MODE_SHARED, MODE_FALLBACK, MODE_LOCAL };
enum breaker_state { BREAKER_CLOSED, BREAKER_OPEN, BREAKER_HALF_OPEN };

struct engine_status {
    enum engine_mode mode;
    int64_t mode_since_ms;
    struct headcount cluster;
    size_t waiting; /* checks not yet decided */
    struct {
        enum breaker_state breaker;
        const char *last_error;      /* empty if there has been none */
        const char *eviction_policy; /* empty unless Redis may evict counters */
        int64_t clock_offset_ms;     /* Redis's clock less the node's */
        uint64_t calls, failures, breaker_trips;
        uint64_t state_losses; /* times that it came back empty or rewound */
    } redis;
    struct {
        size_t owed;         /* counters with local spending still to charge to Redis */
        bool restoring;      /* this node is putting back what Redis lost */
        bool holding_closed; /* some fail-closed client is refused until nodes have restored */
        bool guards;         /* for gossip to pass to roster_hear() on the peers */
    } recovery;
    struct {
        size_t counters, bytes, bytes_max;
        uint64_t evictions;
    } table;
};

/* Cheap enough for every turn. Its strings last until the next call into the engine. */
struct engine_status engine_status(const struct engine *engine);
/* "shared", "fallback", "local"; and "closed", "open", "half_open". */
const char *engine_mode_name(enum engine_mode mode);
const char *breaker_state_name(enum breaker_state state);
