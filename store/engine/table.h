/* The local table: what this node knows of each counter.
 *
 * Its buckets are sized once from the memory cap, so it never pauses to grow, and it is swept a few
 * buckets at a time. At the cap, each new tally evicts the least spent of a small sample. If even
 * that one is exhausted, it goes to the overflow, which keeps it refused. */
#pragma once

#include "base/list.h"
#include "base/map.h"
#include "store/counter.h"
#include "store/engine/overflow.h"
#include "store/policy.h"

/* One moment on both clocks. Local spending is timed by the node's, which never steps. */
struct moment {
    int64_t node_ms, redis_ms;
};

/* What the tallies of one limit share. It outlives the policy for as long as they do. */
struct meter {
    struct str id;    /* "CLIENT:LIMIT" */
    struct rule rule; /* zero if the rest is from the ledger */
    struct timing timing;
    int64_t until_ms; /* on Redis's clock, when a calendar's timing must be renewed */
    int64_t lifetime_ms;
    uint64_t catalog_serial; /* of the policy that these are from */
    bool fail_closed;
    uint32_t retimings; /* how often a new policy has changed the timing */
    uint64_t salt;
    size_t tag; /* its client's */
    size_t tally_count;
    /* Its number among the timings of one call to Redis. */
    uint64_t call_serial, call_drain;
    uint16_t call_index;
    char id_bytes[];
};

/* The part of a tally that only counting in Redis needs. */
struct mirror {
    struct counter seen; /* the last shared state, on Redis's clock */
    int64_t seen_at_ms;  /* on the node's clock */
    uint64_t epoch;      /* in which it was seen */
    /* Its number among the keys of one call to Redis. */
    uint64_t call_serial;
    uint16_t call_index;
    uint8_t lane;
    bool reconciling;    /* a call in flight carries it */
    bool owes_more;      /* than that call says */
    uint32_t retimings;  /* the meter's, when Redis last wrote the counter's expiry */
    uint32_t pins;       /* checks and calls that point to the tally */
    struct counter owed; /* local spending that Redis has not acknowledged */
    uint64_t debt_id;    /* names the receipt for `owed` */
    uint64_t drain;      /* of a bucket, at its last check */
    struct list link;    /* in one of reconcile.c's lists */
    struct tally *tally;
};

enum { TALLY_EXHAUSTED = 255 };

struct tally {
    struct tally *next;
    struct meter *meter;
    struct mirror *mirror; /* NULL under local counting */
    struct counter own;    /* all local spending, charged to Redis or not */
    /* Of a bucket: this node's share of the rate, when `own` was last used. It is narrow so that a
     * tally with a key of 12 bytes takes 96 from malloc, not 112. */
    uint64_t own_drain : 8 * COUNTER_FIELD_SIZE;
    uint16_t bytes; /* as last counted against the cap */
    uint16_t key_len;
    uint8_t fullness; /* at its last decision, from 0 to TALLY_EXHAUSTED */
    bool unsaved : 1; /* differs from the ledger */
    bool urgent : 1;  /* and is listed to be saved in this turn */
    bool barred : 1;  /* the overflow may know more */
    char key[];
};

struct tallies {
    struct tally **items;
    size_t count, capacity;
};

void tallies_push(struct tallies *tallies, struct tally *tally);

struct table {
    struct tally **buckets;
    size_t bucket_count;
    size_t hand; /* the next bucket that eviction samples */
    struct hash_key secret;
    struct map meters;
    struct overflow overflow;
    size_t count, bytes, bytes_max;
    size_t debtors; /* tallies that owe */
    uint64_t evictions;
};

void table_init(struct table *table, size_t bytes_max, struct hash_key secret);
void table_free(struct table *table);

/* Finds the meter, or makes one, whose timing is zero for the caller to set. */
struct meter *table_meter(struct table *table, struct str id);
void table_drop_idle_meters(struct table *table);

struct table_spot {
    struct meter *meter;
    struct str key;
    uint64_t hash;
};

/* Where a tally is, or would be. It starts to fetch that memory without waiting for it, so finding
 * several spots before any of their tallies overlaps the cache misses. */
struct table_spot table_spot(const struct table *table, struct meter *meter, struct str key);
/* Finds the tally, or makes an empty one. Nothing is evicted until table_trim(). */
struct tally *table_tally(struct table *table, struct table_spot spot, int64_t now_ms);
/* Gives the tally a mirror, in no list, if it has none. */
struct mirror *table_mirror(struct table *table, struct tally *tally);
/* Call after changing a tally's counters. */
void table_recount(struct table *table, struct tally *tally);
/* Forgets all that was spent on it. */
void table_clear(struct table *table, struct tally *tally);
/* How much longer the overflow bars it; 0 if it does not. */
int64_t table_barred_ms(const struct table *table, const struct tally *tally, int64_t now_ms);

/* Evicts down to the cap. Like sweeping, it spares tallies that are pinned or urgent. */
void table_trim(struct table *table, struct moment now);
/* In the buckets from `first` up to `end`, frees the tallies on which nothing counts any more, and
 * shows the others to `visit`. */
void table_sweep(struct table *table, size_t first, size_t end, struct moment now,
                 void (*visit)(void *context, struct tally *tally), void *context);

/* The wait until nothing counts on it. */
int64_t tally_life_ms(const struct tally *tally, struct moment now);

/* Call before using a bucket's `own` under this share of the rate. */
void tally_set_drain(struct tally *tally, uint64_t drain, int64_t now_ms);
/* An index into script_tags. */
size_t tag_of_client(struct str name);

static inline struct timing meter_timing(const struct meter *meter, uint64_t drain)
{
    struct timing timing = meter->timing;
    timing.drain = timing.period_ms ? (int64_t)drain : 0;
    return timing;
}

static inline struct str tally_key(const struct tally *tally)
{
    return (struct str){tally->key, tally->key_len};
}
