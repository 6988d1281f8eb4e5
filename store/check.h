/* The one request and the one decision that every protocol adapts to. */
#pragma once

#include "store/policy.h"

enum {
    CHECK_KEYS_MAX = POLICY_LIMITS_MAX,
    CHECK_LABEL_MAX = 256, /* bytes in `caller` and in `request_id` */
    DECISION_ID_SIZE = 16,
};

/* What a caller asked of a client, not yet validated. An empty string means "not given". */
struct check_request {
    struct str plan;
    struct str caller;
    struct str request_id;
    bool peek;           /* decide, but spend nothing */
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
    } charges[POLICY_LIMITS_MAX];
    char spellings[POLICY_LIMITS_MAX][48]; /* room for the keys that are addresses */
};

/* Validates the request. `terms` borrows from the client, the request and itself. The error names
 * the field. Text that passes is valid UTF-8 without NUL, within its cap. */
bool check_resolve(const struct client *client, const struct check_request *request,
                   struct check_terms *terms, struct error *error);

enum source { SOURCE_SHARED, SOURCE_FALLBACK, SOURCE_LOCAL, SOURCE_NONE, SOURCE_COUNT };

enum reason {
    REASON_NONE,
    REASON_OVER_LIMIT,
    REASON_COST_EXCEEDS_LIMIT,
    REASON_STORE_UNAVAILABLE,
    REASON_COUNT,
};

/* As the API spells them. REASON_NONE is empty. */
struct str source_name(enum source source);
struct str reason_name(enum reason reason);

/* One limit as the deciding count sees it, after the check. */
struct standing {
    const struct limit *limit;
    uint64_t size; /* under local counting or fallback, this node's share */
    uint64_t remaining;
    int64_t reset_ms; /* until nothing is held any more */
};

/* Valid, with all that it points to, only during the call that delivers it. */
struct decision {
    /* A version 4 UUID. The ids of one process share their first ten bytes, and the last six
     * count up, big-endian. A peek has none, and is not audited. */
    uint8_t id[DECISION_ID_SIZE];
    int64_t at_ms;      /* on the node's clock */
    int64_t arrived_us; /* likewise */
    const struct client *client;
    struct str key, caller, request_id;
    const uint64_t *costs; /* by the client's units; spent if `reason` is REASON_NONE */
    bool peek;
    bool allowed; /* with a reason too, when a shadow client would have been refused */
    enum source source;
    enum reason reason;
    int64_t retry_after_ms; /* 0 when allowed, and when waiting cannot help */
    size_t standing_count;  /* 0 when the source is SOURCE_NONE */
    size_t tightest;        /* index into `standings` */
    struct standing standings[POLICY_LIMITS_MAX];
};
