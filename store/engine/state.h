/* The engine's state, and what its parts ask of each other. Private to this folder.
 *
 *     engine.c    takes checks, and runs the other parts in each tick
 *     decide.c    turns counters into decisions
 *     link.c      the connection, the calls in flight on it, and the breaker
 *     command.c   names keys and assembles a call
 *     batch.c     the call that decides waiting checks
 *     settle.c    the call that restores lost state and pays debts
 *     sync.c      the call that finds the epoch and the other nodes
 *     ledger.c    what is saved, and the sweep
 */
#pragma once

#include "base/bytes.h"
#include "base/clock.h"
#include "base/rng.h"
#include "base/units.h"
#include "store/engine/peers.h"
#include "store/engine/table.h"
#include "store/engine_io.h"

enum { US_PER_MS = 1000, PROBE_INTERVAL_MS = 2000 };

struct charge {
    struct tally *tally;
    const struct limit *limit;
    uint64_t size, cost;
};

/* A check being decided. One that waits for Redis is a copy on the heap, which holds a reference to
 * its client and a pin on each tally. */
struct check {
    struct list link;  /* among the waiting, in a call, or spare */
    decision_fn *done; /* NULL once it has been answered */
    void *context;
    const struct client *client;
    int64_t arrived_us, deadline_us;
    struct str key, caller, request_id;
    bool peek;
    uint16_t run; /* its number in the call that carries it */
    uint64_t costs[POLICY_UNITS_MAX];
    size_t charge_count;
    struct charge charges[POLICY_LIMITS_MAX];
    struct buf text; /* holds the strings of a copy */
};

struct tallies {
    struct tally **items;
    size_t count, capacity;
};

/* A call in flight. */
struct call {
    enum script_operation operation;
    int64_t sent_us;
    struct list checks;
    struct tallies tallies; /* in the order of the reply's items */
};

enum { CALLS_MAX = 32 };

enum link_state {
    LINK_ABSENT, /* no Redis is configured */
    LINK_DOWN,
    LINK_DIALING,
    LINK_GREETING, /* connected, but nothing may be sent until a sync has found the epoch */
    LINK_UP,
};

struct link {
    enum link_state state;
    int64_t dialed_us;
    int64_t due_us;    /* when down, the next dial; when dialing, the time to give up */
    int64_t offset_us; /* Redis's clock less the node's, erring low */
    bool breaker_open;
    int64_t breaker_since_ms;
    unsigned failures_in_a_row;
    char last_error[256];
    struct call calls[CALLS_MAX]; /* a ring */
    size_t oldest_call, call_count;
    size_t in_flight[SCRIPT_SYNC + 1]; /* by operation */
    uint64_t calls_sent, failures, trips;
};

/* The call being assembled. */
struct command {
    struct buf prefix; /* of every key */
    struct buf names;  /* the keys, end to end */
    struct str keys[SCRIPT_KEYS_MAX];
    size_t key_count;
    uint64_t serial;
    struct buf argument; /* up to the timings */
    struct buf timings;
    uint16_t timing_count;
    struct buf items; /* what follows the timings */
};

/* A stretch of Redis's life in which it lost nothing. */
struct epoch {
    uint64_t id;            /* 0 before the first sync */
    uint64_t restored;      /* the last one to which this node restored its fail-closed counters */
    int64_t quiet_until_ms; /* on the node's clock */
    int64_t admitted_ms;    /* this node's last admission of a fail-closed check */
    uint64_t losses;
};

struct sync {
    int64_t due_us, read_due_us;
    bool reading;   /* the call in flight asked for the register */
    bool returning; /* from an absence, during which Redis may have been rewound */
    bool signing_off;
    bool holding; /* as last logged */
    char eviction_policy[32];
    bool evicts;
};

/* Every mirror is in one of these lists. Index 1 is for fail-closed clients, which go first. */
struct settlement {
    struct list settled[2], unsettled[2], settling[2];
    struct buf trash; /* runs: names of keys to delete */
    bool trash_is_urgent;
    bool restoring;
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

struct engine {
    struct engine_options options;
    struct engine_host host;
    int64_t now_us;
    struct rng rng;

    decision_fn *observer;
    void *observer_context;
    uint8_t id_prefix[10];
    uint64_t id_count;

    /* The longest that a fail-closed client's charge can count; 0 if there is no such client. */
    int64_t closed_lifetime_ms;
    struct list waiting, spare;
    size_t waiting_count; /* not yet sent */
    size_t pending_count; /* sent or not */
    size_t spare_count;
    int64_t expiry_due_us; /* no pending check's deadline is earlier */
    int64_t leave_by_us;   /* 0 unless leaving */
    bool has_left;

    struct table table;
    struct roster roster;
    struct link link;
    struct command command;
    struct epoch epoch;
    struct sync sync;
    struct settlement settlement;
    struct ledger ledger;
};

static inline struct moment engine_moment(const struct engine *engine)
{
    return (struct moment){engine->now_us / US_PER_MS,
                           (engine->now_us + engine->link.offset_us) / US_PER_MS};
}

static inline struct check *check_of(struct list *link)
{
    return CONTAINER_OF(link, struct check, link);
}

/* engine.c */
void tallies_push(struct tallies *tallies, struct tally *tally);

/* decide.c. Each answers the check, unless it says otherwise. */
void decide_unlimited(struct engine *engine, struct check *check);
void decide_locally(struct engine *engine, struct check *check);
/* By the client's outage choice. */
void decide_without_redis(struct engine *engine, struct check *check);
/* Refuses, if what Redis said just now is enough to; returns whether it did. */
bool decide_from_memory(struct engine *engine, struct check *check);
/* Applies Redis's verdict to the mirrors, and answers if the check still waits. */
void decide_shared(struct engine *engine, struct check *check, bool admitted, int64_t redis_ms);

/* link.c */
void link_init(struct engine *engine);
void link_free(struct engine *engine);
/* Each *_tick() does what is due. The others also return when they next need to run. */
void link_tick(struct engine *engine);
int64_t link_due_us(const struct engine *engine);
/* Whether `count` more calls may be sent now. */
bool link_has_room(const struct engine *engine, size_t count);
/* The call that the next link_send() will send, for its maker to fill in. */
struct call *link_next_call(struct engine *engine);
void link_send(struct engine *engine, enum script_operation operation, int64_t deadline_us);
int64_t link_timeout_us(const struct engine *engine);

/* command.c */
void command_init(struct command *command, const char *cluster);
void command_free(struct command *command);
/* Starts a call, with the marker as its first key. */
void command_begin(struct command *command);
void command_add_key(struct command *command, struct str name);
void command_add_register(struct command *command);
void command_add_counter(struct command *command, const struct tally *tally);
void command_add_base(struct command *command, const struct tally *tally);
void command_add_receipt(struct command *command, const struct tally *tally);
void command_name_counter(const struct command *command, const struct tally *tally,
                          struct buf *out);
void command_name_receipt(const struct command *command, const struct tally *tally,
                          struct buf *out);
/* The number of the meter's timing in this call. */
uint16_t command_timing(struct command *command, struct meter *meter);
struct script_call command_finish(struct command *command, enum script_operation operation,
                                  int64_t deadline_ms, uint64_t epoch);

/* What link.c gives the maker of a call that was done. */
struct outcome {
    int64_t redis_ms;
    struct bytes_reader heading; /* the rest of the reply's first item */
    const struct str *items;     /* the others */
    size_t item_count;
};

/* batch.c. Like its kin below, *_apply() returns false, having changed nothing, if the reply is
 * malformed; and *_abandon() takes back a call that has no outcome. */
void batch_add(struct engine *engine, const struct check *check);
int64_t batch_tick(struct engine *engine);
bool batch_apply(struct engine *engine, struct call *call, struct outcome *outcome);
void batch_abandon(struct engine *engine, struct call *call, bool may_have_run);
/* Decides every check that has not been sent, without Redis. */
void batch_give_up(struct engine *engine);
void batch_free(struct engine *engine);

/* settle.c */
void settle_init(struct settlement *settlement);
/* Files a mirror in the right list: when it is new, and when it may need settling. */
void settle_review(struct engine *engine, struct mirror *mirror);
void settle_review_all(struct engine *engine);
/* Puts it in the next call, if it needs settling. */
void settle_include(struct engine *engine, struct mirror *mirror);
/* Sends that call, unless it is empty. */
void settle_send(struct engine *engine);
int64_t settle_tick(struct engine *engine);
bool settle_apply(struct engine *engine, struct call *call, struct outcome *outcome);
void settle_abandon(struct engine *engine, struct call *call);
bool settle_is_done(const struct engine *engine, bool fail_closed);
void settle_delete_counter(struct engine *engine, const struct tally *tally);
/* Records what a reply says that the call's counters hold. False if it is malformed. */
bool settle_see(struct engine *engine, const struct call *call, const struct outcome *outcome);

/* sync.c */
int64_t sync_tick(struct engine *engine);
bool sync_apply(struct engine *engine, struct outcome *outcome);
/* Whether fail-closed charges that last `lifetime_ms` must wait for some node to restore. */
bool sync_holds(const struct engine *engine, int64_t lifetime_ms);
bool sync_holds_any(const struct engine *engine);
bool sync_guards(const struct engine *engine);

/* ledger.c */
/* Notes a change: to be saved before this turn's replies if urgent, else by the sweep. */
void ledger_note(struct engine *engine, struct tally *tally, bool urgent);
/* Saves what is urgent. */
void ledger_flush(struct engine *engine);
int64_t ledger_tick(struct engine *engine);
void ledger_close(struct engine *engine);
