/* A lane (see engine_io.h): its connection, its calls, and what they are made of.
 *
 *     link.c        the connection, the calls in flight on it, and the breaker
 *     command.c     names keys and assembles a call
 *     batch.c       the call that decides waiting checks
 *     reconcile.c   the call that restores lost state and pays debts
 *     sync.c        the call that finds the epoch, the other nodes and the pauses
 *     errand.c      the call that carries small jobs for tickets and idempotency keys
 *
 * Each *_tick() does what is due; a time that it returns is when it next needs to run. Each
 * *_apply() takes in a reply, or returns false, having changed nothing, if that is malformed. Each
 * *_abandon() takes back a call that has no outcome. */
#pragma once

#include "base/bytes.h"
#include "store/engine/table.h"
#include "store/engine_io.h"

enum { US_PER_MS = 1000, PROBE_INTERVAL_MS = 2000, CALLS_MAX = 32 };

struct check;

/* A call in flight. */
struct call {
    enum script_operation operation;
    int64_t sent_us;
    struct list checks, errands;
    struct tallies tallies; /* in the order of the reply's items */
    struct buf trash;       /* the part of the reconciler's that it deletes */
};

enum link_state {
    LINK_DOWN,
    LINK_DIALING,
    LINK_GREETING, /* connected, but nothing may be sent until a sync has found the epoch */
    LINK_UP,
};

struct link {
    enum link_state state;
    int64_t dialed_us;
    int64_t due_us;    /* when down, the next dial; when dialing, the time to give up */
    int64_t resume_us; /* after a skipped call; else 0 */
    int64_t offset_us; /* Redis's clock less the node's, erring low */
    int64_t trip_us;   /* the shortest round trip on this connection, which no queue lengthened */
    bool breaker_open;
    unsigned failures_in_a_row;
    uint64_t why_hash;            /* of the last failure, so that a probe logs only a new cause */
    struct call calls[CALLS_MAX]; /* a ring */
    size_t oldest_call, call_count;
    size_t in_flight[SCRIPT_OPERATION_END];
};

/* Calls in flight are numbered from the oldest. */
static inline struct call *link_call(struct link *link, size_t number)
{
    return &link->calls[(link->oldest_call + number) % CALLS_MAX];
}

/* A stretch of Redis's life in which it lost nothing. */
struct epoch {
    uint64_t id;            /* 0 before the first sync */
    uint64_t restored;      /* the last one to which this node restored its fail-closed counters */
    int64_t quiet_until_ms; /* on the node's clock */
    bool is_first;          /* for this node, so that quiet is no sign of a loss */
    int64_t admitted_ms;    /* this node's last admission of a fail-closed check */
};

struct sync {
    int64_t due_us, read_due_us;
    int64_t sent_us; /* of the last one that was answered */
    bool reading;    /* the call in flight asked for the register */
    bool returning;  /* from an absence, during which Redis may have been rewound */
    bool signing_off, signed_off;
    bool holding; /* as last logged */
    char eviction_policy[32];
    bool evicts;

    uint64_t pauses_read; /* as the marker counts them */
    /* By the serials of this node's pauses: */
    uint64_t pauses_taken, pauses_offered;
    uint64_t pauses_lost; /* up to here, even those learned from Redis must be offered */
};

/* Every mirror is in one of these lists. Index 1 is for fail-closed clients, which go first. */
struct reconciler {
    struct list in_step[2], due[2], sent[2];
    struct buf trash; /* runs: names of keys to delete */
    bool trash_is_urgent;
    bool restoring;
};

struct lane {
    struct engine *engine;
    size_t index;
    char label[sizeof "Redis (keys tagged {xx})"];
    struct link link;
    struct epoch epoch;
    struct sync sync;
    struct reconciler reconciler;
    struct list waiting; /* checks not yet sent */
    size_t waiting_count;
    struct list errands;
    struct list deferred[2]; /* errands; indexed like the reconciler's lists */
};

struct moment lane_moment(const struct lane *lane);

void link_init(struct lane *lane);
void link_free(struct lane *lane);
void link_tick(struct lane *lane);
int64_t link_due_us(const struct lane *lane);
/* Whether `count` more calls may be sent now. One place is always kept for a sync. */
bool link_has_room(const struct lane *lane, size_t count);
/* The call that the next link_send() will send, for its maker to fill in. */
struct call *link_next_call(struct lane *lane);
void link_send(struct lane *lane, enum script_operation operation, int64_t deadline_us);

/* What link.c gives the maker of a call that was done. */
struct outcome {
    int64_t sent_us;
    int64_t redis_ms;
    struct bytes_reader heading; /* the rest of the reply's first item */
    const struct str *items;     /* the others */
    size_t item_count;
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

void command_init(struct command *command, const char *cluster);
void command_free(struct command *command);
/* Starts a call, with the marker as its first key. */
struct command *command_begin(struct lane *lane);
/* Ends the key whose name was just appended to `names`. */
void command_end_key(struct command *command);
/* The number of the meter's timing in this call. */
uint16_t command_timing(struct command *command, struct meter *meter, uint64_t drain);
struct script_call command_finish(struct command *command, enum script_operation operation,
                                  int64_t deadline_ms, uint64_t epoch);

/* These append a key's name. */
void name_control(const struct lane *lane, struct str name, struct buf *out);
void name_counter(const struct lane *lane, const struct tally *tally, struct buf *out);
void name_base(const struct lane *lane, const struct tally *tally, struct buf *out);
void name_refunds(const struct lane *lane, const struct tally *tally, struct buf *out);
void name_receipt(const struct lane *lane, const struct tally *tally, struct buf *out);
/* For a 16-byte id that belongs to a client. */
void name_by_id(const struct lane *lane, struct str client, struct str kind, const uint8_t *id,
                struct buf *out);

void batch_add(struct lane *lane, const struct check *check);
int64_t batch_tick(struct lane *lane);
bool batch_apply(struct lane *lane, struct call *call, struct outcome *outcome);
void batch_abandon(struct lane *lane, struct call *call, bool may_have_run);
/* Decides every check that has not been sent, without Redis. */
void batch_give_up(struct lane *lane);
/* Answers the checks of every lane whose time is up. */
void batch_expire(struct engine *engine);
void batch_free_spares(struct engine *engine);

void reconcile_init(struct reconciler *reconciler);
/* Files a mirror in the right list: when it is new, and when it may need reconciling. */
void reconcile_review(struct lane *lane, struct mirror *mirror);
void reconcile_review_all(struct lane *lane);
/* Puts it in the next call, if it needs reconciling. */
void reconcile_include(struct lane *lane, struct mirror *mirror);
/* Sends that call, unless it is empty. */
void reconcile_send(struct lane *lane);
int64_t reconcile_tick(struct lane *lane);
bool reconcile_apply(struct lane *lane, struct call *call, struct outcome *outcome);
void reconcile_abandon(struct lane *lane, struct call *call, bool may_have_run);
bool reconcile_is_done(const struct lane *lane, bool fail_closed);
void reconcile_delete_counter(struct lane *lane, const struct tally *tally);
/* Records what Redis says that a counter holds, which must be an encoding; unless that would
 * overwrite what has yet to be restored. */
void reconcile_see(struct lane *lane, struct tally *tally, struct str stored);
/* The same for each of a call's counters. False if the reply is malformed. */
bool reconcile_see_all(struct lane *lane, const struct call *call, const struct outcome *outcome);

int64_t sync_tick(struct lane *lane);
bool sync_apply(struct lane *lane, struct outcome *outcome);
/* Whether fail-closed charges that last `lifetime_ms` must wait for some node to restore. */
bool sync_holds(const struct lane *lane, int64_t lifetime_ms);
bool sync_holds_any(const struct lane *lane);
/* Whether that is, or is about to be, only because this node is new. */
bool sync_is_starting(const struct lane *lane);

enum errand_kind { ERRAND_GIVE_BACK = 1, ERRAND_AMEND, ERRAND_CLAIM, ERRAND_REMEMBER };

struct errand {
    struct list link;
    struct buf keys;     /* runs */
    struct buf argument; /* its kind, then its fields */
    bool fail_closed;    /* so it must wait for any restoring */
    /* Until then, on the node's clock, it is kept through failures and restarts; 0 to drop it. */
    int64_t keep_until_ms;
    bool saved;
    int64_t deadline_us; /* errand_start() brings it within the timeout */

    /* Called once, by the deadline: with the reply, or with NULL. May be NULL. */
    void (*answer)(struct lane *lane, struct errand *errand, const struct str *reply);
    void *context;
    /* Its counters, which are reconciled first, and pinned until the answer. */
    size_t tally_count;
    struct tally *tallies[POLICY_LIMITS_MAX];
};

struct errand *errand_new(enum errand_kind kind);
/* Adds a counter's key, and that of a bucket's refunds; and its timing to the argument. */
void errand_add_counter(struct lane *lane, struct errand *errand, struct tally *tally,
                        uint64_t drain);
/* Takes the errand. `answer` may be called before this returns. */
void errand_start(struct lane *lane, struct errand *errand);
/* Reads the runs in which a reply gives the errand's counters. */
void errand_see(struct lane *lane, const struct errand *errand, struct bytes_reader *reply);
void errand_tick(struct lane *lane);
/* Answers those whose time is up. */
void errand_expire(struct lane *lane);
bool errand_apply(struct lane *lane, struct call *call, struct outcome *outcome);
void errand_abandon(struct lane *lane, struct call *call, bool may_have_run);
void errand_give_up(struct lane *lane);
/* Keeps one that has no one to answer until Redis can take it, or frees it. The cap is for whoever
 * sets `keep_until_ms` to heed, since from then on it has been promised. */
void errand_defer(struct lane *lane, struct errand *errand);
void errand_free_deferred(struct lane *lane);
