/* Turns counters into decisions, and delivers them. */
#include <assert.h>

#include "store/engine/state.h"

/* For this long after Redis spoke of a counter, a check that the counter cannot fit is refused
 * without asking again. Other nodes can only have added to it, so the answer is the same, unless an
 * operator has just reset it. */
enum { MEMORY_MS = 100 };

/* What one count says of one charge. */
struct finding {
    uint64_t size; /* the most that it could ever admit */
    uint64_t room; /* before the charge */
    bool fits;
    int64_t wait_ms;  /* until it fits, if it ever can */
    int64_t reset_ms; /* after the decision */
};

static void deliver(struct engine *engine, struct check *check, struct decision *decision)
{
    if (check->peek) {
        memset(decision->id, 0, sizeof decision->id);
    } else {
        uint64_t count = htobe64(engine->id_count++);
        memcpy(decision->id + sizeof decision->id - sizeof count, &count, sizeof count);
        memcpy(decision->id, engine->id_prefix, sizeof engine->id_prefix);
    }
    decision->at_ms = engine->now_us / US_PER_MS;
    decision->arrived_us = check->arrived_us;
    decision->client = check->client;
    decision->key = check->key;
    decision->caller = check->caller;
    decision->request_id = check->request_id;
    decision->costs = check->costs;
    decision->peek = check->peek;
    decision->allowed = decision->reason == REASON_NONE || check->client->shadow;
    if (decision->allowed)
        decision->retry_after_ms = 0;

    if (engine->observer)
        engine->observer(engine->observer_context, decision);
    check->done(check->context, decision);
    check->done = NULL;
}

static void deliver_uncounted(struct engine *engine, struct check *check, enum reason reason)
{
    struct decision decision = {.source = SOURCE_NONE, .reason = reason};
    if (reason == REASON_STORE_UNAVAILABLE)
        decision.retry_after_ms = PROBE_INTERVAL_MS;
    deliver(engine, check, &decision);
}

void decide_unlimited(struct engine *engine, struct check *check)
{
    deliver_uncounted(engine, check, REASON_NONE);
}

static bool exceeds_a_limit(const struct check *check)
{
    for (size_t i = 0; i < check->charge_count; i++)
        if (check->charges[i].cost > check->charges[i].size)
            return true;
    return false;
}

/* Fills in why the check is refused, and the limit that it must wait longest for. */
static void explain(struct decision *decision, const struct check *check,
                    const struct finding *findings)
{
    int64_t longest_ms = 0;
    for (size_t i = 0; i < check->charge_count; i++) {
        int64_t wait_ms = check->charges[i].cost > findings[i].size ? INT64_MAX
                          : findings[i].fits                        ? 0
                                                                    : MAX(findings[i].wait_ms, 1);
        if (wait_ms > longest_ms) {
            longest_ms = wait_ms;
            decision->tightest = i;
        }
    }
    if (longest_ms < INT64_MAX) {
        decision->reason = REASON_OVER_LIMIT;
        decision->retry_after_ms = longest_ms;
    } else if (decision->source == SOURCE_FALLBACK && !exceeds_a_limit(check)) {
        decision->reason = REASON_STORE_UNAVAILABLE; /* too large for a share, not for Redis */
        decision->retry_after_ms = PROBE_INTERVAL_MS;
    } else {
        decision->reason = REASON_COST_EXCEEDS_LIMIT;
    }
}

static void set_fullness(struct engine *engine, struct tally *tally, const struct standing *now)
{
    uint64_t used = now->size - now->remaining;
    uint8_t fullness = (uint8_t)(used * TALLY_EXHAUSTED / MAX(now->size, 1));
    /* An exhausted key must still be so after a crash. */
    if (fullness == TALLY_EXHAUSTED && tally->fullness != TALLY_EXHAUSTED)
        ledger_note(engine, tally, true);
    tally->fullness = fullness;
}

static void conclude(struct engine *engine, struct check *check, enum source source, bool admitted,
                     const struct finding *findings)
{
    struct decision decision;
    decision.source = source;
    decision.reason = REASON_NONE;
    decision.retry_after_ms = 0;
    decision.standing_count = check->charge_count;
    decision.tightest = 0;

    /* Of limits that admitted it, the tightest has room for the fewest more such checks. */
    uint64_t fewest = UINT64_MAX;
    for (size_t i = 0; i < check->charge_count; i++) {
        const struct charge *charge = &check->charges[i];
        uint64_t spent = admitted && !check->peek ? MIN(charge->cost, findings[i].room) : 0;
        struct standing *standing = &decision.standings[i];
        *standing = (struct standing){charge->limit, findings[i].size, findings[i].room - spent,
                                      findings[i].reset_ms};
        set_fullness(engine, charge->tally, standing);
        uint64_t more = standing->remaining / MAX(charge->cost, 1);
        if (more < fewest) {
            fewest = more;
            decision.tightest = i;
        }
    }
    if (!admitted)
        explain(&decision, check, findings);
    deliver(engine, check, &decision);
}

static struct finding examine(const struct counter *counter, const struct timing *timing,
                              int64_t now_ms, uint64_t size, uint64_t cost)
{
    uint64_t held = counter_held(counter, timing, now_ms);
    struct finding finding = {size, held < size ? size - held : 0, held + cost <= size, 0, 0};
    if (!finding.fits && cost <= size)
        finding.wait_ms = counter_wait_ms(counter, timing, now_ms, size - cost);
    return finding;
}

static bool examine_seen(const struct check *check, int64_t redis_ms, struct finding *findings)
{
    bool fits = true;
    for (size_t i = 0; i < check->charge_count; i++) {
        const struct charge *charge = &check->charges[i];
        const struct tally *tally = charge->tally;
        findings[i] = examine(&tally->mirror->seen, &tally->meter->timing, redis_ms, charge->size,
                              charge->cost);
        fits &= findings[i].fits;
    }
    return fits;
}

static void conclude_shared(struct engine *engine, struct check *check, bool admitted,
                            int64_t redis_ms, struct finding *findings)
{
    for (size_t i = 0; i < check->charge_count; i++) {
        const struct tally *tally = check->charges[i].tally;
        findings[i].reset_ms =
            counter_reset_ms(&tally->mirror->seen, &tally->meter->timing, redis_ms);
    }
    conclude(engine, check, SOURCE_SHARED, admitted, findings);
}

bool decide_from_memory(struct engine *engine, struct check *check)
{
    struct moment now = engine_moment(engine);
    bool nearly_full = false;
    for (size_t i = 0; i < check->charge_count; i++) {
        const struct tally *tally = check->charges[i].tally;
        if (now.node_ms - tally->mirror->seen_at_ms >= MEMORY_MS)
            return false;
        nearly_full |= tally->fullness > TALLY_EXHAUSTED / 2;
    }
    struct finding findings[POLICY_LIMITS_MAX];
    if (check->peek || !nearly_full || examine_seen(check, now.redis_ms, findings))
        return false;
    conclude_shared(engine, check, false, now.redis_ms, findings);
    return true;
}

void decide_shared(struct engine *engine, struct check *check, bool admitted, int64_t redis_ms)
{
    struct finding findings[POLICY_LIMITS_MAX];
    examine_seen(check, redis_ms, findings);
    if (admitted && !check->peek) {
        for (size_t i = 0; i < check->charge_count; i++) {
            struct tally *tally = check->charges[i].tally;
            counter_charge(&tally->mirror->seen, &tally->meter->timing, redis_ms,
                           check->charges[i].cost);
            table_recount(&engine->table, tally);
            ledger_note(engine, tally, tally->meter->fail_closed);
        }
        if (check->client->fail_closed) {
            engine->epoch.admitted_ms = redis_ms;
            engine->ledger.node_unsaved = true;
        }
    }
    if (check->done)
        conclude_shared(engine, check, admitted, redis_ms, findings);
}

/* Narrows a finding by the rule that no node grants quota which it saw spent:
 *
 *     seen + roster * owed + cost <= size
 *
 * as if every node on the roster had spent as much as this one since Redis last spoke. */
static void heed_seen(struct finding *finding, const struct charge *charge, uint64_t roster,
                      struct moment now)
{
    const struct mirror *mirror = charge->tally->mirror;
    const struct timing *timing = &charge->tally->meter->timing;
    uint64_t seen = counter_held(&mirror->seen, timing, now.redis_ms);
    uint64_t owed = roster * counter_held(&mirror->owed, timing, now.node_ms);
    uint64_t room = seen + owed < charge->size ? charge->size - seen - owed : 0;
    finding->room = MIN(finding->room, room);
    if (seen + owed + charge->cost <= charge->size || charge->cost > charge->size)
        return;

    /* Let what was seen fade first, being the older, and then as much as it takes of the rest. */
    uint64_t budget = charge->size - charge->cost;
    uint64_t owed_budget = MIN(owed, budget);
    int64_t seen_ms = counter_wait_ms(&mirror->seen, timing, now.redis_ms, budget - owed_budget);
    int64_t owed_ms = counter_wait_ms(&mirror->owed, timing, now.node_ms, owed_budget / roster);
    finding->fits = false;
    finding->wait_ms = MAX(finding->wait_ms, MAX(seen_ms, owed_ms));
}

static struct finding examine_share(const struct engine *engine, const struct check *check,
                                    const struct charge *charge, bool local)
{
    const struct tally *tally = charge->tally;
    struct moment now = engine_moment(engine);
    struct headcount nodes = share_headcount(charge->limit, engine->roster.count);
    uint64_t share = share_size(check->client, local, charge->size, nodes);
    struct finding finding =
        examine(&tally->own, &tally->meter->timing, now.node_ms, share, charge->cost);
    if (!local)
        heed_seen(&finding, charge, nodes.roster, now);

    int64_t barred_ms = table_barred_ms(&engine->table, tally, now.node_ms);
    if (barred_ms) {
        finding.room = 0;
        finding.fits = false;
        finding.wait_ms = MAX(finding.wait_ms, barred_ms);
    }
    return finding;
}

static void spend_share(struct engine *engine, const struct charge *charge, bool local)
{
    struct tally *tally = charge->tally;
    int64_t now_ms = engine_moment(engine).node_ms;
    counter_charge(&tally->own, &tally->meter->timing, now_ms, charge->cost);
    if (!local) {
        struct mirror *mirror = tally->mirror;
        if (!mirror->owed.count) {
            mirror->debt_id = rng_next(&engine->rng);
            engine->table.debtors++;
        }
        counter_charge(&mirror->owed, &tally->meter->timing, now_ms, charge->cost);
        mirror->owes_more = true;
        settle_review(engine, mirror);
    }
    table_recount(&engine->table, tally);
    ledger_note(engine, tally, true);
}

static void decide_on_share(struct engine *engine, struct check *check, bool local)
{
    struct finding findings[POLICY_LIMITS_MAX];
    bool admitted = true;
    for (size_t i = 0; i < check->charge_count; i++) {
        findings[i] = examine_share(engine, check, &check->charges[i], local);
        admitted &= findings[i].fits;
    }
    for (size_t i = 0; i < check->charge_count; i++) {
        const struct charge *charge = &check->charges[i];
        if (admitted && !check->peek && charge->cost)
            spend_share(engine, charge, local);
        int64_t reset_ms = tally_life_ms(charge->tally, engine_moment(engine));
        findings[i].reset_ms = MAX(reset_ms, findings[i].wait_ms);
    }
    conclude(engine, check, local ? SOURCE_LOCAL : SOURCE_FALLBACK, admitted, findings);
}

void decide_locally(struct engine *engine, struct check *check)
{
    decide_on_share(engine, check, true);
}

void decide_without_redis(struct engine *engine, struct check *check)
{
    assert(check->done);
    if (!check->client->fail_closed)
        decide_on_share(engine, check, false);
    else if (exceeds_a_limit(check))
        deliver_uncounted(engine, check, REASON_COST_EXCEEDS_LIMIT);
    else
        deliver_uncounted(engine, check, REASON_STORE_UNAVAILABLE);
}
