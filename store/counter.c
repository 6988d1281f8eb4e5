#include "store/counter.h"

#include <assert.h>
#include <math.h>

#include "base/mem.h"

enum { SLICE_SIZE = 2 * COUNTER_FIELD_SIZE, SUMMARY_SIZE = 2 * COUNTER_FIELD_SIZE };

int64_t rule_lifetime_ms(const struct rule *rule)
{
    int64_t window = rule->window_ms;
    if (rule->calendar != CALENDAR_NONE)
        return window + window / 8 + rule->margin_ms; /* a long month, or clocks going back */
    if (rule->algorithm != ALGORITHM_BUCKET)
        return window + rule->margin_ms + (rule->algorithm == ALGORITHM_SLIDING ? window : 0);
    /* A bucket's stamp can be a window old, and then it must drain. */
    uint64_t windows = rule->burst_per ? (rule->burst + rule->burst_per - 1) / rule->burst_per : 1;
    return window * (1 + (int64_t)MAX(windows, 1));
}

uint64_t rule_capacity(const struct rule *rule, uint64_t size)
{
    if (!size || !rule->burst || !rule->burst_per)
        return size;
    double capacity = (double)size * (double)rule->burst / (double)rule->burst_per;
    return (uint64_t)fmin(fmax(round(capacity), 1), (double)RULE_LIMIT_MAX);
}

struct timing timing_of(const struct rule *rule, int64_t now_ms, int64_t *until_ms)
{
    int64_t window = rule->window_ms;
    int64_t phase = 0;
    *until_ms = INT64_MAX;
    if (rule->calendar != CALENDAR_NONE) {
        struct calendar_period period = calendar_period(rule->timezone, rule->calendar, now_ms);
        window = period.end_ms - period.start_ms;
        phase = window - period.start_ms % window;
        *until_ms = period.end_ms;
    }
    if (rule->algorithm == ALGORITHM_SLIDING || rule->algorithm == ALGORITHM_FIXED) {
        int64_t fade = rule->algorithm == ALGORITHM_SLIDING ? window : 0;
        return (struct timing){window, window, phase, window + rule->margin_ms, fade, 0, 0};
    }
    /* Any span of `hold` touches at most COUNTER_SLICES_MAX stretches of this width. */
    int64_t hold = rule_lifetime_ms(rule);
    int64_t width = (hold + COUNTER_SLICES_MAX - 2) / (COUNTER_SLICES_MAX - 1);
    return (struct timing){width, 1, 0, hold, 0, rule->algorithm == ALGORITHM_BUCKET ? window : 0,
                           0};
}

#define TIMING_FIELDS(t)                                                                           \
    &(t)->width_ms, &(t)->align_ms, &(t)->phase_ms, &(t)->hold_ms, &(t)->fade_ms, &(t)->period_ms, \
        &(t)->drain

void timing_encode(const struct timing *timing, struct buf *out)
{
    const int64_t *fields[] = {TIMING_FIELDS(timing)};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        bytes_add(out, COUNTER_FIELD_SIZE, (uint64_t)*fields[i]);
}

bool timing_decode(struct timing *timing, struct bytes_reader *reader)
{
    int64_t *fields[] = {TIMING_FIELDS(timing)};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        *fields[i] = (int64_t)bytes_read(reader, COUNTER_FIELD_SIZE);
    return timing->width_ms && timing->align_ms && !timing->drain && !reader->failed;
}

#define SLICES(counter) ((counter)->capacity ? (counter)->many : (counter)->few)

void counter_clear(struct counter *counter)
{
    if (counter->capacity)
        free(counter->many);
    *counter = (struct counter){0};
}

static void reserve(struct counter *counter, uint32_t count)
{
    uint32_t capacity = MAX(counter->capacity, COUNT_OF(counter->few));
    if (count <= capacity)
        return;
    while (capacity < count)
        capacity *= 2;
    struct slice *grown = mem_resize(NULL, capacity, sizeof *grown);
    memcpy(grown, SLICES(counter), counter->count * sizeof *grown);
    if (counter->capacity)
        free(counter->many);
    counter->many = grown;
    counter->capacity = capacity;
}

static int64_t gone_at(const struct slice *slice, const struct timing *timing)
{
    return slice->stamp_ms - (slice->stamp_ms + timing->phase_ms) % timing->align_ms +
           timing_lifetime_ms(timing);
}

static int64_t stretch_start(const struct timing *timing, int64_t at_ms)
{
    return at_ms - (at_ms + timing->phase_ms) % timing->width_ms;
}

static double drained(const struct timing *timing, int64_t elapsed_ms)
{
    return floor((double)MAX(elapsed_ms, 0) * (double)timing->drain / (double)timing->period_ms);
}

/* A counter as a bucket: one slice, less than a period old, or else empty and stamped now. */
static struct slice pour(const struct counter *counter, const struct timing *timing, int64_t now_ms)
{
    struct slice bucket = {0};
    for (size_t i = 0; i < counter->count; i++)
        bucket =
            (struct slice){SLICES(counter)[i].stamp_ms, bucket.amount + SLICES(counter)[i].amount};
    int64_t elapsed_ms = MAX(now_ms - bucket.stamp_ms, 0);
    int64_t periods = elapsed_ms / timing->period_ms;
    if (elapsed_ms >= timing->hold_ms ||
        (double)periods * (double)timing->drain + drained(timing, elapsed_ms % timing->period_ms) >=
            (double)bucket.amount)
        return (struct slice){now_ms, 0};
    return (struct slice){bucket.stamp_ms + periods * timing->period_ms,
                          bucket.amount - (uint64_t)(periods * timing->drain)};
}

static int64_t bucket_wait_ms(const struct counter *counter, const struct timing *timing,
                              int64_t now_ms, uint64_t target)
{
    struct slice bucket = pour(counter, timing, now_ms);
    if (bucket.amount <= target)
        return 0;
    uint64_t excess = bucket.amount - target;
    uint64_t periods = excess / (uint64_t)timing->drain;
    double rest = (double)(excess % (uint64_t)timing->drain);
    int64_t rest_ms = (int64_t)(rest * (double)timing->period_ms / (double)timing->drain);
    while (drained(timing, rest_ms) < rest)
        rest_ms++; /* the estimate was rounded down */
    double drain_ms = (double)periods * (double)timing->period_ms + (double)rest_ms;
    int64_t at_ms = bucket.stamp_ms + (int64_t)fmin(drain_ms, (double)timing->hold_ms);
    return MAX(at_ms - now_ms, 0);
}

/* What counts of a slice that will be gone in `left_ms`. */
static uint64_t weigh(uint64_t amount, const struct timing *timing, int64_t left_ms)
{
    if (left_ms <= 0)
        return 0;
    if (left_ms >= timing->fade_ms)
        return amount;
    return (uint64_t)ceil((double)amount * (double)left_ms / (double)timing->fade_ms);
}

uint64_t counter_held(const struct counter *counter, const struct timing *timing, int64_t now_ms)
{
    if (timing->drain) {
        struct slice bucket = pour(counter, timing, now_ms);
        return bucket.amount - (uint64_t)drained(timing, now_ms - bucket.stamp_ms);
    }
    const struct slice *slices = SLICES(counter);
    uint64_t held = 0;
    size_t i = 0;
    for (; i < counter->count; i++) {
        int64_t left_ms = gone_at(&slices[i], timing) - now_ms;
        if (left_ms > timing->fade_ms)
            break; /* this one has not begun to fade, so nor has any newer */
        held += weigh(slices[i].amount, timing, left_ms);
    }
    for (; i < counter->count; i++)
        held += slices[i].amount;
    return held;
}

static void drop_gone(struct counter *counter, const struct timing *timing, int64_t now_ms)
{
    struct slice *slices = SLICES(counter);
    uint32_t gone = 0;
    while (gone < counter->count && gone_at(&slices[gone], timing) <= now_ms)
        gone++;
    counter->count -= gone;
    if (gone)
        memmove(slices, slices + gone, counter->count * sizeof *slices);
}

void counter_charge(struct counter *counter, const struct timing *timing, int64_t now_ms,
                    uint64_t amount)
{
    if (!amount)
        return;
    if (timing->drain) {
        struct slice bucket = pour(counter, timing, now_ms);
        bucket.amount = MIN(bucket.amount + amount, COUNTER_AMOUNT_MAX);
        SLICES(counter)[0] = bucket;
        counter->count = 1;
        return;
    }
    drop_gone(counter, timing, now_ms);
    if (counter->count) {
        /* A stamp ahead of `now_ms` means that the clock stepped back. It stays ahead. */
        struct slice *newest = &SLICES(counter)[counter->count - 1];
        if (newest->stamp_ms >= stretch_start(timing, now_ms) ||
            counter->count == COUNTER_SLICES_MAX) {
            newest->stamp_ms = MAX(newest->stamp_ms, now_ms);
            newest->amount = MIN(newest->amount + amount, COUNTER_AMOUNT_MAX);
            return;
        }
    }
    reserve(counter, counter->count + 1);
    SLICES(counter)[counter->count++] = (struct slice){now_ms, amount};
}

void counter_quicken(struct counter *counter, const struct timing *timing, int64_t now_ms,
                     uint64_t drain)
{
    struct slice bucket = pour(counter, timing, now_ms);
    int64_t elapsed_ms = MAX(now_ms - bucket.stamp_ms, 0);
    double gone = drained(timing, elapsed_ms);
    /* What has drained of the next unit is kept, as the time that it takes at the new rate. */
    double part = (double)elapsed_ms * (double)timing->drain - gone * (double)timing->period_ms;
    int64_t stamp_ms = now_ms - (int64_t)(part / (double)drain);
    SLICES(counter)[0] = (struct slice){stamp_ms, bucket.amount - (uint64_t)gone};
    counter->count = bucket.amount > 0;
}

void counter_refund(struct counter *counter, const struct timing *timing, int64_t now_ms,
                    int64_t stamp_ms, uint64_t amount)
{
    struct slice *slices = SLICES(counter);
    size_t i = 0;
    if (timing->drain) {
        struct slice bucket = pour(counter, timing, now_ms);
        if (!bucket.amount)
            return;
        slices[0] = bucket;
        counter->count = 1;
    } else {
        int64_t start_ms = stretch_start(timing, stamp_ms);
        while (i < counter->count && stretch_start(timing, slices[i].stamp_ms) != start_ms)
            i++;
        if (i == counter->count)
            return;
    }
    slices[i].amount -= MIN(amount, slices[i].amount);
    if (!slices[i].amount)
        memmove(slices + i, slices + i + 1, (--counter->count - i) * sizeof *slices);
}

int64_t counter_wait_ms(const struct counter *counter, const struct timing *timing, int64_t now_ms,
                        uint64_t target)
{
    if (timing->drain)
        return bucket_wait_ms(counter, timing, now_ms, target);

    /* Keep the newest slices that fit whole. The next must fade to the room that they leave. */
    const struct slice *slices = SLICES(counter);
    size_t count = counter->count;
    uint64_t room = target;
    for (; count && slices[count - 1].amount <= room; count--)
        room -= slices[count - 1].amount;
    if (!count)
        return 0;

    const struct slice *fading = &slices[count - 1];
    int64_t left_ms = (int64_t)((double)room * (double)timing->fade_ms / (double)fading->amount);
    while (weigh(fading->amount, timing, left_ms) > room)
        left_ms--; /* the estimate was rounded up */
    int64_t at_ms = gone_at(fading, timing) - left_ms;
    if (count > 1)
        at_ms = MAX(at_ms, gone_at(fading - 1, timing));
    return MAX(at_ms - now_ms, 0);
}

int64_t counter_reset_ms(const struct counter *counter, const struct timing *timing, int64_t now_ms)
{
    if (!counter->count)
        return 0;
    if (timing->drain)
        return bucket_wait_ms(counter, timing, now_ms, 0);
    int64_t wait_ms = gone_at(&SLICES(counter)[counter->count - 1], timing) - now_ms;
    return MAX(wait_ms, 0);
}

static void encode_slice(const struct slice *slice, struct buf *out)
{
    bytes_add(out, COUNTER_FIELD_SIZE, (uint64_t)slice->stamp_ms);
    bytes_add(out, COUNTER_FIELD_SIZE, slice->amount);
}

void counter_encode(const struct counter *counter, struct buf *out)
{
    bytes_add(out, 2, counter->count ? SUMMARY_SIZE + counter->count * SLICE_SIZE : 0);
    if (!counter->count)
        return;
    const struct slice *slices = SLICES(counter);
    size_t older = counter->count - 1;
    uint64_t sum = 0;
    for (size_t i = 0; i < older; i++)
        sum += slices[i].amount;
    bytes_add(out, COUNTER_FIELD_SIZE, 0);
    bytes_add(out, COUNTER_FIELD_SIZE, sum);
    encode_slice(&slices[older], out);
    for (size_t i = 0; i < older; i++)
        encode_slice(&slices[i], out);
}

bool counter_is_encoding(struct str bytes)
{
    return !bytes.len || (bytes.len > SUMMARY_SIZE && bytes.len % SLICE_SIZE == 0 &&
                          bytes.len <= SUMMARY_SIZE + COUNTER_SLICES_MAX * SLICE_SIZE);
}

static struct slice decode_slice(struct str *rest)
{
    int64_t stamp_ms = (int64_t)bytes_take(rest, COUNTER_FIELD_SIZE);
    return (struct slice){stamp_ms, bytes_take(rest, COUNTER_FIELD_SIZE)};
}

void counter_decode(struct counter *counter, struct str bytes)
{
    assert(counter_is_encoding(bytes));
    counter->count = 0;
    if (!bytes.len)
        return;
    struct str rest = str_skip(bytes, SUMMARY_SIZE);
    uint32_t count = (uint32_t)(rest.len / SLICE_SIZE);
    reserve(counter, count);
    struct slice *slices = SLICES(counter);
    slices[count - 1] = decode_slice(&rest);
    for (size_t i = 0; i + 1 < count; i++)
        slices[i] = decode_slice(&rest);
    counter->count = count;
}
