/* Turns counters into decisions, and delivers them. */
#include <assert.h>

#include "store/engine/visit.h"

/* For this long after Redis spoke of a counter, a check that the counter cannot fit is refused
 * without asking again. Other nodes can only have added to it, so the answer is the same, unless it
 * has just been reset or refunded. */
enum { MEMORY_MS = 100 };

/* What one count says of one charge. */
struct finding {
    uint64_t size, refill;
    uint64_t room; /* before the charge */
    bool fits;
    int64_t wait_ms;  /* until it fits, if it ever can */
    int64_t reset_ms; /* after the decision */
    bool overdrawn;   /* it already holds more than its size */
};

static void give_id(struct engine *engine, struct decision *decision)
{
    uint64_t count = htobe64(engine->id_count++);
    memcpy(decision->id + sizeof decision->id - sizeof count, &count, sizeof count);
    memcpy(decision->id, engine->id_prefix, sizeof engine->id_prefix);
}

void decide_deliver(struct engine *engine, struct check *check, struct decision *decision,
                    int64_t redis_ms)
{
    decision_fn *done = check->done;
    check->done = NULL;
    decision->fault = FAULT_NONE;
    decision->at_ms = engine_now_ms(engine) + engine->clock_step_ms;
    decision->arrived_us = check->arrived_us;
    decision->client = check->client;
    decision->key = check->key;
    decision->caller = check->caller;
    decision->request_id = check->request_id;
    decision->costs = check->costs;
    decision->peek = check->peek;
    decision->replayed = false;
    decision->ticket = STR("");
    decision->waited_ms = check->visit && check->visit->request.wait_ms
                              ? (engine->now_us - check->visit->arrived_us) / US_PER_MS
                              : 0;
    decision->allowed = decision->reason == REASON_NONE || check->client->shadow;
    if (decision->allowed)
        decision->retry_after_ms = 0;
    if (check->visit && !visit_accepts(engine, check, decision))
        return;

    if (check->peek)
        memset(decision->id, 0, sizeof decision->id);
    else
        give_id(engine, decision);
    if (check->reserve && decision->allowed)
        decision->ticket = amend_issue(engine, check, decision, redis_ms);
    if (engine->observer)
        engine->observer(engine->observer_context, decision);
    if (check->visit)
        visit_finish(engine, check->visit, decision);
    else
        done(check->context, decision);
}

static void deliver_uncounted(struct engine *engine, struct check *check, enum reason reason,
                              int64_t retry_after_ms)
{
    struct decision decision;
    decision.source = SOURCE_NONE;
    decision.reason = reason;
    decision.retry_after_ms = retry_after_ms;
    decision.standing_count = decision.tightest = 0;
    decide_deliver(engine, check, &decision, engine_moment(engine, check->lane).redis_ms);
}

void decide_unlimited(struct engine *engine, struct check *check)
{
    deliver_uncounted(engine, check, REASON_NONE, 0);
}

bool decide_if_barred(struct engine *engine, struct check *check)
{
    int64_t paused_ms = pause_left_ms(engine, check->client->name, check->key);
    if (!paused_ms && !(check->visit && check->visit->cancelled))
        return false;
    deliver_uncounted(engine, check, REASON_PAUSED, paused_ms);
    return true;
}

static bool exceeds_a_limit(const struct check *check)
{
    for (size_t i = 0; i < check->charge_count; i++)
        if (check->charges[i].cost > check->charges[i].size && !check->charges[i].advisory)
            return true;
    return false;
}

static bool is_advisory(const struct check *check)
{
    for (size_t i = 0; i < check->charge_count; i++)
        if (!check->charges[i].advisory)
            return false;
    return true;
}

/* Fills in why the check is refused, and the limit that it must wait longest for. */
static void explain(struct decision *decision, const struct check *check,
                    const struct finding *findings)
{
    int64_t longest_ms = 0;
    for (size_t i = 0; i < check->charge_count; i++) {
        if (findings[i].fits || check->charges[i].advisory)
            continue;
        bool never = check->charges[i].cost > findings[i].size;
        int64_t wait_ms = never ? INT64_MAX : findings[i].wait_ms;
        if (wait_ms >= longest_ms) {
            longest_ms = wait_ms;
            decision->tightest = i;
        }
    }
    if (longest_ms < INT64_MAX) {
        decision->reason = REASON_OVER_LIMIT;
        decision->retry_after_ms = MAX(longest_ms, 1);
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
                     const struct finding *findings, int64_t redis_ms)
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
        const struct finding *finding = &findings[i];
        uint64_t spent = admitted && !check->peek ? MIN(charge->cost, finding->room) : 0;
        struct standing *standing = &decision.standings[i];
        *standing = (struct standing){charge->limit,         finding->size,     finding->refill,
                                      finding->room - spent, finding->reset_ms, !finding->fits};
        set_fullness(engine, charge->tally, standing);
        uint64_t more = standing->remaining / MAX(charge->cost, 1);
        if (more < fewest) {
            fewest = more;
            decision.tightest = i;
        }
    }
    if (!admitted)
        explain(&decision, check, findings);
    decide_deliver(engine, check, &decision, redis_ms);
}

/* Whether a refused check pays this charge all the same. Sparing a counter that is already
 * overdrawn keeps a flood of refusals from becoming a flood of errands. */
static bool is_paid_anyway(const struct charge *charge, const struct finding *finding)
{
    return charge->insistent && charge->cost && !finding->overdrawn;
}

static struct timing timing_for(const struct charge *charge)
{
    return meter_timing(charge->tally->meter, charge->drain);
}

static struct finding examine(const struct counter *counter, const struct charge *charge,
                              int64_t now_ms)
{
    struct timing timing = timing_for(charge);
    uint64_t size = charge->size;
    uint64_t held = counter_held(counter, &timing, now_ms);
    struct finding finding = {
        size, charge->drain, held < size ? size - held : 0, held + charge->cost <= size, 0,
        0,    held > size,
    };
    if (!finding.fits && charge->cost <= size)
        finding.wait_ms = counter_wait_ms(counter, &timing, now_ms, size - charge->cost);
    return finding;
}

static bool examine_seen(const struct check *check, int64_t redis_ms, struct finding *findings)
{
    bool fits = true;
    for (size_t i = 0; i < check->charge_count; i++) {
        const struct charge *charge = &check->charges[i];
        findings[i] = examine(&charge->tally->mirror->seen, charge, redis_ms);
        fits &= findings[i].fits || charge->advisory;
    }
    return fits;
}

static void conclude_shared(struct engine *engine, struct check *check, bool admitted,
                            int64_t redis_ms, struct finding *findings)
{
    for (size_t i = 0; i < check->charge_count; i++) {
        const struct charge *charge = &check->charges[i];
        struct timing timing = timing_for(charge);
        findings[i].reset_ms = counter_reset_ms(&charge->tally->mirror->seen, &timing, redis_ms);
        if (!admitted && is_paid_anyway(charge, &findings[i]))
            amend_counter(engine, check->client, check->lane, charge, 0, charge->cost);
    }
    conclude(engine, check, SOURCE_SHARED, admitted, findings, redis_ms);
}

bool decide_from_memory(struct engine *engine, struct check *check)
{
    struct moment now = lane_moment(check->lane);
    bool nearly_full = false;
    for (size_t i = 0; i < check->charge_count; i++) {
        const struct tally *tally = check->charges[i].tally;
        /* Units other than requests are usually estimates, which any node may be refunding. */
        if (now.node_ms - tally->mirror->seen_at_ms >= MEMORY_MS || check->charges[i].limit->unit)
            return false;
        nearly_full |= tally->fullness > TALLY_EXHAUSTED / 2;
    }
    struct finding findings[CHECK_CHARGES_MAX];
    if (check->peek || check->reserve || !nearly_full ||
        examine_seen(check, now.redis_ms, findings))
        return false;
    conclude_shared(engine, check, false, now.redis_ms, findings);
    return true;
}

void decide_shared(struct engine *engine, struct check *check, bool admitted, int64_t redis_ms)
{
    struct finding findings[CHECK_CHARGES_MAX];
    examine_seen(check, redis_ms, findings);
    if (admitted && !check->peek) {
        for (size_t i = 0; i < check->charge_count; i++) {
            const struct charge *charge = &check->charges[i];
            struct timing timing = timing_for(charge);
            counter_charge(&charge->tally->mirror->seen, &timing, redis_ms, charge->cost);
            table_recount(&engine->table, charge->tally);
            ledger_note(engine, charge->tally, check->client->fail_closed);
        }
        if (check->client->fail_closed) {
            check->lane->epoch.admitted_ms = redis_ms;
            engine->ledger.node_unsaved = true;
        }
    }
    if (check->done)
        conclude_shared(engine, check, admitted, redis_ms, findings);
}

/* Narrows a finding by the rule that no node grants quota which it saw spent:
 *
 *     seen + roster * unpaid + cost <= size
 *
 * as if every node on the roster had spent as much as this one since Redis last spoke. What is owed
 * is part of what is owned, but only the latter drains and is refunded, so the lesser counts. */
static void heed_seen(struct finding *finding, const struct charge *charge,
                      const struct charge *share, uint64_t roster, struct moment now)
{
    const struct tally *tally = charge->tally;
    const struct mirror *mirror = tally->mirror;
    struct timing whole = timing_for(charge);
    struct timing own = timing_for(share);
    uint64_t seen = counter_held(&mirror->seen, &whole, now.redis_ms);
    uint64_t owed = counter_held(&mirror->owed, &tally->meter->timing, now.node_ms);
    uint64_t owned = counter_held(&tally->own, &own, now.node_ms);
    uint64_t unpaid = roster * MIN(owed, owned);
    uint64_t room = seen + unpaid < charge->size ? charge->size - seen - unpaid : 0;
    finding->room = MIN(finding->room, room);
    if (seen + unpaid + charge->cost <= charge->size || charge->cost > charge->size)
        return;

    /* Let what was seen fade first, being the older, and then as much as it takes of the rest. */
    uint64_t budget = charge->size - charge->cost;
    uint64_t unpaid_budget = MIN(unpaid, budget);
    int64_t seen_ms = counter_wait_ms(&mirror->seen, &whole, now.redis_ms, budget - unpaid_budget);
    int64_t owed_ms =
        counter_wait_ms(&mirror->owed, &tally->meter->timing, now.node_ms, unpaid_budget / roster);
    int64_t owned_ms = counter_wait_ms(&tally->own, &own, now.node_ms, unpaid_budget / roster);
    finding->fits = false;
    finding->wait_ms = MAX(MAX(finding->wait_ms, seen_ms), MIN(owed_ms, owned_ms));
}

struct charge decide_share(const struct engine *engine, const struct client *client,
                           const struct charge *charge, bool local)
{
    struct headcount nodes = share_headcount(charge->limit, engine->roster.count);
    struct charge share = *charge;
    share.size = share_size(client, local, charge->size, nodes);
    if (charge->drain)
        share.drain = share_size(client, local, charge->drain, nodes);
    return share;
}

static struct finding examine_share(const struct engine *engine, const struct check *check,
                                    const struct charge *charge, const struct charge *share,
                                    struct moment now)
{
    struct finding finding = examine(&charge->tally->own, share, now.node_ms);
    if (check->lane)
        heed_seen(&finding, charge, share,
                  share_headcount(charge->limit, engine->roster.count).roster, now);

    int64_t barred_ms = table_barred_ms(&engine->table, charge->tally, now.node_ms);
    if (barred_ms) {
        finding.room = 0;
        finding.fits = false;
        finding.wait_ms = MAX(finding.wait_ms, barred_ms);
    }
    return finding;
}

static void spend_share(struct engine *engine, struct lane *lane, const struct charge *share)
{
    struct tally *tally = share->tally;
    struct timing timing = timing_for(share);
    counter_charge(&tally->own, &timing, engine_now_ms(engine), share->cost);
    if (lane) {
        struct mirror *mirror = tally->mirror;
        if (!mirror->owed.count) {
            mirror->debt_id = rng_next(&engine->rng);
            engine->table.debtors++;
        }
        counter_charge(&mirror->owed, &tally->meter->timing, engine_now_ms(engine), share->cost);
        mirror->owes_more = true;
        reconcile_review(&engine->lanes[mirror->lane], mirror);
    }
    table_recount(&engine->table, tally);
    ledger_note(engine, tally, true);
}

static int64_t share_reset_ms(const struct charge *charge, const struct charge *share,
                              struct moment now)
{
    const struct tally *tally = charge->tally;
    struct timing own = timing_for(share);
    struct timing whole = timing_for(charge);
    int64_t own_ms = counter_reset_ms(&tally->own, &own, now.node_ms);
    int64_t seen_ms =
        tally->mirror ? counter_reset_ms(&tally->mirror->seen, &whole, now.redis_ms) : 0;
    return MAX(own_ms, seen_ms);
}

/* On this node's share: as a fallback if the check has a lane. */
void decide_locally(struct engine *engine, struct check *check)
{
    struct moment now = engine_moment(engine, check->lane);
    struct charge shares[CHECK_CHARGES_MAX];
    struct finding findings[CHECK_CHARGES_MAX];
    bool admitted = true;
    for (size_t i = 0; i < check->charge_count; i++) {
        const struct charge *charge = &check->charges[i];
        shares[i] = decide_share(engine, check->client, charge, !check->lane);
        tally_set_drain(charge->tally, shares[i].drain, now.node_ms);
        findings[i] = examine_share(engine, check, charge, &shares[i], now);
        admitted &= findings[i].fits || charge->advisory;
    }
    for (size_t i = 0; i < check->charge_count; i++) {
        if (admitted ? !check->peek && shares[i].cost : is_paid_anyway(&shares[i], &findings[i]))
            spend_share(engine, check->lane, &shares[i]);
        int64_t reset_ms = share_reset_ms(&check->charges[i], &shares[i], now);
        findings[i].reset_ms = MAX(reset_ms, findings[i].wait_ms);
    }
    conclude(engine, check, check->lane ? SOURCE_FALLBACK : SOURCE_LOCAL, admitted, findings,
             now.redis_ms);
}

void decide_without_redis(struct engine *engine, struct check *check)
{
    assert(check->done);
    if (decide_if_barred(engine, check))
        return;
    if (!check->client->fail_closed)
        decide_locally(engine, check);
    else if (is_advisory(check))
        decide_unlimited(engine, check);
    else if (exceeds_a_limit(check))
        deliver_uncounted(engine, check, REASON_COST_EXCEEDS_LIMIT, 0);
    else
        deliver_uncounted(engine, check, REASON_STORE_UNAVAILABLE, PROBE_INTERVAL_MS);
}
