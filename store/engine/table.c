#include "store/engine/table.h"

#include <assert.h>

#include "base/mem.h"
#include "store/script.h"

enum {
    BYTES_PER_BUCKET = 256, /* of the cap: a full table has one or two tallies in each */
    OVERFLOW_SHARE = 8,     /* the overflow takes this fraction of the cap */
    SAMPLE_SIZE = 8,
    SAMPLE_BUCKETS_MAX = 1024,
    ALLOCATION_OVERHEAD = 16,
};

void tallies_push(struct tallies *tallies, struct tally *tally)
{
    if (tallies->count == tallies->capacity) {
        tallies->capacity = MAX(2 * tallies->capacity, 16);
        tallies->items = mem_resize(tallies->items, tallies->capacity, sizeof(struct tally *));
    }
    tallies->items[tallies->count++] = tally;
}

size_t tag_of_client(struct str name)
{
    return hash_stable(name) % SCRIPT_TAGS;
}

void table_init(struct table *table, size_t bytes_max, struct hash_key secret)
{
    *table = (struct table){.bucket_count = 1, .secret = secret, .bytes_max = bytes_max};
    while (2 * table->bucket_count * BYTES_PER_BUCKET <= bytes_max)
        table->bucket_count *= 2;
    table->buckets = mem_alloc(table->bucket_count * sizeof(struct tally *));
    overflow_init(&table->overflow, bytes_max / OVERFLOW_SHARE);
    table->bytes = table->bucket_count * sizeof(struct tally *) + bytes_max / OVERFLOW_SHARE;
}

/* Frees the tally that `*place` points to, and closes the chain. */
static void drop(struct table *table, struct tally **place)
{
    struct tally *tally = *place;
    *place = tally->next;
    table_clear(table, tally);
    if (tally->mirror)
        list_remove(&tally->mirror->link);
    free(tally->mirror);
    tally->meter->tally_count--;
    table->count--;
    table->bytes -= tally->bytes;
    free(tally);
}

void table_free(struct table *table)
{
    for (size_t i = 0; table->count; i++)
        while (table->buckets[i])
            drop(table, &table->buckets[i]);
    table_drop_idle_meters(table);
    map_free(&table->meters);
    overflow_free(&table->overflow);
    free(table->buckets);
}

struct meter *table_meter(struct table *table, struct str id)
{
    struct meter *meter = map_get(&table->meters, id);
    if (meter)
        return meter;
    meter = mem_alloc(sizeof *meter + id.len);
    meter->id = (struct str){memcpy(meter->id_bytes, id.data, id.len), id.len};
    meter->salt = hash_keyed(&table->secret, id);
    meter->tag = tag_of_client(str_split(&id, ':'));
    map_put(&table->meters, meter->id, meter);
    return meter;
}

void table_drop_idle_meters(struct table *table)
{
    struct map kept = {0};
    size_t cursor = 0;
    for (struct meter *meter; (meter = map_next(&table->meters, &cursor));) {
        if (meter->tally_count)
            map_put(&kept, meter->id, meter);
        else
            free(meter);
    }
    map_free(&table->meters);
    table->meters = kept;
}

static uint64_t hash_of(const struct table *table, const struct meter *meter, struct str key)
{
    return key.len ? meter->salt + hash_keyed(&table->secret, key) : meter->salt;
}

static struct tally **bucket_of(const struct table *table, uint64_t hash)
{
    return &table->buckets[hash & (table->bucket_count - 1)];
}

struct table_spot table_spot(const struct table *table, struct meter *meter, struct str key)
{
    struct table_spot spot = {meter, key, hash_of(table, meter, key)};
    __builtin_prefetch(bucket_of(table, spot.hash));
    return spot;
}

struct tally *table_tally(struct table *table, struct table_spot spot, int64_t now_ms)
{
    struct meter *meter = spot.meter;
    struct str key = spot.key;
    struct tally **bucket = bucket_of(table, spot.hash);
    for (struct tally *tally = *bucket; tally; tally = tally->next)
        if (tally->meter == meter && str_equal(tally_key(tally), key))
            return tally;

    assert(key.len <= POLICY_KEY_MAX);
    struct tally *tally = mem_alloc(MAX(offsetof(struct tally, key) + key.len, sizeof *tally));
    tally->next = *bucket;
    tally->meter = meter;
    tally->barred = overflow_wait_ms(&table->overflow, spot.hash, now_ms) > 0;
    tally->key_len = (uint16_t)key.len;
    if (key.len)
        memcpy(tally->key, key.data, key.len);
    *bucket = tally;
    meter->tally_count++;
    table->count++;
    table_recount(table, tally);
    return tally;
}

struct mirror *table_mirror(struct table *table, struct tally *tally)
{
    if (!tally->mirror) {
        tally->mirror = mem_alloc(sizeof *tally->mirror);
        tally->mirror->tally = tally;
        tally->mirror->retimings = tally->meter->retimings;
        list_init(&tally->mirror->link);
        table_recount(table, tally);
    }
    return tally->mirror;
}

static size_t heap_bytes(const struct counter *counter)
{
    return counter->capacity ? counter->capacity * sizeof(struct slice) + ALLOCATION_OVERHEAD : 0;
}

void table_recount(struct table *table, struct tally *tally)
{
    const struct mirror *mirror = tally->mirror;
    size_t bytes = sizeof *tally + tally->key_len + ALLOCATION_OVERHEAD + heap_bytes(&tally->own);
    if (mirror)
        bytes += sizeof *mirror + ALLOCATION_OVERHEAD + heap_bytes(&mirror->seen) +
                 heap_bytes(&mirror->owed);
    table->bytes = table->bytes - tally->bytes + bytes;
    tally->bytes = (uint16_t)bytes;
}

void table_clear(struct table *table, struct tally *tally)
{
    struct mirror *mirror = tally->mirror;
    if (mirror) {
        table->debtors -= mirror->owed.count > 0;
        counter_clear(&mirror->seen);
        counter_clear(&mirror->owed);
    }
    counter_clear(&tally->own);
    tally->fullness = 0;
    tally->barred = false;
    table_recount(table, tally);
}

int64_t table_barred_ms(const struct table *table, const struct tally *tally, int64_t now_ms)
{
    if (!tally->barred)
        return 0;
    uint64_t hash = hash_of(table, tally->meter, tally_key(tally));
    return overflow_wait_ms(&table->overflow, hash, now_ms);
}

static bool is_in_use(const struct tally *tally)
{
    return tally->urgent || (tally->mirror && tally->mirror->pins);
}

/* A refund lessens what it owns but not what it owes, so either may last longer. */
int64_t tally_life_ms(const struct tally *tally, struct moment now)
{
    const struct timing *timing = &tally->meter->timing;
    int64_t own_ms = counter_reset_ms(&tally->own, timing, now.node_ms);
    if (!tally->mirror)
        return own_ms;
    int64_t owed_ms = counter_reset_ms(&tally->mirror->owed, timing, now.node_ms);
    int64_t seen_ms = counter_reset_ms(&tally->mirror->seen, timing, now.redis_ms);
    return MAX(own_ms, MAX(owed_ms, seen_ms));
}

/* A bucket drains at one rate since its stamp, so a larger share would free what is still spent. */
void tally_set_drain(struct tally *tally, uint64_t drain, int64_t now_ms)
{
    if (tally->own_drain && drain > tally->own_drain) {
        struct timing before = meter_timing(tally->meter, tally->own_drain);
        counter_quicken(&tally->own, &before, now_ms, drain);
    }
    tally->own_drain = drain & COUNTER_FIELD_MAX;
}

/* How much would be lost with it. A debt, or what a fail-closed client may need restored, cannot be
 * learned again from Redis; an exhausted key would use up a mark in the overflow. */
static unsigned worth(const struct tally *tally, struct moment now)
{
    if (!tally_life_ms(tally, now))
        return 0;
    bool irreplaceable = tally->meter->fail_closed || (tally->mirror && tally->mirror->owed.count);
    bool precious = irreplaceable || tally->fullness == TALLY_EXHAUSTED;
    return 1U + tally->fullness + (precious ? TALLY_EXHAUSTED : 0);
}

static struct tally **choose_victim(struct table *table, struct moment now)
{
    struct tally **victim = NULL;
    unsigned least = UINT32_MAX;
    for (size_t sampled = 0, i = 0; sampled < SAMPLE_SIZE && least && i < SAMPLE_BUCKETS_MAX; i++) {
        struct tally **place = bucket_of(table, table->hand++);
        for (; *place; place = &(*place)->next) {
            if (is_in_use(*place))
                continue;
            unsigned value = worth(*place, now);
            if (value <= least) { /* of equals, the later in a chain is the older */
                least = value;
                victim = place;
            }
            sampled++;
        }
    }
    return victim;
}

void table_trim(struct table *table, struct moment now)
{
    while (table->bytes > table->bytes_max) {
        struct tally **place = choose_victim(table, now);
        if (!place)
            return; /* all are in use, which the cap on waiting checks bounds */
        const struct tally *victim = *place;
        int64_t life_ms = tally_life_ms(victim, now);
        if (life_ms && victim->fullness == TALLY_EXHAUSTED)
            overflow_bar(&table->overflow, hash_of(table, victim->meter, tally_key(victim)),
                         now.node_ms + life_ms, now.node_ms);
        table->evictions += life_ms > 0;
        drop(table, place);
    }
}

void table_sweep(struct table *table, size_t first, size_t end, struct moment now,
                 void (*visit)(void *context, struct tally *tally), void *context)
{
    assert(end <= table->bucket_count);
    for (size_t i = first; i < end && table->count; i++) {
        for (struct tally **place = &table->buckets[i]; *place;) {
            if (is_in_use(*place) || tally_life_ms(*place, now)) {
                visit(context, *place);
                place = &(*place)->next;
            } else {
                drop(table, place);
            }
        }
    }
}
