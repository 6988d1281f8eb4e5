/* Each test tells the provider a story that keeps a rule, and then one more answer that breaks it.
 */
#include "simulations/provider.h"
#include "tests/unit/unit.h"

enum { TOKENS, BUCKET, SEATS, DAILY, PATIENT, PAUSE };

static const char story[] =
    "nodes: 2\nduration: 1d\nstarts: 2027-03-28T00:00:00Z\npolicies:\n clients:\n"
    "  tokens: {limits: [{limit: 10, window: 1h, algorithm: strict, unit: t}]}\n"
    "  bucket: {limits: [{limit: 1, window: 1s, burst: 2}]}\n"
    "  seats: {on_outage: closed, limits: [{concurrent: 1, lease: 10s}]}\n"
    "  daily: {limits: [{limit: 1, window: day, timezone: Europe/London}]}\n"
    "  roomy: {limits: [{limit: 100, window: 1h}]}\n"
    "traffic:\n"
    "- {client: tokens, rate: 1/h, cost: {t: 6}, settle: {t: 1}}\n"
    "- {client: bucket, rate: 1/h}\n- {client: seats, rate: 1/h, lasts: 1m}\n"
    "- {client: daily, rate: 1/h}\n"
    "- {client: roomy, rate: 1/h, wait: 5s}\n- {client: roomy, name: p, rate: 1/h, pause: 9s}\n";

static struct scenario *scenario;
static struct record *record;
static struct judge *judge;
static struct provider *provider;
static struct outcall calls[8];
static size_t call_count;

static void begin(void)
{
    scenario = scenario_parse("story", str_from(story), &(struct error){0});
    record = record_new(scenario);
    judge = judge_new(record, scenario->starts_ms, 0);
    provider = provider_new(record, judge, scenario->starts_ms);
    call_count = 0;
}

static void end_with(const char *rule, int64_t at_ms)
{
    assert_int_equal(record->violation_count, 1);
    assert_string_equal(record->violations[0].rule, rule);
    assert_int_equal(record->violations[0].at_ms, at_ms);
    provider_free(provider);
    judge_free(judge);
    record_free(record);
    scenario_free(scenario);
}

static struct outcall *ask(size_t flow, int64_t now_ms)
{
    struct outcall *call = &calls[call_count++];
    *call = (struct outcall){.arrival = {now_ms * 1000, flow, 0}, .asked_ms = now_ms};
    provider_ask(provider, call);
    return call;
}

static struct outcall *retry(const struct outcall *first, int64_t now_ms)
{
    struct outcall *call = ask(first->arrival.flow, now_ms);
    call->repeats = first;
    return call;
}

static struct outcall *allow(struct outcall *call, enum source source, int64_t now_ms)
{
    provider_answer(provider, call, &(struct decision){.allowed = true, .source = source}, now_ms);
    return call;
}

static struct outcall *admit(size_t flow, int64_t now_ms)
{
    return allow(ask(flow, now_ms), SOURCE_SHARED, now_ms);
}

TEST(only_a_settlement_makes_room)
{
    begin();
    admit(TOKENS, 1000)->is_settled = true;
    admit(TOKENS, 2000);
    admit(TOKENS, 3000);
    end_with("exact", 3000);
}

TEST(a_bucket_refills_no_faster_than_its_rate)
{
    begin();
    admit(BUCKET, 5000);
    admit(BUCKET, 5000);
    admit(BUCKET, 6000);
    admit(BUCKET, 6900);
    end_with("exact", 6900);
}

TEST(a_renewed_lease_is_still_held)
{
    begin();
    admit(SEATS, 1000);
    provider_amend(provider, admit(SEATS, 11000), &(struct amendment){.renew = true}, 20000);
    admit(SEATS, 29000);
    end_with("exact", 29000);
}

TEST(a_closed_client_has_no_share)
{
    begin();
    allow(ask(SEATS, 1000), SOURCE_FALLBACK, 1000);
    end_with("bounded", 1000);
}

TEST(a_short_day_ends_at_its_own_midnight)
{
    const int64_t midnight_ms = INT64_C(23) * 3600 * 1000;
    begin();
    admit(DAILY, midnight_ms - 1000);
    admit(DAILY, midnight_ms + 1000);
    admit(DAILY, midnight_ms + 2000);
    end_with("exact", midnight_ms + 2000);
}

TEST(a_waiter_may_not_be_overtaken)
{
    begin();
    struct outcall *first = ask(PATIENT, 1000);
    ask(PATIENT, 2000);
    allow(first, SOURCE_SHARED, 2500);
    admit(PATIENT, 3000);
    end_with("in order", 3000);
}

TEST(a_wait_has_an_end)
{
    begin();
    allow(ask(PATIENT, 1000), SOURCE_SHARED, 6000);
    allow(ask(PATIENT, 7000), SOURCE_SHARED, 13000);
    end_with("answered", 13000);
}

TEST(a_caller_that_has_gone_is_not_charged)
{
    begin();
    struct outcall *call = ask(PATIENT, 1000);
    call->hung_up_ms = 2000;
    allow(call, SOURCE_SHARED, 3000);
    end_with("hung up", 3000);
}

TEST(a_shared_pause_binds_other_nodes_that_reach_redis)
{
    begin();
    provider_pause(provider, &(struct outcall){.arrival.flow = PAUSE, .node = 1}, true, 1000, 9000);
    allow(ask(PATIENT, 2000), SOURCE_FALLBACK, 2000);
    admit(PATIENT, 3000);
    end_with("paused", 3000);
}

TEST(a_retry_is_not_decided_again)
{
    begin();
    struct outcall *call = admit(PATIENT, 60000);
    provider_answer(provider, retry(call, 60010), &(struct decision){.replayed = true}, 60010);
    allow(retry(call, 60020), SOURCE_SHARED, 60020);
    end_with("charged once", 60020);
}

TEST(a_retry_that_is_decided_afresh_spends_again)
{
    begin();
    struct outcall *call = allow(ask(BUCKET, 1000), SOURCE_FALLBACK, 1000);
    allow(retry(call, 1020), SOURCE_FALLBACK, 1020);
    end_with("bounded", 1020);
}

TEST(a_ticket_is_not_settled_twice)
{
    begin();
    struct outcall *call = admit(TOKENS, 1000);
    provider_amend(provider, call, &(struct amendment){.result = AMEND_APPLIED}, 2000);
    provider_amend(provider, call, &(struct amendment){.result = AMEND_SETTLED}, 3000);
    provider_amend(provider, call, &(struct amendment){.result = AMEND_APPLIED}, 4000);
    end_with("charged once", 4000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_settlement_makes_room),
        cmocka_unit_test(a_bucket_refills_no_faster_than_its_rate),
        cmocka_unit_test(a_renewed_lease_is_still_held),
        cmocka_unit_test(a_closed_client_has_no_share),
        cmocka_unit_test(a_short_day_ends_at_its_own_midnight),
        cmocka_unit_test(a_waiter_may_not_be_overtaken),
        cmocka_unit_test(a_wait_has_an_end),
        cmocka_unit_test(a_caller_that_has_gone_is_not_charged),
        cmocka_unit_test(a_shared_pause_binds_other_nodes_that_reach_redis),
        cmocka_unit_test(a_retry_is_not_decided_again),
        cmocka_unit_test(a_retry_that_is_decided_afresh_spends_again),
        cmocka_unit_test(a_ticket_is_not_settled_twice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
