/* How much of a charge a bucket can give back. lua/lows.lua is its twin.
 *
 * What has drained of a charge is gone, and refunding it would come out of later charges. So a
 * refund may not exceed the lowest level that the bucket has had since. Only draining and refunds
 * lower the level, so it is enough to know it after the charge, which the ticket says, and after
 * each refund since. Those are the bucket's lows: at_ms[6] level[6] each, oldest first. */
#pragma once

#include "store/counter.h"

/* Cuts `wanted` to what can go back of the charge that left the bucket at `charged`, when the
 * bucket is at `now`. Appends to `out` the lows as they are after that refund. */
uint64_t lows_refund(struct str lows, const struct timing *timing, struct slice charged,
                     struct slice now, uint64_t wanted, struct buf *out);
