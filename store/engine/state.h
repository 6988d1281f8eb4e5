/* The engine's state, and what its parts ask of each other. Private to this folder; lane.h has the
 * parts that talk to Redis, and visit.h those that hold a check back.
 *
 *     engine.c    runs the other parts in each tick
 *     intake.c    finds a check's counters, and sends it on its way
 *     decide.c    turns counters into decisions
 *     amend.c     issues, settles and renews tickets
 *     pause.c     the pauses
 *     ledger.c    what is saved, and the sweep; replay.c reads it back
 */
#pragma once

#include "base/clock.h"
#include "base/rng.h"
#include "base/units.h"
#include "store/engine/alarm.h"
#include "store/engine/lane.h"
#include "store/engine/memo.h"
#include "store/engine/peers.h"
#include "store/engine/ticket.h"

/* It has no padding, so that two can be compared as bytes. */
struct charge {
    struct tally *tally;
    const struct limit *limit; /* valid only until the check is answered */
    uint64_t size;             /* the most that the counter may hold */
    uint64_t drain;            /* of a bucket; else 0 */
    uint64_t cost;
    uint32_t advisory, insistent;
};

/* A check being decided. One that waits for Redis is a copy on the heap, which holds a reference to
 * its client and a pin on each tally. */
struct check {
    struct list link;  /* among the waiting, in a call, or spare */
    decision_fn *done; /* NULL once it has been answered */
    void *context;
    struct visit *visit; /* if this is one attempt of a held check */
    const struct client *client;
    struct lane *lane; /* NULL under local counting */
    int64_t arrived_us, deadline_us;
    struct str key, caller, request_id;
    bool peek, reserve;
    uint16_t run; /* its number in the call that carries it */
    uint64_t costs[POLICY_UNITS_MAX];
    size_t charge_count;
    struct charge *charges;
    struct buf storage; /* of a copy's charges and strings */
};

struct ledger {
    struct buf page;
    const struct meter *page_meter; /* the last one that the page names */
    struct tallies urgent;
    bool node_unsaved;
    uint64_t roster_saved;
    size_t sweep_at; /* the next bucket */
    int64_t sweep_due_us;
    size_t rewrite_left; /* buckets */
};

struct pauses {
    struct map by_subject;
    struct list by_serial;
    uint64_t serial;
    uint64_t own_serial;  /* of the last that did not come from Redis */
    struct list requests; /* that wait for Redis to take their pause */
};

struct visits {
    struct map by_context;
    struct map lines;
    struct list all;
    size_t count;
    uint64_t serial;
    bool stopped;
};

struct engine {
    struct engine_options options;
    struct engine_host host;
    int64_t now_us;
    int64_t clock_step_ms;
    struct rng rng;
    const struct catalog *catalog;
    uint64_t catalog_serial;
    /* The longest that a fail-closed client's charge can count; 0 if there is no such client. */
    int64_t closed_lifetime_ms;

    decision_fn *observer;
    void *observer_context;
    amendment_fn *amendment_observer;
    void *amendment_context;
    uint8_t id_prefix[10];
    uint64_t id_count;

    struct list spare_checks;
    size_t spare_count;
    size_t pending_count; /* checks that wait for Redis, sent or not */
    size_t errand_count;  /* likewise; those that are deferred are counted apart */
    size_t deferred_count;
    int64_t expiry_due_us;  /* no pending check or errand has an earlier deadline */
    int64_t grace_until_us; /* after a stall, no deadline is enforced before this; else 0 */
    int64_t leave_by_us;    /* 0 unless leaving */

    size_t lanes_open;
    int64_t mode_since_ms;
    char last_error[256];
    uint64_t calls, failures, breaker_trips, state_losses;

    struct table table;
    struct roster roster;
    struct ledger ledger;
    struct command command;
    struct alarms alarms;
    struct pauses pauses;
    struct visits visits;
    struct ticket_keys ticket_keys;
    struct buf ticket_text;
    struct memo tickets, answers;
    struct lane lanes[];
};

#define EACH_LANE(lane, engine)                                                                    \
    for (__typeof__(&(engine)->lanes[0]) lane = (engine)->lanes;                                   \
         (lane) < (engine)->lanes + (engine)->host.lane_count; (lane)++)

static inline int64_t engine_now_ms(const struct engine *engine)
{
    return engine->now_us / US_PER_MS;
}

static inline int64_t engine_timeout_us(const struct engine *engine)
{
    return engine->options.redis_timeout_ms * US_PER_MS;
}

/* By the lane's clock; with no lane, by the slowest, so that nothing is thought gone too soon. */
struct moment engine_moment(const struct engine *engine, const struct lane *lane);

static inline struct check *check_of(struct list *link)
{
    return CONTAINER_OF(link, struct check, link);
}

/* intake.c */
/* Where the counters of a check with this key are; NULL if they are local. */
struct lane *intake_lane(struct engine *engine, const struct client *client, struct str key);
struct charge intake_charge(struct engine *engine, const struct client *client, struct lane *lane,
                            const struct check_charge *term);
/* Decides a check, now or later. It must not be held back any further. */
void intake_start(struct engine *engine, const struct client *client,
                  const struct check_request *request, const struct check_terms *terms,
                  struct visit *visit, decision_fn *done, void *context, int64_t arrived_us);

/* decide.c. Each answers the check, unless it says otherwise. */
void decide_unlimited(struct engine *engine, struct check *check);
void decide_locally(struct engine *engine, struct check *check);
/* By the client's outage choice. */
void decide_without_redis(struct engine *engine, struct check *check);
/* These refuse it if it is paused or its caller has gone, or if what Redis said just now is enough
 * to. They return whether they did. */
bool decide_if_barred(struct engine *engine, struct check *check);
bool decide_from_memory(struct engine *engine, struct check *check);
/* Applies Redis's verdict to the mirrors, and answers if the check still waits. */
void decide_shared(struct engine *engine, struct check *check, bool admitted, int64_t redis_ms);
/* Gives a decision, whose verdict and standings are set, its id, and delivers it. */
void decide_deliver(struct engine *engine, struct check *check, struct decision *decision,
                    int64_t redis_ms);
/* A charge with its size and drain cut to this node's share. */
struct charge decide_share(const struct engine *engine, const struct client *client,
                           const struct charge *charge, bool local);

/* amend.c */
/* The text lasts until the next ticket. */
struct str amend_issue(struct engine *engine, const struct check *check,
                       const struct decision *decision, int64_t redis_ms);
/* Gives `taken` back to a counter's present window, and charges it `added`. */
void amend_counter(struct engine *engine, const struct client *client, struct lane *lane,
                   const struct charge *charge, uint64_t taken, uint64_t added);

/* pause.c */
void pauses_init(struct pauses *pauses, struct hash_key secret);
void pauses_free(struct engine *engine);
int64_t pauses_tick(struct engine *engine);
/* How much longer the client, or that key of it, is paused; 0 if it is not. */
int64_t pause_left_ms(const struct engine *engine, struct str client, struct str key);
/* Notes a pause that Redis or the ledger tells of. */
void pause_learn(struct engine *engine, struct str subject, int64_t until_ms, bool from_redis);
/* Appends the count and the runs of those that the lane's Redis should be told of. */
void pauses_offer(struct lane *lane, struct buf *out);
bool pauses_want_sync(const struct lane *lane);
void pauses_save(struct engine *engine);

/* ledger.c */
enum { LEDGER_VERSION = 1, LEDGER_ONLY_LANE = 255 };
enum record {
    RECORD_NODE = 1,
    RECORD_ROSTER,
    RECORD_METER,
    RECORD_TALLY,
    RECORD_PAUSE,
    RECORD_ERRAND,
};

/* Notes a change: to be saved before this turn's replies if urgent, else by the sweep. */
void ledger_note(struct engine *engine, struct tally *tally, bool urgent);
void ledger_save_pause(struct engine *engine, struct str subject, int64_t until_ms);
void ledger_save_errand(struct lane *lane, struct errand *errand);
/* Saves what is urgent. */
void ledger_flush(struct engine *engine);
int64_t ledger_tick(struct engine *engine);
void ledger_close(struct engine *engine);
