#include "simulations/spending.h"

#include "base/mem.h"

void spending_clear(struct spending *spending)
{
    free(spending->charges);
    *spending = (struct spending){0};
}

void spending_add(struct spending *spending, int64_t at_ms, uint64_t amount)
{
    if (spending->count == spending->capacity) {
        spending->capacity = MAX(2 * spending->capacity, 2);
        spending->charges =
            mem_resize(spending->charges, spending->capacity, sizeof *spending->charges);
    }
    struct spent *charges = spending->charges;
    size_t i = spending->count++;
    for (; i && charges[i - 1].at_ms > at_ms; i--)
        charges[i] = (struct spent){charges[i - 1].at_ms, charges[i - 1].total + amount};
    charges[i] = (struct spent){at_ms, (i ? charges[i - 1].total : 0) + amount};
}

static uint64_t total_before(const struct spending *spending, int64_t at_ms)
{
    size_t low = 0;
    for (size_t high = spending->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (spending->charges[middle].at_ms < at_ms)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? spending->charges[low - 1].total : 0;
}

static double total_within(const struct spending *spending, struct span a, struct span b)
{
    int64_t from_ms = MAX(a.from_ms, b.from_ms);
    int64_t until_ms = MIN(a.until_ms, b.until_ms);
    if (from_ms >= until_ms)
        return 0;
    return (double)(total_before(spending, until_ms) - total_before(spending, from_ms));
}

double spending_held(const struct spending *spending, const struct timing *timing, struct span span,
                     int64_t now_ms)
{
    /* The first aligned stretch that has not begun to fade, and then those that have. */
    int64_t start_ms = (now_ms - timing->hold_ms) / timing->align_ms * timing->align_ms;
    double held =
        total_within(spending, span, (struct span){start_ms + timing->align_ms, INT64_MAX});
    for (; start_ms + timing_lifetime_ms(timing) > now_ms; start_ms -= timing->align_ms)
        held += total_within(spending, span, (struct span){start_ms, start_ms + timing->align_ms}) *
                (double)(start_ms + timing_lifetime_ms(timing) - now_ms) / (double)timing->fade_ms;
    return held;
}
