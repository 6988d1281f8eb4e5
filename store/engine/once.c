/* Idempotency keys. A visit claims its key, on this node and then in Redis, before any attempt, and
 * leaves its answer there for a retry to find. While Redis is away, and under local counting, only
 * this node's memory is asked; answers given in fallback go to Redis when it returns.
 *
 *     errands   life_ms[6] value (a run), on the key's digest
 *     a claim   'P' fingerprint[8]
 *     answer    'A' fingerprint[8] id[16] source[1] reason[1] allowed[1] retry_after_ms[6]
 *               waited_ms[6] ticket (a run) tightest[1], and for each standing:
 *               limit (a run) size[6] refill[6] remaining[6] reset_ms[6] exceeded[1] */
#include <sodium.h>

#include "store/engine/visit.h"

enum {
    ANSWER_LIFE_MS = 15 * MS_PER_MINUTE,
    /* A claim outlasts its visit by this much at most, if the node dies. */
    CLAIM_SLACK_MS = 1000,
    RETRY_MS = 10,
    /* Answers may not take the room that settlements need while Redis is away. */
    DEFERRED_ANSWERS_MAX = ENGINE_DEFERRED_MAX / 2,
};

static int64_t claim_life_ms(const struct engine *engine, const struct visit *visit)
{
    int64_t wait_ms = MAX(visit->wait_until_us - engine->now_us, 0) / US_PER_MS;
    return wait_ms + 2 * engine->options.redis_timeout_ms + CLAIM_SLACK_MS;
}

void once_init(struct engine *engine, struct visit *visit, const struct check_terms *terms)
{
    const struct check_request *request = &visit->request;
    struct buf bytes = {0};
    bytes_add_run(&bytes, visit->client->name);
    bytes_add_run(&bytes, request->caller);
    bytes_add_run(&bytes, request->idempotency_key);
    crypto_generichash(visit->digest, sizeof visit->digest, (const unsigned char *)bytes.data,
                       bytes.len, NULL, 0);

    /* Sums, so that the order of fields does not matter. */
    visit->fingerprint = hash_stable(request->plan) + request->reserve;
    for (size_t i = 0; i < request->key_count; i++)
        visit->fingerprint +=
            hash_stable(request->keys[i].name) * (hash_stable(request->keys[i].value) | 1);
    for (size_t i = 0; i < visit->client->unit_count; i++)
        visit->fingerprint += (hash_stable(visit->client->units[i]) | 1) * terms->costs[i];
    buf_free(&bytes);

    visit->once = ONCE_UNCLAIMED;
    visit->lane =
        intake_lane(engine, visit->client, terms->charge_count ? terms->charges[0].key : STR(""));
    visit->claim_until_us = MAX(visit->wait_until_us, engine->now_us + engine_timeout_us(engine));
    visit->claim_until_us = MIN(visit->claim_until_us, request->deadline_ms * US_PER_MS);
}

static void begin_value(struct buf *value, char kind, const struct visit *visit)
{
    buf_add_char(value, kind);
    bytes_add(value, 8, visit->fingerprint);
}

static struct errand *make_errand(enum errand_kind kind, const struct visit *visit, int64_t life_ms,
                                  struct str value)
{
    struct errand *errand = errand_new(kind);
    size_t start = bytes_begin_run(&errand->keys);
    name_by_id(visit->lane, visit->client->name, STR("once:"), visit->digest, &errand->keys);
    bytes_end_run(&errand->keys, start);
    bytes_add(&errand->argument, COUNTER_FIELD_SIZE, (uint64_t)life_ms);
    bytes_add_run(&errand->argument, value);
    return errand;
}

static void encode_answer(const struct decision *decision, struct buf *out)
{
    buf_add(out, (struct str){(const char *)decision->id, sizeof decision->id});
    bytes_add(out, 1, decision->source);
    bytes_add(out, 1, decision->reason);
    bytes_add(out, 1, decision->allowed);
    bytes_add(out, COUNTER_FIELD_SIZE, (uint64_t)decision->retry_after_ms);
    bytes_add(out, COUNTER_FIELD_SIZE, (uint64_t)decision->waited_ms);
    bytes_add_run(out, decision->ticket);
    bytes_add(out, 1, decision->tightest);
    for (size_t i = 0; i < decision->standing_count; i++) {
        const struct standing *standing = &decision->standings[i];
        bytes_add_run(out, standing->limit->name);
        bytes_add(out, COUNTER_FIELD_SIZE, standing->size);
        bytes_add(out, COUNTER_FIELD_SIZE, standing->refill);
        bytes_add(out, COUNTER_FIELD_SIZE, standing->remaining);
        bytes_add(out, COUNTER_FIELD_SIZE, (uint64_t)standing->reset_ms);
        bytes_add(out, 1, standing->exceeded);
    }
}

/* A limit that the policy has since lost is left out. */
static bool decode_answer(struct decision *decision, struct bytes_reader *reader)
{
    bytes_read_into(reader, decision->id, sizeof decision->id);
    decision->source = (enum source)bytes_read(reader, 1);
    decision->reason = (enum reason)bytes_read(reader, 1);
    decision->allowed = bytes_read(reader, 1);
    decision->retry_after_ms = (int64_t)bytes_read(reader, COUNTER_FIELD_SIZE);
    decision->waited_ms = (int64_t)bytes_read(reader, COUNTER_FIELD_SIZE);
    decision->ticket = bytes_read_run(reader);
    size_t tightest = bytes_read(reader, 1);
    for (size_t i = 0; reader->rest.len && !reader->failed && i < POLICY_LIMITS_MAX; i++) {
        struct standing *standing = &decision->standings[decision->standing_count];
        standing->limit = client_limit(decision->client, bytes_read_run(reader));
        standing->size = bytes_read(reader, COUNTER_FIELD_SIZE);
        standing->refill = bytes_read(reader, COUNTER_FIELD_SIZE);
        standing->remaining = bytes_read(reader, COUNTER_FIELD_SIZE);
        standing->reset_ms = (int64_t)bytes_read(reader, COUNTER_FIELD_SIZE);
        standing->exceeded = bytes_read(reader, 1);
        if (standing->limit && i == tightest)
            decision->tightest = decision->standing_count;
        decision->standing_count += standing->limit != NULL;
    }
    return !reader->failed && decision->source < SOURCE_COUNT && decision->reason < REASON_COUNT;
}

/* Acts on another visit's claim or answer. */
static void meet(struct engine *engine, struct visit *visit, struct str value)
{
    struct bytes_reader reader = {value, false};
    bool answered = bytes_read(&reader, 1) == 'A';
    struct decision decision = {
        .at_ms = engine_now_ms(engine) + engine->clock_step_ms,
        .arrived_us = engine->now_us,
        .client = visit->client,
        .costs = visit->costs,
        .replayed = true,
    };
    int64_t retry_us = MIN(engine->now_us + (int64_t)RETRY_MS * US_PER_MS, visit->claim_until_us);
    visit->has_twin = true;
    if (bytes_read(&reader, 8) != visit->fingerprint)
        visit_fail(engine, visit, FAULT_KEY_REUSED);
    else if (answered && decode_answer(&decision, &reader))
        visit_finish(engine, visit, &decision);
    else if (answered || engine->now_us >= visit->claim_until_us)
        visit_fail(engine, visit, FAULT_IN_PROGRESS);
    else
        alarm_set(&engine->alarms, &visit->alarm, retry_us);
}

static void on_claim_answered(struct lane *lane, struct errand *errand, const struct str *reply)
{
    struct visit *visit = errand->context;
    visit->busy = false;
    if (reply && reply->len) {
        meet(lane->engine, visit, *reply);
        return;
    }
    if (!reply && visit->has_twin && lane->engine->now_us >= visit->claim_until_us) {
        visit_fail(lane->engine, visit, FAULT_IN_PROGRESS);
        return;
    }
    visit->once = ONCE_CLAIMED;
    alarm_set(&lane->engine->alarms, &visit->alarm, 0);
}

void once_claim(struct engine *engine, struct visit *visit)
{
    struct str known = memo_get(&engine->answers, visit->digest, engine_now_ms(engine));
    if (visit->once == ONCE_UNCLAIMED && known.len) {
        meet(engine, visit, known);
        return;
    }

    struct buf claim = {0};
    int64_t life_ms = claim_life_ms(engine, visit);
    begin_value(&claim, 'P', visit);
    memo_put(&engine->answers, visit->digest, buf_str(&claim), engine_now_ms(engine), life_ms);
    if (visit->lane) {
        struct errand *errand = make_errand(ERRAND_CLAIM, visit, life_ms, buf_str(&claim));
        errand->answer = on_claim_answered;
        errand->context = visit;
        errand->deadline_us = visit->claim_until_us;
        visit->once = ONCE_CLAIMED_HERE;
        visit->busy = true;
        errand_start(visit->lane, errand);
    } else {
        visit->once = ONCE_CLAIMED;
        alarm_set(&engine->alarms, &visit->alarm, 0);
    }
    buf_free(&claim);
}

void once_finish(struct engine *engine, struct visit *visit, const struct decision *decision)
{
    if (visit->once < ONCE_CLAIMED_HERE)
        return;
    /* A refusal for want of Redis decided nothing, and its retry deserves a real try. */
    struct buf value = {0};
    if (!decision->fault && decision->reason != REASON_STORE_UNAVAILABLE) {
        begin_value(&value, 'A', visit);
        encode_answer(decision, &value);
    }
    memo_put(&engine->answers, visit->digest, buf_str(&value), engine_now_ms(engine),
             ANSWER_LIFE_MS);
    if (visit->lane && visit->once == ONCE_CLAIMED) {
        struct errand *errand =
            make_errand(ERRAND_REMEMBER, visit, ANSWER_LIFE_MS, buf_str(&value));
        if (value.len && engine->deferred_count + engine->errand_count < DEFERRED_ANSWERS_MAX)
            errand->keep_until_ms = engine_now_ms(engine) + ANSWER_LIFE_MS;
        errand_start(visit->lane, errand);
    }
    buf_free(&value);
}
