/* How much of a charge a bucket can give back. lua/refunds.lua is its twin.
 *
 * What has drained of a charge is gone, and refunding it would come out of later charges. Think of
 * the bucket as a queue that drains from the front. A charge ends at the level that it left, which
 * its ticket says, and moves up by what drains and by each later refund of a charge ahead of it.
 *
 * So a bucket logs each refund twice: as a gain just after it was made, and as a loss at the time
 * of its charge. The entries later than a charge then add up to how far refunds have moved it. An
 * entry is at_ms[6] amount[6], in no order; amounts add modulo 2^48, so a loss needs no sign. */
#pragma once

#include "store/counter.h"

/* Cuts `wanted` to what can go back of the charge that left the bucket at `level`. Appends to `out`
 * the log as it is after that refund. */
uint64_t refunds_cut(struct str log, const struct timing *timing, int64_t now_ms,
                     struct slice level, uint64_t wanted, struct buf *out);
