/* Tickets: issuing them, settling what they reserved, and renewing their leases.
 *
 * The shared count changes only by an errand, whose receipt in Redis makes it happen once, on
 * whichever nodes and however often it is asked for. This node's own count changes at once, if it
 * is the one that was charged; its memo of tickets makes that happen once. Forgetting is safe:
 * without a memo, nothing is given back.
 *
 *     errand     renews[1] fail_closed[1] unpaid[1] epoch[8] charged[6] leased[6] renewed[6] at[6]
 *                lease[6] life[6] costs (a run of 6-byte amounts) changes
 *     changes    count[1], and for each counter: timing is_lease[1] held[6] taken[6] added[6]
 *     reply      result[1] leased[6] costs (a run), then each counter (a run)
 *     memo       'L' charged[6] leased[6], for one charged to this node's count; or 'S' costs; or
 *                under a hash of its name, a bucket's log of refunds */
#include "base/mem.h"
#include "store/engine/refunds.h"
#include "store/engine/visit.h"

struct change {
    struct charge charge;
    uint64_t held; /* by the counter, just after the charge */
    uint64_t taken, added;
};

/* One request to settle or renew. */
struct amending {
    struct amendment amendment;
    amendment_fn *done;
    void *context;
    struct ticket ticket;
    struct buf bytes; /* that the ticket borrows */
    struct lane *lane;
    int64_t at_ms;     /* when it was asked for, on Redis's clock */
    bool charged_here; /* to this node's own count */
    size_t change_count;
    struct change changes[POLICY_LIMITS_MAX];
};

/* Long enough for a refund to matter and a slow call to end, but Redis keeps a receipt as long. */
static int64_t ticket_life_ms(const struct client *client)
{
    int64_t life_ms = MS_PER_HOUR;
    for (size_t i = 0; i < client->limit_count; i++) {
        const struct rule *rule = &client->limits[i].rule;
        life_ms = MAX(life_ms, rule->concurrent ? MS_PER_HOUR + rule->window_ms
                                                : MIN(rule->window_ms, MS_PER_DAY));
    }
    return life_ms;
}

static void remember(struct engine *engine, const struct client *client, const uint8_t *id,
                     char kind, const uint64_t *values, size_t count)
{
    char memo[1 + POLICY_UNITS_MAX * COUNTER_FIELD_SIZE] = {kind};
    for (size_t i = 0; i < count; i++)
        bytes_put(memo + 1 + i * COUNTER_FIELD_SIZE, COUNTER_FIELD_SIZE, values[i]);
    memo_put(&engine->tickets, id, (struct str){memo, 1 + count * COUNTER_FIELD_SIZE},
             engine_now_ms(engine), ticket_life_ms(client));
}

static void remember_lease(struct engine *engine, const struct client *client, const uint8_t *id,
                           int64_t charged_ms)
{
    const uint64_t times[] = {(uint64_t)charged_ms, (uint64_t)engine_now_ms(engine)};
    remember(engine, client, id, 'L', times, COUNT_OF(times));
}

static struct timing own_timing(const struct engine *engine, const struct client *client,
                                const struct charge *charge, bool local)
{
    return meter_timing(charge->tally->meter, decide_share(engine, client, charge, local).drain);
}

static uint64_t held_after(const struct engine *engine, const struct check *check,
                           const struct charge *charge, enum source source, int64_t redis_ms)
{
    const struct tally *tally = charge->tally;
    if (!charge->drain)
        return 0; /* only a bucket's refund depends on it */
    if (source == SOURCE_SHARED) {
        struct timing timing = meter_timing(tally->meter, charge->drain);
        return counter_held(&tally->mirror->seen, &timing, redis_ms);
    }
    struct timing timing = own_timing(engine, check->client, charge, !check->lane);
    return counter_held(&tally->own, &timing, engine_now_ms(engine));
}

struct str amend_issue(struct engine *engine, const struct check *check,
                       const struct decision *decision, int64_t redis_ms)
{
    const struct client *client = check->client;
    bool charged = decision->reason == REASON_NONE;
    struct ticket ticket = {
        .source = decision->source,
        .epoch = check->lane ? check->lane->epoch.id : 0,
        .decided_ms = decision->at_ms,
        .charged_ms = redis_ms,
        .leased_ms = redis_ms,
        .renewed_ms = redis_ms,
        .expires_ms = redis_ms + ticket_life_ms(client),
        .client = client->name,
        .key = check->key,
        .caller = check->caller,
        .cost_count = charged ? client->unit_count : 0,
        .charge_count = charged ? check->charge_count : 0,
    };
    memcpy(ticket.id, decision->id, sizeof ticket.id);
    for (size_t i = 0; i < client->unit_count; i++)
        ticket.costs[i] = (struct check_cost){client->units[i], check->costs[i]};
    for (size_t i = 0; i < ticket.charge_count; i++) {
        const struct charge *charge = &check->charges[i];
        ticket.charges[i] = (struct ticket_charge){
            .limit = charge->limit->name,
            .key = tally_key(charge->tally),
            .size = charge->drain ? charge->drain : charge->size,
            .held = held_after(engine, check, charge, decision->source, redis_ms),
        };
    }
    if (decision->source == SOURCE_FALLBACK || decision->source == SOURCE_LOCAL)
        remember_lease(engine, client, ticket.id, engine_now_ms(engine));
    ticket_write(&ticket, &engine->ticket_keys, &engine->ticket_text);
    return buf_str(&engine->ticket_text);
}

/* The memo forgets the oldest first, so only a renewed ticket can outlast there the log that bounds
 * its refund, and only when the memo is full. */
static uint64_t cut_own_refund(struct engine *engine, const struct timing *timing,
                               const struct change *change, int64_t stamp_ms)
{
    const struct tally *tally = change->charge.tally;
    uint8_t id[MEMO_ID_SIZE];
    memo_name(&engine->tickets, tally->meter->id, tally_key(tally), id);
    int64_t now_ms = engine_now_ms(engine);
    struct buf log = {0};
    uint64_t refund = refunds_cut(memo_get(&engine->tickets, id, now_ms), timing, now_ms,
                                  (struct slice){stamp_ms, change->held}, change->taken, &log);
    if (refund)
        memo_put(&engine->tickets, id, buf_str(&log), now_ms, timing->hold_ms);
    buf_free(&log);
    return refund;
}

/* Changes this node's own count, of which `change` was charged at `stamp_ms`. */
static void change_here(struct engine *engine, const struct client *client, bool local,
                        const struct change *change, int64_t stamp_ms)
{
    struct tally *tally = change->charge.tally;
    struct timing timing = own_timing(engine, client, &change->charge, local);
    tally_set_drain(tally, (uint64_t)timing.drain, engine_now_ms(engine));
    uint64_t taken = change->taken;
    if (taken && timing.drain)
        taken = cut_own_refund(engine, &timing, change, stamp_ms);
    counter_refund(&tally->own, &timing, engine_now_ms(engine), stamp_ms, taken);
    counter_charge(&tally->own, &timing, engine_now_ms(engine), change->added);
    table_recount(&engine->table, tally);
    ledger_note(engine, tally, true);
}

static void add_changes(struct lane *lane, struct errand *errand, const struct change *changes,
                        size_t count)
{
    bytes_add(&errand->argument, 1, count);
    for (const struct change *change = changes; change < changes + count; change++) {
        errand_add_counter(lane, errand, change->charge.tally, change->charge.drain);
        bytes_add(&errand->argument, 1, change->charge.limit->rule.concurrent);
        bytes_add(&errand->argument, COUNTER_FIELD_SIZE, change->held);
        bytes_add(&errand->argument, COUNTER_FIELD_SIZE, change->taken);
        bytes_add(&errand->argument, COUNTER_FIELD_SIZE, change->added);
    }
}

void amend_counter(struct engine *engine, const struct client *client, struct lane *lane,
                   const struct charge *charge, uint64_t taken, uint64_t added)
{
    const struct change change = {*charge, COUNTER_AMOUNT_MAX, taken, added};
    if (!lane || lane->link.breaker_open) {
        change_here(engine, client, !lane, &change, engine_now_ms(engine));
        return;
    }
    struct errand *errand = errand_new(ERRAND_GIVE_BACK);
    errand->fail_closed = client->fail_closed;
    add_changes(lane, errand, &change, 1);
    errand_start(lane, errand);
    charge->tally->mirror->seen_at_ms = 0; /* too old now to refuse by */
}

static void free_amending(struct amending *amending)
{
    if (amending->amendment.client)
        client_release(amending->amendment.client);
    buf_free(&amending->bytes);
    free(amending);
}

static void conclude(struct engine *engine, struct amending *amending, enum amend_result result,
                     int64_t leased_ms)
{
    struct amendment *amendment = &amending->amendment;
    const struct client *client = amendment->client;
    struct ticket *ticket = &amending->ticket;
    amendment->result = result;
    if (amendment->renew && result <= AMEND_DEFERRED) {
        if (result == AMEND_APPLIED && amending->lane) {
            ticket->epoch = amending->lane->epoch.id;
            ticket->leased_ms = leased_ms;
        }
        ticket->renewed_ms = leased_ms;
        ticket->expires_ms = leased_ms + ticket_life_ms(client);
        ticket_write(ticket, &engine->ticket_keys, &engine->ticket_text);
        amendment->ticket = buf_str(&engine->ticket_text);
    }
    if (!amendment->renew) {
        remember(engine, client, ticket->id, 'S', amendment->costs, client->unit_count);
        for (const struct change *change = amending->changes;
             change < amending->changes + amending->change_count; change++)
            line_wake(engine, client, change->charge.limit, tally_key(change->charge.tally));
    }
    if (engine->amendment_observer)
        engine->amendment_observer(engine->amendment_context, amendment);
    amending->done(amending->context, amendment);
    free_amending(amending);
}

/* Takes the costs that the ticket was first settled at. */
static void adopt_costs(struct amendment *amendment, struct str costs)
{
    for (size_t i = 0;
         costs.len == (amendment->client->unit_count - i) * COUNTER_FIELD_SIZE && costs.len; i++)
        amendment->costs[i] = bytes_take(&costs, COUNTER_FIELD_SIZE);
}

static void on_answer(struct lane *lane, struct errand *errand, const struct str *reply)
{
    struct amending *amending = errand->context;
    struct bytes_reader reader = {reply ? *reply : STR(""), false};
    uint64_t result = bytes_read(&reader, 1);
    int64_t leased_ms = (int64_t)bytes_read(&reader, COUNTER_FIELD_SIZE);
    adopt_costs(&amending->amendment, bytes_read_run(&reader));
    errand_see(lane, errand, &reader);
    if (reader.failed || result > AMEND_LAPSED) {
        result = errand->keep_until_ms ? AMEND_DEFERRED : AMEND_UNAVAILABLE;
        leased_ms = amending->at_ms;
    }
    if (errand->fail_closed) {
        lane->epoch.admitted_ms = lane_moment(lane).redis_ms;
        lane->engine->ledger.node_unsaved = true;
    }
    conclude(lane->engine, amending, (enum amend_result)result, leased_ms);
}

/* Whether the node can answer for the amendment before Redis has it. */
static bool can_defer(const struct amending *amending, bool lease_runs_here)
{
    const struct amendment *amendment = &amending->amendment;
    if (!amendment->renew)
        return true;
    /* Meanwhile another node could give a fail-closed client's lapsed lease to someone else. */
    return !amendment->client->fail_closed &&
           (lease_runs_here || amending->at_ms < amending->ticket.renewed_ms + amendment->lease_ms);
}

static void send_to_redis(struct engine *engine, struct amending *amending, bool deferrable)
{
    const struct amendment *amendment = &amending->amendment;
    const struct ticket *ticket = &amending->ticket;
    const struct client *client = amendment->client;
    struct errand *errand = errand_new(ERRAND_AMEND);
    errand->fail_closed = client->fail_closed;
    errand->answer = on_answer;
    errand->context = amending;
    if (deferrable)
        errand->keep_until_ms = engine_now_ms(engine) + ticket_life_ms(client);

    size_t start = bytes_begin_run(&errand->keys);
    name_by_id(amending->lane, client->name, STR("ticket:"), ticket->id, &errand->keys);
    bytes_end_run(&errand->keys, start);

    /* The receipt outlasts the ticket, and any errand that is kept for it. */
    const int64_t times[] = {ticket->charged_ms, ticket->leased_ms,   ticket->renewed_ms,
                             amending->at_ms,    amendment->lease_ms, 2 * ticket_life_ms(client)};
    struct buf *out = &errand->argument;
    bytes_add(out, 1, amendment->renew);
    bytes_add(out, 1, client->fail_closed);
    bytes_add(out, 1, ticket->source == SOURCE_FALLBACK && !amending->charged_here);
    bytes_add(out, 8, ticket->epoch);
    for (size_t i = 0; i < COUNT_OF(times); i++)
        bytes_add(out, COUNTER_FIELD_SIZE, (uint64_t)times[i]);
    start = bytes_begin_run(out);
    for (size_t i = 0; i < client->unit_count; i++)
        bytes_add(out, COUNTER_FIELD_SIZE, amendment->costs[i]);
    bytes_end_run(out, start);
    add_changes(amending->lane, errand, amending->changes, amending->change_count);
    errand_start(amending->lane, errand);
}

/* A limit that the policy has since lost has nothing to change. */
static void plan_changes(struct engine *engine, struct amending *amending)
{
    struct amendment *amendment = &amending->amendment;
    const struct ticket *ticket = &amending->ticket;
    for (size_t i = 0; i < ticket->charge_count; i++) {
        const struct ticket_charge *charged = &ticket->charges[i];
        const struct limit *limit = client_limit(amendment->client, charged->limit);
        if (!limit)
            continue;
        uint64_t reserved = amendment->reserved[limit->unit];
        uint64_t cost = amendment->costs[limit->unit];
        struct change change = {.taken = reserved - MIN(cost, reserved),
                                .added = cost - MIN(cost, reserved)};
        if (limit->rule.concurrent) {
            change = (struct change){.taken = 1, .added = amendment->renew};
            if (!amendment->lease_ms || limit->rule.window_ms < amendment->lease_ms)
                amendment->lease_ms = limit->rule.window_ms;
        }
        if (!change.taken && !change.added)
            continue;
        const struct check_charge term = {
            .limit = limit, .size = charged->size, .key = charged->key};
        change.held = charged->held;
        change.charge = intake_charge(engine, amendment->client, amending->lane, &term);
        amending->changes[amending->change_count++] = change;
    }
}

static void proceed(struct engine *engine, struct amending *amending)
{
    struct amendment *amendment = &amending->amendment;
    const struct client *client = amendment->client;
    struct bytes_reader memo = {memo_get(&engine->tickets, amendment->id, engine_now_ms(engine)),
                                false};
    uint64_t kind = bytes_read(&memo, 1);
    if (kind == 'S') {
        adopt_costs(amendment, memo.rest);
        conclude(engine, amending, AMEND_SETTLED, 0);
        return;
    }
    int64_t charged_ms = (int64_t)bytes_read(&memo, COUNTER_FIELD_SIZE);
    int64_t leased_ms = (int64_t)bytes_read(&memo, COUNTER_FIELD_SIZE);
    bool charged_here = amending->charged_here = kind == 'L';
    bool lapsed = amendment->renew && leased_ms + amendment->lease_ms <= engine_now_ms(engine);
    bool counts_here = !amending->lane || amending->lane->link.breaker_open;

    for (size_t i = 0; i < amending->change_count && !lapsed; i++) {
        struct change change = amending->changes[i];
        change.taken *= charged_here;
        if (charged_here || (counts_here && !client->fail_closed))
            change_here(engine, client, !amending->lane, &change,
                        change.charge.limit->rule.concurrent ? leased_ms : charged_ms);
    }
    if (amendment->renew && !lapsed)
        remember_lease(engine, client, amendment->id, charged_ms);
    else if (!amendment->renew)
        memo_put(&engine->tickets, amendment->id, STR(""), engine_now_ms(engine), 0);

    if (amending->lane)
        send_to_redis(engine, amending, can_defer(amending, !lapsed));
    else if (lapsed)
        conclude(engine, amending, charged_here ? AMEND_LAPSED : AMEND_UNAVAILABLE, 0);
    else
        conclude(engine, amending, AMEND_APPLIED, amending->at_ms);
}

static enum engine_intake read_request(struct engine *engine, struct amending *amending,
                                       const struct amend_request *request, struct error *error)
{
    struct ticket *ticket = &amending->ticket;
    struct amendment *amendment = &amending->amendment;
    if (!ticket_read(ticket, &engine->ticket_keys, request->ticket, &amending->bytes)) {
        if (!engine->ticket_keys.given.count && engine->host.lane_count &&
            !engine->lanes[0].epoch.id) {
            error_set(error, "this node has yet to reach Redis, so it knows only its own tickets");
            return ENGINE_OVERLOADED;
        }
        error_field(error, "ticket", "is not one that this cluster gave");
        return ENGINE_INVALID;
    }
    if (request->client.len && !str_equal(request->client, ticket->client)) {
        error_field(error, "ticket", "is another client's");
        return ENGINE_FORBIDDEN;
    }
    const struct client *client = catalog_find(engine->catalog, ticket->client);
    if (!client) {
        error_field(error, "ticket", "its client no longer exists");
        return ENGINE_INVALID;
    }

    amendment->client = client_retain(client);
    amendment->renew = request->renew;
    amendment->decided_ms = ticket->decided_ms;
    amendment->key = ticket->key;
    amendment->caller = ticket->caller;
    amendment->source = ticket->source;
    memcpy(amendment->id, ticket->id, sizeof amendment->id);
    for (size_t i = 0; i < ticket->cost_count; i++) {
        size_t unit = client_unit(client, ticket->costs[i].unit);
        if (unit < client->unit_count)
            amendment->costs[unit] = amendment->reserved[unit] = ticket->costs[i].amount;
    }
    /* What was counted locally never reached Redis, whatever the policy says now. */
    if (ticket->source != SOURCE_LOCAL)
        amending->lane =
            intake_lane(engine, client, ticket->charge_count ? ticket->charges[0].key : STR(""));
    amending->at_ms = engine_moment(engine, amending->lane).redis_ms;
    if (amending->at_ms >= ticket->expires_ms) {
        error_field(error, "ticket", "has expired");
        return ENGINE_INVALID;
    }
    if (!amend_resolve(client, request, amendment->costs, error))
        return ENGINE_INVALID;
    if (!ticket->cost_count) /* a shadow client's refusal was not charged, and is not now */
        memset(amendment->costs, 0, sizeof amendment->costs);
    if (amending->lane && engine->deferred_count + engine->errand_count >= ENGINE_DEFERRED_MAX) {
        error_set(error, "%d settlements are already waiting for Redis", ENGINE_DEFERRED_MAX);
        return ENGINE_OVERLOADED;
    }
    plan_changes(engine, amending);
    if (request->renew && !amendment->lease_ms) {
        error_field(error, "ticket", "holds no lease to renew");
        return ENGINE_INVALID;
    }
    return ENGINE_ACCEPTED;
}

enum engine_intake engine_amend(struct engine *engine, const struct amend_request *request,
                                amendment_fn *done, void *context, int64_t now_us,
                                struct error *error)
{
    engine->now_us = MAX(engine->now_us, now_us);
    struct amending *amending = mem_alloc(sizeof *amending);
    amending->done = done;
    amending->context = context;
    enum engine_intake intake = read_request(engine, amending, request, error);
    if (intake == ENGINE_ACCEPTED)
        proceed(engine, amending);
    else
        free_amending(amending);
    table_trim(&engine->table, engine_moment(engine, NULL));
    return intake;
}
