/* Finds a check's counters, and sends it on its way. */
#include <assert.h>

#include "store/engine/visit.h"

static bool is_same_timing(const struct rule *a, const struct rule *b)
{
    return a->algorithm == b->algorithm && a->window_ms == b->window_ms &&
           rule_lifetime_ms(a) == rule_lifetime_ms(b) && a->calendar == b->calendar &&
           strcmp(a->timezone, b->timezone) == 0;
}

/* Holds a limit's tallies to its present rule. */
static void renew_meter(struct engine *engine, struct meter *meter, const struct client *client,
                        const struct limit *limit, const struct lane *lane)
{
    struct timing old = meter->timing;
    bool edited = !is_same_timing(&meter->rule, &limit->rule);
    /* Finding a calendar's period is too slow to repeat for every limit at every edit. */
    int64_t now_ms = engine_moment(engine, lane).redis_ms;
    if (edited || now_ms >= meter->until_ms)
        meter->timing = timing_of(&limit->rule, now_ms, &meter->until_ms);

    /* Even under a shorter lifetime, a charge may now end after its key in Redis would expire. */
    bool retimed = meter->tally_count && edited && memcmp(&old, &meter->timing, sizeof old) != 0;
    bool moved = meter->tally_count && meter->fail_closed != client->fail_closed;
    meter->rule = limit->rule;
    meter->lifetime_ms = rule_lifetime_ms(&limit->rule);
    meter->fail_closed = client->fail_closed;
    meter->catalog_serial = engine->catalog_serial;
    meter->retimings += retimed;
    EACH_LANE (each, engine)
        if (retimed || moved)
            reconcile_review_all(each);
}

static void guard(struct engine *engine, int64_t lifetime_ms)
{
    /* The register must say that this node guards before it admits a fail-closed check. */
    EACH_LANE (lane, engine)
        if (lifetime_ms && !engine->closed_lifetime_ms)
            lane->sync.due_us = 0;
    engine->closed_lifetime_ms = lifetime_ms;
}

void engine_set_policies(struct engine *engine, const struct catalog *catalog)
{
    engine->catalog = catalog;
    engine->catalog_serial++;
    table_drop_idle_meters(&engine->table);

    int64_t closed_lifetime_ms = 0;
    size_t cursor = 0;
    for (const struct client *client; (client = catalog_next(catalog, &cursor));) {
        for (size_t i = 0; i < client->limit_count; i++) {
            const struct limit *limit = &client->limits[i];
            struct meter *meter = map_get(&engine->table.meters, limit->id);
            if (meter)
                renew_meter(engine, meter, client, limit, NULL);
            if (client->fail_closed)
                closed_lifetime_ms = MAX(closed_lifetime_ms, rule_lifetime_ms(&limit->rule));
        }
        /* Its limits come with its checks, and may have any window. */
        if (client->fail_closed && !client->limit_count)
            closed_lifetime_ms = MAX(closed_lifetime_ms, 2 * RULE_WINDOW_MAX_MS);
    }
    guard(engine, closed_lifetime_ms);
}

/* Whether each check of the client has only one key's counters. A fail-closed client is never
 * spread, since an edit that ended it would move its counters, and moving is not exact. */
static bool spreads(const struct client *client)
{
    for (size_t i = 0; i < client->limit_count; i++) {
        const struct limit *limit = &client->limits[i];
        if (!limit->per.len || !str_equal(limit->per, client->limits[0].per) ||
            limit->key_type != client->limits[0].key_type)
            return false;
    }
    return client->limit_count && !client->fail_closed;
}

struct lane *intake_lane(struct engine *engine, const struct client *client, struct str key)
{
    if (client->counts_locally || !engine->host.lane_count)
        return NULL;
    if (engine->host.lane_count == 1)
        return engine->lanes;
    uint64_t by_key = spreads(client) ? hash_stable(key) % SCRIPT_TAGS : 0;
    return &engine->lanes[(tag_of_client(client->name) + by_key) % SCRIPT_TAGS];
}

static struct table_spot locate(struct engine *engine, const struct client *client,
                                const struct lane *lane, const struct check_charge *term)
{
    const struct limit *limit = term->limit;
    struct meter *meter = table_meter(&engine->table, limit->id);
    if (meter->catalog_serial != engine->catalog_serial ||
        engine_moment(engine, lane).redis_ms >= meter->until_ms)
        renew_meter(engine, meter, client, limit, lane);
    return table_spot(&engine->table, meter, term->key);
}

static struct charge charge_at(struct engine *engine, struct lane *lane,
                               const struct check_charge *term, struct table_spot spot)
{
    const struct limit *limit = term->limit;
    struct tally *tally = table_tally(&engine->table, spot, engine_now_ms(engine));
    struct charge charge = {
        .tally = tally,
        .limit = limit,
        .size = term->size,
        /* A limit of 0 blocks even a check that costs nothing. */
        .cost = term->size ? term->cost : MAX(term->cost, 1),
        .advisory = term->advisory,
        .insistent = term->insistent,
    };
    if (limit->rule.algorithm == ALGORITHM_BUCKET) {
        charge.size = rule_capacity(&limit->rule, term->size);
        charge.drain = term->size;
    }
    if (lane) {
        /* One that an edit has moved here is from another epoch, and so gets restored. */
        struct mirror *mirror = table_mirror(&engine->table, tally);
        mirror->drain = charge.drain;
        if (mirror->lane != lane->index || list_is_empty(&mirror->link)) {
            mirror->lane = (uint8_t)lane->index;
            reconcile_review(lane, mirror);
        }
    }
    return charge;
}

struct charge intake_charge(struct engine *engine, const struct client *client, struct lane *lane,
                            const struct check_charge *term)
{
    return charge_at(engine, lane, term, locate(engine, client, lane, term));
}

void intake_start(struct engine *engine, const struct client *client,
                  const struct check_request *request, const struct check_terms *terms,
                  struct visit *visit, decision_fn *done, void *context, int64_t arrived_us)
{
    struct charge charges[CHECK_CHARGES_MAX];
    struct check check = {
        .done = done,
        .context = context,
        .visit = visit,
        .client = client,
        .lane = intake_lane(engine, client, terms->charge_count ? terms->charges[0].key : STR("")),
        .arrived_us = arrived_us,
        .deadline_us = arrived_us + engine_timeout_us(engine),
        .key = terms->key,
        .caller = request->caller,
        .request_id = request->request_id,
        .peek = request->peek,
        .reserve = request->reserve,
        .charge_count = terms->charge_count,
        .charges = charges,
    };
    if (request->deadline_ms)
        check.deadline_us = MIN(check.deadline_us, request->deadline_ms * US_PER_MS);
    memcpy(check.costs, terms->costs, sizeof check.costs);
    struct table_spot spots[CHECK_CHARGES_MAX];
    for (size_t i = 0; i < terms->charge_count; i++)
        spots[i] = locate(engine, client, check.lane, &terms->charges[i]);
    for (size_t i = 0; i < terms->charge_count; i++) {
        const struct check_charge *term = &terms->charges[i];
        charges[i] = charge_at(engine, check.lane, term, spots[i]);
        check.reserve |= term->limit->rule.concurrent && !check.peek;
        if (term->refund) {
            amend_counter(engine, client, check.lane, &charges[i], term->cost, 0);
            charges[i].cost = 0;
            charges[i].advisory = true;
        }
    }

    if (!decide_if_barred(engine, &check)) {
        if (!check.charge_count)
            decide_unlimited(engine, &check);
        else if (!check.lane)
            decide_locally(engine, &check);
        else if (check.lane->link.breaker_open)
            decide_without_redis(engine, &check);
        else if (!decide_from_memory(engine, &check))
            batch_add(check.lane, &check);
    }
    if (engine->table.bytes > engine->table.bytes_max)
        table_trim(&engine->table, engine_moment(engine, NULL));
}

enum engine_intake engine_submit_terms(struct engine *engine, const struct client *client,
                                       const struct check_request *request,
                                       const struct check_terms *terms, decision_fn *done,
                                       void *context, int64_t now_us, struct error *error)
{
    assert(!request->reserve || terms->charge_count <= POLICY_LIMITS_MAX);
    if (!client->counts_locally && engine->pending_count >= ENGINE_WAITING_MAX) {
        error_set(error, "%d checks are already waiting for Redis", ENGINE_WAITING_MAX);
        return ENGINE_OVERLOADED;
    }
    engine->now_us = MAX(engine->now_us, now_us);
    intake_start(engine, client, request, terms, NULL, done, context, now_us);
    return ENGINE_ACCEPTED;
}

enum engine_intake engine_submit(struct engine *engine, const struct client *client,
                                 const struct check_request *request, decision_fn *done,
                                 void *context, int64_t now_us, struct error *error)
{
    struct check_terms terms;
    if (!check_resolve(client, request, &terms, error))
        return ENGINE_INVALID;
    if (request->peek || (!request->wait_ms && !request->idempotency_key.len))
        return engine_submit_terms(engine, client, request, &terms, done, context, now_us, error);

    if (engine->visits.count >= ENGINE_HELD_MAX) {
        error_set(error, "%d checks are already being held", ENGINE_HELD_MAX);
        return ENGINE_OVERLOADED;
    }
    engine->now_us = MAX(engine->now_us, now_us);
    visit_start(engine, client, request, &terms, done, context);
    return ENGINE_ACCEPTED;
}

bool engine_reset(struct engine *engine, const struct limit *limit, struct str key, bool in_redis,
                  int64_t now_ms, struct error *error)
{
    struct str id = limit->id;
    const struct client *client = catalog_find(engine->catalog, str_split(&id, ':'));
    if (!client)
        return true; /* this node has yet to serve it */
    struct lane *lane = intake_lane(engine, client, key);
    if (in_redis && lane && lane->link.state != LINK_UP)
        return error_set(error, "Redis is unavailable, so the shared count cannot be reset");

    engine->now_us = MAX(engine->now_us, now_ms * US_PER_MS);
    const struct check_charge term = {.limit = limit, .size = limit->size, .key = key};
    struct tally *tally = intake_charge(engine, client, lane, &term).tally;
    table_clear(&engine->table, tally);
    ledger_note(engine, tally, true);
    if (in_redis && lane)
        reconcile_delete_counter(lane, tally);
    line_wake(engine, client, limit, key);
    return true;
}
