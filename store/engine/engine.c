#include <assert.h>

#include "base/mem.h"
#include "store/engine/state.h"

enum { LEAVE_TIMEOUT_MS = 3000 };

void tallies_push(struct tallies *tallies, struct tally *tally)
{
    if (tallies->count == tallies->capacity) {
        tallies->capacity = MAX(2 * tallies->capacity, 16);
        tallies->items = mem_resize(tallies->items, tallies->capacity, sizeof(struct tally *));
    }
    tallies->items[tallies->count++] = tally;
}

struct engine *engine_create(const struct engine_options *options, const struct engine_host *host,
                             int64_t now_us)
{
    struct engine *engine = mem_alloc(sizeof *engine);
    engine->options = *options;
    engine->host = *host;
    engine->now_us = now_us;
    engine->rng.state = host->seed;
    engine->expiry_due_us = CLOCK_NEVER;

    /* The version and variant of a UUID. */
    for (size_t i = 0; i < sizeof engine->id_prefix; i++)
        engine->id_prefix[i] = (uint8_t)rng_next(&engine->rng);
    engine->id_prefix[6] = (engine->id_prefix[6] & 0x0f) | 0x40;
    engine->id_prefix[8] = (engine->id_prefix[8] & 0x3f) | 0x80;

    list_init(&engine->waiting);
    list_init(&engine->spare);
    table_init(&engine->table, options->memory_max, host->secret);
    roster_init(&engine->roster, options->name, options->address != NULL, options->min_nodes,
                engine_moment(engine).node_ms);
    command_init(&engine->command, options->cluster);
    link_init(engine);
    settle_init(&engine->settlement);
    return engine;
}

void engine_destroy(struct engine *engine, int64_t now_us)
{
    engine->now_us = now_us;
    link_free(engine);
    batch_free(engine);
    assert(!engine->pending_count);
    ledger_close(engine);
    buf_free(&engine->settlement.trash);
    command_free(&engine->command);
    roster_free(&engine->roster);
    table_free(&engine->table);
    free(engine);
}

void engine_observe(struct engine *engine, decision_fn *observer, void *context)
{
    engine->observer = observer;
    engine->observer_context = context;
}

struct roster *engine_roster(struct engine *engine)
{
    return &engine->roster;
}

/* Holds a limit's tallies to its new policy. Returns whether their filing needs a review. */
static bool renew_meter(struct meter *meter, const struct client *client, const struct limit *limit)
{
    struct timing timing = timing_of(&limit->rule);
    bool stretched = timing_lifetime_ms(&timing) > timing_lifetime_ms(&meter->timing);
    bool moved = meter->fail_closed != client->fail_closed;
    meter->timing = timing;
    meter->fail_closed = client->fail_closed;
    meter->stretch += stretched;
    return stretched || moved;
}

void engine_set_policies(struct engine *engine, const struct catalog *catalog)
{
    int64_t closed_lifetime_ms = 0;
    bool review = false;
    size_t cursor = 0;
    table_drop_idle_meters(&engine->table);
    for (const struct client *client; (client = catalog_next(catalog, &cursor));) {
        for (const struct limit *limit = client->limits;
             limit < client->limits + client->limit_count; limit++) {
            struct meter *meter = map_get(&engine->table.meters, limit->id);
            review |= meter && renew_meter(meter, client, limit);
            struct timing timing = timing_of(&limit->rule);
            if (client->fail_closed)
                closed_lifetime_ms = MAX(closed_lifetime_ms, timing_lifetime_ms(&timing));
        }
    }
    if (review)
        settle_review_all(engine);
    /* The register must say that this node guards before it admits a fail-closed check. */
    if (closed_lifetime_ms && !engine->closed_lifetime_ms)
        engine->sync.due_us = 0;
    engine->closed_lifetime_ms = closed_lifetime_ms;
}

static struct tally *find_tally(struct engine *engine, const struct client *client,
                                const struct limit *limit, struct str key)
{
    struct meter *meter = table_meter(&engine->table, limit->id);
    if (!meter->tally_count)
        renew_meter(meter, client, limit);
    return table_tally(&engine->table, meter, key, engine->now_us / US_PER_MS);
}

static void prepare(struct engine *engine, struct check *check, const struct check_terms *terms,
                    bool shared)
{
    const struct client *client = check->client;
    check->key = terms->key;
    memcpy(check->costs, terms->costs, sizeof check->costs);
    check->charge_count = terms->charge_count;
    for (size_t i = 0; i < terms->charge_count; i++) {
        const struct check_charge *term = &terms->charges[i];
        struct tally *tally = find_tally(engine, client, term->limit, term->key);
        if (shared && !tally->mirror)
            settle_review(engine, table_mirror(&engine->table, tally));
        /* A limit of 0 blocks even a check that costs nothing. */
        uint64_t cost = term->size ? terms->costs[term->limit->unit] : 1;
        check->charges[i] = (struct charge){tally, term->limit, term->size, cost};
    }
}

enum engine_intake engine_submit(struct engine *engine, const struct client *client,
                                 const struct check_request *request, decision_fn *done,
                                 void *context, int64_t now_us, struct error *error)
{
    struct check_terms terms;
    if (!check_resolve(client, request, &terms, error))
        return ENGINE_INVALID;
    bool shared = !client->counts_locally && engine->link.state != LINK_ABSENT;
    if (shared && engine->pending_count >= ENGINE_WAITING_MAX) {
        error_set(error, "%d checks are already waiting for Redis", ENGINE_WAITING_MAX);
        return ENGINE_OVERLOADED;
    }

    engine->now_us = MAX(engine->now_us, now_us);
    struct check check;
    check.done = done;
    check.context = context;
    check.client = client;
    check.caller = request->caller;
    check.request_id = request->request_id;
    check.peek = request->peek;
    check.arrived_us = now_us;
    check.deadline_us = now_us + link_timeout_us(engine);
    if (request->deadline_ms)
        check.deadline_us = MIN(check.deadline_us, request->deadline_ms * US_PER_MS);
    prepare(engine, &check, &terms, shared);

    if (!check.charge_count)
        decide_unlimited(engine, &check);
    else if (!shared)
        decide_locally(engine, &check);
    else if (engine->link.breaker_open)
        decide_without_redis(engine, &check);
    else if (!decide_from_memory(engine, &check))
        batch_add(engine, &check);
    table_trim(&engine->table, engine_moment(engine));
    return ENGINE_ACCEPTED;
}

bool engine_reset(struct engine *engine, const struct limit *limit, struct str key, bool in_redis,
                  int64_t now_ms, struct error *error)
{
    in_redis &= engine->link.state != LINK_ABSENT;
    if (in_redis && engine->link.state != LINK_UP)
        return error_set(error, "Redis is unavailable, so the shared count cannot be reset");

    struct meter *meter = table_meter(&engine->table, limit->id);
    if (!meter->tally_count)
        meter->timing = timing_of(&limit->rule);
    struct tally *tally = table_tally(&engine->table, meter, key, now_ms);
    table_clear(&engine->table, tally);
    ledger_note(engine, tally, true);
    if (in_redis)
        settle_delete_counter(engine, tally);
    return true;
}

void engine_leave(struct engine *engine, int64_t now_us)
{
    if (!engine->leave_by_us)
        engine->leave_by_us = now_us + (int64_t)LEAVE_TIMEOUT_MS * US_PER_MS;
}

bool engine_has_left(const struct engine *engine)
{
    return engine->leave_by_us &&
           (engine->has_left || engine->link.state == LINK_ABSENT || engine->link.breaker_open ||
            engine->now_us >= engine->leave_by_us);
}

static int64_t age_roster(struct engine *engine)
{
    struct moment now = engine_moment(engine);
    if (now.node_ms >= engine->roster.aged_ms + HEARTBEAT_MS)
        roster_tick(&engine->roster, now.node_ms, now.redis_ms,
                    engine->link.state == LINK_UP || engine->link.state == LINK_ABSENT,
                    engine->closed_lifetime_ms);
    return (engine->roster.aged_ms + HEARTBEAT_MS) * US_PER_MS;
}

static int64_t earlier(int64_t a_us, int64_t b_us)
{
    return MIN(a_us, b_us);
}

int64_t engine_tick(struct engine *engine, int64_t now_us)
{
    engine->now_us = MAX(engine->now_us, now_us);
    link_tick(engine);
    /* Calls run in the order that they are sent, and each may rely on those before it. */
    int64_t due_us = sync_tick(engine);
    due_us = earlier(due_us, settle_tick(engine));
    due_us = earlier(due_us, batch_tick(engine));
    due_us = earlier(due_us, link_due_us(engine));
    due_us = earlier(due_us, age_roster(engine));
    due_us = earlier(due_us, ledger_tick(engine));
    return engine->leave_by_us > now_us ? earlier(due_us, engine->leave_by_us) : due_us;
}

struct engine_status engine_status(const struct engine *engine)
{
    const struct link *link = &engine->link;
    struct engine_status status = {
        .mode = link->state == LINK_ABSENT ? MODE_LOCAL
                : link->breaker_open       ? MODE_FALLBACK
                                           : MODE_SHARED,
        .mode_since_ms = link->breaker_since_ms,
        .cluster = engine->roster.count,
        .waiting = engine->pending_count,
        .redis.breaker = !link->breaker_open        ? BREAKER_CLOSED
                         : link->state == LINK_DOWN ? BREAKER_OPEN
                                                    : BREAKER_HALF_OPEN,
        .redis.last_error = link->last_error,
        .redis.eviction_policy = engine->sync.evicts ? engine->sync.eviction_policy : "",
        .redis.clock_offset_ms = link->offset_us / US_PER_MS,
        .redis.calls = link->calls_sent,
        .redis.failures = link->failures,
        .redis.breaker_trips = link->trips,
        .redis.state_losses = engine->epoch.losses,
        .recovery.owed = engine->table.debtors,
        .recovery.restoring = engine->settlement.restoring,
        .recovery.holding_closed = sync_holds_any(engine),
        .recovery.guards = sync_guards(engine),
        .table = {engine->table.count, engine->table.bytes, engine->table.bytes_max,
                  engine->table.evictions},
    };
    return status;
}

const char *engine_mode_name(enum engine_mode mode)
{
    static const char *const names[] = {"shared", "fallback", "local"};
    return names[mode];
}

const char *breaker_state_name(enum breaker_state state)
{
    static const char *const names[] = {"closed", "open", "half_open"};
    return names[state];
}
