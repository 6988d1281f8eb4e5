/* The limit arithmetic. lua/counter.lua is its twin, and a differential test ties the two.
 *
 * A counter is a list of slices, oldest first. A charge joins the newest slice if it falls in the
 * same aligned stretch of `width_ms`, and a slice is stamped with its latest charge. A slice counts
 * in full until
 *
 *     release = stamp - (stamp + phase) % align + hold
 *
 * and then fades evenly to nothing over `fade`. A slice does not record the rule that it was
 * charged under, so spending carries over a change of window or algorithm.
 *
 * A bucket is one slice that drains: since its stamp, floor(elapsed * drain / period) has gone. The
 * stamp moves only by whole periods until the bucket is empty, so no fraction is ever lost.
 *
 * The one rounding rule: that, and a fading slice's ceil(amount * left / fade), are computed in
 * IEEE doubles in the order written. The product fits neither a double nor 64 bits, but doubles are
 * what Lua has, and both languages round them alike. The result is exact while the product is below
 * 2^53, off by at most one beyond, and never rises as time passes. */
#pragma once

#include "base/bytes.h"
#include "store/rule.h"

enum {
    COUNTER_SLICES_MAX = 64, /* a full counter adds to its newest slice, which errs on holding */
    COUNTER_FIELD_SIZE = 6,  /* bytes in each stored time and amount */
};

#define COUNTER_FIELD_MAX ((UINT64_C(1) << 8 * COUNTER_FIELD_SIZE) - 1)

/* The most in one slice, so that the sum of a full counter fits its field. Only overruns and debts
 * can come near it. */
#define COUNTER_AMOUNT_MAX (4 * RULE_LIMIT_MAX)

/* A rule in the terms above. */
struct timing {
    int64_t width_ms, align_ms, phase_ms, hold_ms, fade_ms;
    /* Of a bucket. `drain` depends on the check's plan; while it is 0, charges are simply held for
     * as long as any plan could take to drain them. */
    int64_t period_ms, drain;
};

/* A calendar's timing is right only until `*until_ms`, when the period around `now_ms` ends. */
struct timing timing_of(const struct rule *rule, int64_t now_ms, int64_t *until_ms);
/* The longest that a charge can count under the rule, in any period. */
int64_t rule_lifetime_ms(const struct rule *rule);
/* The most that a counter may hold under a limit of this size. */
uint64_t rule_capacity(const struct rule *rule, uint64_t size);
void timing_encode(const struct timing *timing, struct buf *out);
bool timing_decode(struct timing *timing, struct bytes_reader *reader);

/* The longest that a charge can count. */
static inline int64_t timing_lifetime_ms(const struct timing *timing)
{
    return timing->hold_ms + timing->fade_ms;
}

struct slice {
    int64_t stamp_ms;
    uint64_t amount;
};

/* A zeroed counter is empty and ready. Most hold two slices at most, and allocate nothing. */
struct counter {
    uint32_t count;
    uint32_t capacity; /* of `many`; 0 while the slices are in `few` */
    union {
        struct slice few[2];
        struct slice *many;
    };
};

/* Releases its memory and leaves it empty and usable. */
void counter_clear(struct counter *counter);
/* How much counts at `now_ms`. */
uint64_t counter_held(const struct counter *counter, const struct timing *timing, int64_t now_ms);
void counter_charge(struct counter *counter, const struct timing *timing, int64_t now_ms,
                    uint64_t amount);
/* Has a bucket drain by `timing` until now, so that a faster `drain` applies only from now on. */
void counter_quicken(struct counter *counter, const struct timing *timing, int64_t now_ms,
                     uint64_t drain);
/* Takes back up to `amount` of what was charged at `stamp_ms`, and nothing of a later slice. A
 * bucket has only one, so there the caller must cut `amount` first (engine/refunds.h). */
void counter_refund(struct counter *counter, const struct timing *timing, int64_t now_ms,
                    int64_t stamp_ms, uint64_t amount);
/* A wait after which at most `target` counts. It is the shortest, except for slices that were
 * charged under another rule. */
int64_t counter_wait_ms(const struct counter *counter, const struct timing *timing, int64_t now_ms,
                        uint64_t target);
/* The wait until nothing counts. */
int64_t counter_reset_ms(const struct counter *counter, const struct timing *timing,
                         int64_t now_ms);

/* The stored form, in Redis and in the ledger. Every field is COUNTER_FIELD_SIZE bytes,
 * little-endian:
 *
 *     expiry | sum of the older amounts | newest stamp | newest amount | (stamp | amount)...
 *
 * with the older slices last, oldest first, so that the script reads few of them. The expiry is
 * the script's note of the key's own; C neither reads nor sets it. An empty counter is no bytes.
 * This appends it as a run (base/bytes.h). */
void counter_encode(const struct counter *counter, struct buf *out);
bool counter_is_encoding(struct str bytes);
/* Replaces the counter's slices. `bytes` must have passed counter_is_encoding(). */
void counter_decode(struct counter *counter, struct str bytes);
