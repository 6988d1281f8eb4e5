/* The one request and the one decision that every protocol adapts to. */
#pragma once

#include "store/policy.h"

enum {
    CHECK_KEYS_MAX = POLICY_LIMITS_MAX,
    CHECK_CHARGES_MAX = 32,
    CHECK_LABEL_MAX = 256, /* bytes in `caller`, `request_id` and `idempotency_key` */
    CHECK_WAIT_MAX_MS = 10 * 60 * 1000,
    DECISION_ID_SIZE = 16,
};

/* What a caller asked of a client, not yet validated. An empty string means "not given". */
struct check_request {
    struct str plan;
    struct str caller;
    struct str request_id;
    struct str idempotency_key;
    bool peek;           /* decide, but spend nothing */
    bool reserve;        /* give a ticket, as a limit on concurrency always does */
    int64_t wait_ms;     /* hold it this long for a chance to be allowed */
    int64_t deadline_ms; /* the caller's own, on the node's clock; 0 for none */
    size_t key_count;
    size_t cost_count;
    struct check_key {
        struct str name, value;
    } keys[CHECK_KEYS_MAX];
    struct check_cost {
        struct str unit;
        uint64_t amount;
    } costs[POLICY_UNITS_MAX];
};

/* A request held against its client's policy: what to charge to which counters. */
struct check_terms {
    uint64_t costs[POLICY_UNITS_MAX]; /* by the client's units */
    struct str key;                   /* for the audit: the key named "key", else the first */
    size_t charge_count;              /* limits that do not apply are left out */
    struct check_charge {
        const struct limit *limit;
        uint64_t size;  /* after plan and overrides */
        struct str key; /* in its one spelling; empty for a limit on the whole client */
        uint64_t cost;
        bool advisory;  /* counted, but never the cause of a refusal */
        bool insistent; /* counted even if the check is refused, until the counter is past `size` */
        bool refund;    /* `cost` is given back to the present window, whatever the verdict */
    } charges[CHECK_CHARGES_MAX];          /* no counter twice */
    char spellings[POLICY_LIMITS_MAX][48]; /* room for the keys that are addresses */
};

/* Validates the request. `terms` borrows from the client, the request and itself. The error names
 * the field. Text that passes is valid UTF-8 without NUL, within its cap. */
bool check_resolve(const struct client *client, const struct check_request *request,
                   struct check_terms *terms, struct error *error);
/* The same rule for text that comes with another kind of request. */
bool check_text(const char *field, struct str text, size_t size_max, struct error *error);

enum source { SOURCE_SHARED, SOURCE_FALLBACK, SOURCE_LOCAL, SOURCE_NONE, SOURCE_COUNT };

enum reason {
    REASON_NONE,
    REASON_OVER_LIMIT,
    REASON_COST_EXCEEDS_LIMIT,
    REASON_STORE_UNAVAILABLE,
    REASON_PAUSED,
    REASON_COUNT,
};

/* As the API spells them. REASON_NONE is empty. */
struct str source_name(enum source source);
struct str reason_name(enum reason reason);

/* One limit as the deciding count sees it, after the check. */
struct standing {
    const struct limit *limit;
    uint64_t size;   /* a bucket's burst; under local counting or fallback, this node's share */
    uint64_t refill; /* what a bucket regains in each window; 0 for other algorithms */
    uint64_t remaining;
    int64_t reset_ms; /* until nothing is held any more */
    bool exceeded;    /* it had no room for the charge */
};

/* Why a check ended with no decision. Only one that waits or is idempotent can. */
enum check_fault {
    FAULT_NONE,
    FAULT_CANCELLED,   /* by engine_cancel() */
    FAULT_IN_PROGRESS, /* another check with its idempotency key is still undecided */
    FAULT_KEY_REUSED,  /* its idempotency key was used for a different request */
};

/* Valid, with all that it points to, only during the call that delivers it. */
struct decision {
    enum check_fault fault; /* if there is one, nothing else is set, and nothing was spent */
    /* A version 4 UUID. The ids of one process share their first ten bytes, and the last six
     * count up, big-endian. A peek has none, and is not audited. */
    uint8_t id[DECISION_ID_SIZE];
    int64_t at_ms;      /* on the wall clock */
    int64_t arrived_us; /* on the node's */
    const struct client *client;
    struct str key, caller, request_id;
    const uint64_t *costs; /* by the client's units; spent if `reason` is REASON_NONE */
    bool peek;
    bool allowed; /* with a reason too, when a shadow client would have been refused */
    enum source source;
    enum reason reason;
    int64_t retry_after_ms; /* 0 when allowed, and when waiting cannot help */
    int64_t waited_ms;      /* how long it was held for `wait_ms` */
    struct str ticket;      /* URL-safe text; empty unless it was allowed and reserved */
    bool replayed;         /* the first answer to its idempotency key, which is not audited again */
    size_t standing_count; /* one for each charge, in order; 0 when the source is SOURCE_NONE */
    size_t tightest;       /* index into `standings` */
    struct standing standings[CHECK_CHARGES_MAX];
};

/* Settles or renews what a check reserved. */
struct amend_request {
    struct str ticket;
    struct str client; /* if given, the ticket must be this client's */
    bool renew;        /* extend its leases, and change no cost */
    size_t cost_count; /* a unit that is left out keeps its reserved cost */
    struct check_cost costs[POLICY_UNITS_MAX];
};

/* Overwrites those of `costs`, by the client's units, that the request gives. */
bool amend_resolve(const struct client *client, const struct amend_request *request,
                   uint64_t *costs, struct error *error);

enum amend_result {
    AMEND_APPLIED,
    AMEND_DEFERRED,    /* applied on this node, and in Redis once that is possible */
    AMEND_SETTLED,     /* it had been settled before, so nothing changed */
    AMEND_LAPSED,      /* a renewal came after the lease had run out */
    AMEND_UNAVAILABLE, /* a renewal needs Redis, or the node that granted the lease */
};

/* Valid only during the call that delivers it. */
struct amendment {
    enum amend_result result;
    bool renew;
    /* Of the decision that gave the ticket: */
    uint8_t id[DECISION_ID_SIZE];
    int64_t decided_ms;
    const struct client *client;
    struct str key, caller;
    enum source source;
    uint64_t reserved[POLICY_UNITS_MAX]; /* by the client's units */

    uint64_t costs[POLICY_UNITS_MAX]; /* as first settled, where that is known */
    struct str ticket;                /* after a renewal: to use from now on */
    int64_t lease_ms;                 /* and how long the shortest lease now lasts */
};
