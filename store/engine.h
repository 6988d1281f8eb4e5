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

enum {
    ENGINE_WAITING_MAX = 100000, /* checks waiting for Redis at one time */
    ENGINE_HELD_MAX = 100000,    /* checks held for `wait_ms` or for their idempotency key */
    ENGINE_DEFERRED_MAX = 50000, /* settlements and answers that wait for Redis to return */
    ENGINE_PAUSES_MAX = 10000,
    ENGINE_PAUSE_MAX_MS = 60 * 60 * 1000,
};

struct engine;

struct engine_options {
    const char *name;    /* of this node; borrowed, like the next two, for the engine's life */
    const char *cluster; /* keeps deployments apart in one Redis; spelled like a client's name */
    const char *address; /* where peers reach this node's gossip; may be NULL */
    uint32_t min_nodes;
    int64_t redis_timeout_ms;
    size_t memory_max; /* bytes, for the local table */
    bool joins;        /* it was told of peers to join */
};

/* Receives one decision. It must not call the engine. */
typedef void decision_fn(void *context, const struct decision *decision);

/* Call before the first check and after every change. The catalog is borrowed until the next call.
 */
void engine_set_policies(struct engine *engine, const struct catalog *catalog);
/* `observer` sees every decision just before its caller does: for metrics and the audit. */
void engine_observe(struct engine *engine, decision_fn *observer, void *context);

enum engine_intake { ENGINE_ACCEPTED, ENGINE_INVALID, ENGINE_OVERLOADED, ENGINE_FORBIDDEN };

/* Takes a check; the request is not needed afterwards. If it is accepted, `done` is called exactly
 * once, at shutdown too, and perhaps before this returns. If not, `error` says why, and nothing is
 * spent. */
enum engine_intake engine_submit(struct engine *engine, const struct client *client,
                                 const struct check_request *request, decision_fn *done,
                                 void *context, int64_t now_us, struct error *error);

/* The same for a protocol that matches limits in its own way, so has resolved the terms itself. Of
 * the request, only the labels, `peek` and the deadline may be set. Each limit must last until
 * `done`, and its `id` must start with the client's name and a colon; one id has one rule. No key
 * may be over POLICY_KEY_MAX bytes. */
enum engine_intake engine_submit_terms(struct engine *engine, const struct client *client,
                                       const struct check_request *request,
                                       const struct check_terms *terms, decision_fn *done,
                                       void *context, int64_t now_us, struct error *error);

/* The caller of the held check with this `context` has gone. Its `done` gets FAULT_CANCELLED soon,
 * but not within this call, unless Redis is already admitting it. Does nothing to other checks. */
void engine_cancel(struct engine *engine, const void *context);
/* From now on nothing is held for `wait_ms`: for a node that is draining. */
void engine_stop_waiting(struct engine *engine);

typedef void amendment_fn(void *context, const struct amendment *amendment);

/* Settles or renews a ticket; `done` is as for a check. FORBIDDEN if it is another client's. */
enum engine_intake engine_amend(struct engine *engine, const struct amend_request *request,
                                amendment_fn *done, void *context, int64_t now_us,
                                struct error *error);
/* `observer` sees every renewal and settling, repeats too, since the first may have gone
 * unrecorded. The audit must bill one for each id. */
void engine_observe_amendments(struct engine *engine, amendment_fn *observer, void *context);
/* Tickets are signed with the first of these, and good under any. With none, the nodes agree on a
 * key through Redis, so one that has never reached it knows only its own tickets. */
void engine_set_ticket_secrets(struct engine *engine, const struct str *secrets, size_t count);

/* `shared` is whether Redis has the pause, so that every node obeys it. If not, this node does, and
 * tells Redis when it can. `for_ms` is how long the pause now has to run. */
typedef void pause_fn(void *context, int64_t for_ms, bool shared);

/* Refuses the client's checks, or only those of `key` if that is not empty, for `for_ms`, cut to
 * ENGINE_PAUSE_MAX_MS. It never shortens an earlier pause. `done` is as for a check, or NULL. */
enum engine_intake engine_pause(struct engine *engine, const struct client *client, struct str key,
                                int64_t for_ms, pause_fn *done, void *context, int64_t now_us,
                                struct error *error);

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
    size_t waiting; /* checks that wait for Redis */
    size_t held;    /* checks held for `wait_ms` or for their idempotency key */
    size_t pauses;
    /* With Redis Cluster, the mode and the breaker are those of the worst lane. */
    struct {
        size_t lanes, lanes_open;
        bool connected; /* every lane has found its epoch, and is taking checks */
        enum breaker_state breaker;
        const char *last_error;      /* empty if there has been none */
        const char *eviction_policy; /* empty unless Redis may evict counters */
        int64_t clock_offset_ms;     /* Redis's clock less the node's */
        uint64_t calls, failures, breaker_trips;
        uint64_t state_losses; /* times that it came back empty or rewound */
    } redis;
    struct {
        size_t owed;         /* counters with local spending still to charge to Redis */
        size_t deferred;     /* settlements and answers likewise */
        bool restoring;      /* this node is putting back what Redis lost */
        bool holding_closed; /* some fail-closed client is refused until nodes have restored */
        bool starting;       /* it is new, and refuses fail-closed clients for its first seconds */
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
