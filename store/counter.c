#include "store/counter.h"

#include <assert.h>
#include <math.h>

#include "base/mem.h"

enum { SLICE_SIZE = 2 * COUNTER_FIELD_SIZE, SUMMARY_SIZE = 2 * COUNTER_FIELD_SIZE };

struct timing timing_of(const struct rule *rule)
{
    int64_t window = rule->window_ms;
    int64_t hold = window + rule->margin_ms;
    if (rule->algorithm == ALGORITHM_SLIDING)
        return (struct timing){window, window, hold, window};
    /* Any span of `hold` touches at most COUNTER_SLICES_MAX stretches of this width. */
    int64_t stretches = COUNTER_SLICES_MAX - 1;
    return (struct timing){(hold + stretches - 1) / stretches, 1, hold, 0};
}

void timing_encode(const struct timing *timing, struct buf *out)
{
    const int64_t fields[] = {timing->width_ms, timing->align_ms, timing->hold_ms, timing->fade_ms};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        bytes_add(out, COUNTER_FIELD_SIZE, (uint64_t)fields[i]);
}

bool timing_decode(struct timing *timing, struct bytes_reader *reader)
{
    int64_t *fields[] = {&timing->width_ms, &timing->align_ms, &timing->hold_ms, &timing->fade_ms};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        *fields[i] = (int64_t)bytes_read(reader, COUNTER_FIELD_SIZE);
    return timing->width_ms && timing->align_ms && !reader->failed;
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
    return slice->stamp_ms - slice->stamp_ms % timing->align_ms + timing_lifetime_ms(timing);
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
    drop_gone(counter, timing, now_ms);
    if (counter->count) {
        /* A stamp ahead of `now_ms` means that the clock stepped back. It stays ahead. */
        struct slice *newest = &SLICES(counter)[counter->count - 1];
        if (newest->stamp_ms >= now_ms - now_ms % timing->width_ms ||
            counter->count == COUNTER_SLICES_MAX) {
            *newest = (struct slice){MAX(newest->stamp_ms, now_ms), newest->amount + amount};
            return;
        }
    }
    reserve(counter, counter->count + 1);
    SLICES(counter)[counter->count++] = (struct slice){now_ms, amount};
}

int64_t counter_wait_ms(const struct counter *counter, const struct timing *timing, int64_t now_ms,
                        uint64_t target)
{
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
