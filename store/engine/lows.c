#include "store/engine/lows.h"

#include <math.h>

enum {
    LOW_SIZE = 2 * COUNTER_FIELD_SIZE,
    /* Past this many, a low merges with the last if that is recent, which errs on refunding less.
     * So there are at most COUNTER_SLICES_MAX more. */
    EXACT_LOWS_MAX = 32,
};

/* What has certainly not drained of a level. */
static uint64_t left_of(struct slice low, const struct timing *timing, int64_t now_ms)
{
    int64_t elapsed_ms = MAX(now_ms - low.stamp_ms, 0);
    double gone = ceil((double)elapsed_ms * (double)timing->drain / (double)timing->period_ms);
    return elapsed_ms >= timing->hold_ms || gone >= (double)low.amount
               ? 0
               : low.amount - (uint64_t)gone;
}

static void add_low(struct buf *out, struct slice low)
{
    bytes_add(out, COUNTER_FIELD_SIZE, (uint64_t)low.stamp_ms);
    bytes_add(out, COUNTER_FIELD_SIZE, low.amount);
}

uint64_t lows_refund(struct str lows, const struct timing *timing, struct slice charged,
                     struct slice now, uint64_t wanted, struct buf *out)
{
    uint64_t refund = MIN(MIN(wanted, now.amount), left_of(charged, timing, now.stamp_ms));
    struct slice last = {0};
    while (lows.len >= LOW_SIZE) {
        last.stamp_ms = (int64_t)bytes_take(&lows, COUNTER_FIELD_SIZE);
        last.amount = bytes_take(&lows, COUNTER_FIELD_SIZE);
        if (last.stamp_ms >= charged.stamp_ms)
            refund = MIN(refund, left_of(last, timing, now.stamp_ms));
        if (now.stamp_ms - last.stamp_ms < timing->hold_ms)
            add_low(out, last);
    }
    if (!refund)
        return 0;

    now.amount -= refund;
    if (out->len >= (size_t)EXACT_LOWS_MAX * LOW_SIZE &&
        last.stamp_ms >= now.stamp_ms - now.stamp_ms % timing->width_ms) {
        out->len -= LOW_SIZE;
        now.amount = MIN(now.amount, left_of(last, timing, now.stamp_ms));
    }
    add_low(out, now);
    return refund;
}
