#include "store/engine/refunds.h"

#include <math.h>

enum {
    ENTRY_SIZE = 2 * COUNTER_FIELD_SIZE,
    /* Past this many, gains move to the end of their stretch and losses to its start, which errs on
     * refunding less. So there are only about COUNTER_SLICES_MAX more. */
    EXACT_ENTRIES_MAX = 32,
};

#define AMOUNT_MODULUS (COUNTER_FIELD_MAX + 1)

static void note(struct buf *log, int64_t at_ms, uint64_t amount)
{
    for (size_t at = 0; at < log->len; at += ENTRY_SIZE) {
        char *sum = log->data + at + COUNTER_FIELD_SIZE;
        if (bytes_get(log->data + at, COUNTER_FIELD_SIZE) == (uint64_t)at_ms) {
            bytes_put(sum, COUNTER_FIELD_SIZE, bytes_get(sum, COUNTER_FIELD_SIZE) + amount);
            return;
        }
    }
    bytes_add(log, COUNTER_FIELD_SIZE, (uint64_t)at_ms);
    bytes_add(log, COUNTER_FIELD_SIZE, amount);
}

uint64_t refunds_cut(struct str log, const struct timing *timing, int64_t now_ms,
                     struct slice level, uint64_t wanted, struct buf *out)
{
    uint64_t moved = 0;
    for (; log.len >= ENTRY_SIZE; log = str_skip(log, ENTRY_SIZE)) {
        int64_t at_ms = (int64_t)bytes_get(log.data, COUNTER_FIELD_SIZE);
        if (at_ms > level.stamp_ms)
            moved += bytes_get(log.data + COUNTER_FIELD_SIZE, COUNTER_FIELD_SIZE);
        if (now_ms - at_ms < timing->hold_ms)
            buf_add(out, (struct str){log.data, ENTRY_SIZE});
    }
    int64_t elapsed_ms = MAX(now_ms - level.stamp_ms, 0);
    double drained = ceil((double)elapsed_ms * (double)timing->drain / (double)timing->period_ms);
    /* The level was itself rounded up. */
    double left = (double)level.amount - 1 - drained - (double)(moved % AMOUNT_MODULUS);
    if (elapsed_ms >= timing->hold_ms || left <= 0)
        return 0;

    uint64_t refund = MIN(wanted, (uint64_t)left);
    int64_t width_ms = out->len < (size_t)EXACT_ENTRIES_MAX * ENTRY_SIZE ? 1 : timing->width_ms;
    note(out, now_ms - now_ms % width_ms + width_ms, refund);
    note(out, level.stamp_ms - level.stamp_ms % width_ms, AMOUNT_MODULUS - refund);
    return refund;
}
