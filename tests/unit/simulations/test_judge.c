/* Each test tells the judge a story that keeps a promise, and then one more answer that breaks it.
 */
#include "base/rng.h"
#include "simulations/judge.h"
#include "simulations/spending.h"
#include "simulations/virtual/run.h"
#include "tests/unit/unit.h"

enum { OPEN, CLOSED, LIMIT = 10 };

static struct scenario *scenario;
static struct record *record;
static struct judge *judge;
static int64_t now_ms;

static void begin(void)
{
    scenario =
        scenario_parse("story",
                       STR("nodes: 5\nduration: 1h\npolicies:\n clients:\n"
                           "  open: {limits: [{limit: 10, window: 1h, algorithm: strict}]}\n"
                           "  closed: {on_outage: closed, limits: [{limit: 10, window: 1h}]}\n"
                           "traffic: [{client: open, rate: 1/s}, {client: closed, rate: 1/s}]\n"),
                       &(struct error){0});
    record = record_new(scenario);
    judge = judge_new(record, VIRTUAL_ORIGIN_MS, 0);
    now_ms = 0;
}

static void end_with(const char *rule)
{
    judge_free(judge);
    assert_int_equal(record->violation_count, 1);
    assert_string_equal(record->violations[0].rule, rule);
    assert_int_equal(record->violations[0].at_ms, now_ms);
    record_free(record);
    scenario_free(scenario);
}

static void strike(const char *sentence)
{
    struct fault fault;
    assert_true(fault_parse(&fault, str_from(sentence), &(size_t){5}, &(struct error){0}));
    judge_fault(judge, &fault, now_ms += 1000);
}

static struct inquiry *ask(size_t flow)
{
    return judge_ask(judge, &(struct arrival){.flow = flow}, false, now_ms += 1000);
}

static struct answer admission(size_t node, enum source source, uint64_t size, uint64_t remaining)
{
    return (struct answer){.node = node,
                           .source = source,
                           .allowed = true,
                           .at_once = true,
                           .standing_count = 1,
                           .standings = {{size, remaining}}};
}

static void tell(size_t flow, struct answer answer)
{
    struct inquiry *inquiry = ask(flow);
    judge_answer(judge, inquiry, &answer, now_ms);
}

static void spend_shared(size_t flow, size_t node, uint64_t count)
{
    for (uint64_t i = 1; i <= count; i++)
        tell(flow, admission(node, SOURCE_SHARED, LIMIT, LIMIT - i));
}

TEST(a_charge_that_redis_dropped_is_caught)
{
    begin();
    spend_shared(OPEN, 0, 3);
    tell(OPEN, admission(1, SOURCE_SHARED, LIMIT, 7));
    end_with("exact");
}

TEST(a_refusal_with_room_left_is_caught)
{
    begin();
    struct answer answer = admission(0, SOURCE_SHARED, LIMIT, LIMIT);
    answer.reason = REASON_OVER_LIMIT;
    tell(OPEN, answer);
    end_with("exact");
}

TEST(a_debt_charged_twice_or_never_is_caught)
{
    for (uint64_t charged = 0; charged <= 2; charged += 2) {
        begin();
        strike("stop redis");
        tell(OPEN, admission(0, SOURCE_FALLBACK, 1, 0));
        strike("start redis");
        now_ms += 2000;
        tell(OPEN, admission(1, SOURCE_SHARED, LIMIT, LIMIT - charged - 1));
        end_with(charged ? "charged once" : "exact");
    }
}

TEST(a_lost_reply_may_count_or_not_but_only_once)
{
    begin();
    struct inquiry *inquiry = ask(OPEN);
    strike("crash n1");
    judge_lose(judge, inquiry, 0, now_ms);
    tell(OPEN, admission(1, SOURCE_SHARED, LIMIT, 9));
    tell(OPEN, admission(1, SOURCE_SHARED, LIMIT, 7));
    tell(OPEN, admission(1, SOURCE_SHARED, LIMIT, 5));
    end_with("charged once");
}

TEST(dividing_by_the_live_alone_is_caught)
{
    begin();
    strike("stop redis");
    for (uint64_t spent = 1; spent <= 2; spent++)
        tell(OPEN, admission(0, SOURCE_FALLBACK, 5, 5 - spent));
    strike("start redis");
    now_ms -= 1000;
    tell(OPEN, admission(0, SOURCE_FALLBACK, 5, 2));
    end_with("bounded");
}

TEST(granting_in_fallback_what_was_seen_spent_is_caught)
{
    begin();
    spend_shared(OPEN, 0, LIMIT);
    struct answer refusal = admission(1, SOURCE_SHARED, LIMIT, 0);
    refusal.reason = REASON_OVER_LIMIT;
    tell(OPEN, refusal);
    strike("stop redis");
    tell(OPEN, admission(2, SOURCE_FALLBACK, 1, 0)); /* it never looked */
    tell(OPEN, admission(1, SOURCE_FALLBACK, 1, 0));
    end_with("no fresh quota");
}

TEST(fresh_quota_after_a_loss_is_caught_for_a_fail_closed_client)
{
    begin();
    spend_shared(OPEN, 0, LIMIT);
    spend_shared(CLOSED, 0, LIMIT);
    strike("empty redis");
    spend_shared(OPEN, 1, 1);
    spend_shared(CLOSED, 1, 1);
    end_with("no fresh quota");
}

TEST(a_fail_closed_client_admitted_without_redis_is_caught)
{
    begin();
    strike("stop redis");
    tell(CLOSED, (struct answer){.source = SOURCE_NONE, .reason = REASON_STORE_UNAVAILABLE});
    tell(CLOSED, (struct answer){.source = SOURCE_NONE, .allowed = true});
    end_with("bounded");
}

TEST(a_slow_recovery_is_caught)
{
    begin();
    strike("silence redis");
    strike("start redis");
    for (size_t node = 0; node < 3; node++)
        tell(OPEN, admission(node, SOURCE_FALLBACK, 1, 0));
    end_with("recovered");
}

TEST(a_late_or_missing_answer_is_caught)
{
    begin();
    const struct answer answer = admission(0, SOURCE_SHARED, LIMIT, 9);
    struct inquiry *inquiry = ask(OPEN);
    judge_answer(judge, inquiry, &answer, now_ms += 150);
    end_with("answered");

    begin();
    inquiry = ask(OPEN);
    judge_lose(judge, inquiry, 0, now_ms);
    end_with("answered");
}

TEST(a_false_death_is_caught)
{
    begin();
    const struct sample sample = {.state = NODE_UP, .cluster = {4, 5}};
    strike("split n1");
    judge_sample(judge, 1, &sample, now_ms);
    strike("heal");
    judge_sample(judge, 1, &sample, now_ms += 60000);
    end_with("membership");
}

TEST(the_books_agree_with_the_counter_where_it_merges_nothing)
{
    struct rng rng = {1};
    const struct rule rule = {.algorithm = ALGORITHM_SLIDING, .window_ms = 1000, .margin_ms = 300};
    const struct timing timing = timing_of(&rule, 0, &(int64_t){0});
    struct spending spending = {0};
    struct counter counter = {0};
    for (int64_t at_ms = 10000; at_ms < 100000; at_ms += (int64_t)rng_below(&rng, 700)) {
        uint64_t exact = (uint64_t)spending_held(&spending, &timing, SPAN_ALL, at_ms);
        assert_in_range(counter_held(&counter, &timing, at_ms), exact, exact + 1);
        spending_add(&spending, at_ms, 100);
        counter_charge(&counter, &timing, at_ms, 100);
    }
    spending_clear(&spending);
    counter_clear(&counter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_charge_that_redis_dropped_is_caught),
        cmocka_unit_test(a_refusal_with_room_left_is_caught),
        cmocka_unit_test(a_debt_charged_twice_or_never_is_caught),
        cmocka_unit_test(a_lost_reply_may_count_or_not_but_only_once),
        cmocka_unit_test(dividing_by_the_live_alone_is_caught),
        cmocka_unit_test(granting_in_fallback_what_was_seen_spent_is_caught),
        cmocka_unit_test(fresh_quota_after_a_loss_is_caught_for_a_fail_closed_client),
        cmocka_unit_test(a_fail_closed_client_admitted_without_redis_is_caught),
        cmocka_unit_test(a_slow_recovery_is_caught),
        cmocka_unit_test(a_late_or_missing_answer_is_caught),
        cmocka_unit_test(a_false_death_is_caught),
        cmocka_unit_test(the_books_agree_with_the_counter_where_it_merges_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
