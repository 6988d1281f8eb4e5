/* Batches, deadlines and the breaker. */
#include <stdio.h>

#include "tests/unit/store/rig.h"

static struct rig_node *const n1 = &rig.nodes[0];

static void start(size_t nodes, const char *client)
{
    rig_set_policies("c: {%s}", client);
    rig_start_cluster(nodes);
}

TEST(checks_of_one_turn_share_a_call_and_are_decided_in_order)
{
    start(1, "limits: [{limit: 10, window: 1h, per: key}]");
    struct rig_answer answers[30];
    for (size_t i = 0; i < COUNT_OF(answers); i++)
        rig_submit(n1, i % 15 < 12 ? "a" : "b", 1, false, &answers[i]);
    rig_run(0);
    assert_int_equal(n1->calls[SCRIPT_CHECK], 1);
    for (size_t i = 0; i < COUNT_OF(answers); i++)
        assert_int_equal(answers[i].allowed, i < 10 || i % 15 >= 12);
    assert_int_equal(answers[3].remaining, 6);
    assert_int_equal(answers[29].remaining, 4);
}

TEST(more_checks_than_fit_one_call_are_all_decided)
{
    start(1, "limits: [{name: each, limit: 1, window: 1h, per: key},"
             "         {name: all, limit: 20000, window: 1h}]");
    static struct rig_answer answers[30000];
    for (size_t i = 0; i < COUNT_OF(answers); i++) {
        char key[24];
        (void)snprintf(key, sizeof key, "%zu", i);
        rig_submit(n1, key, 1, false, &answers[i]);
    }
    rig_run(0);
    for (size_t i = 0; i < COUNT_OF(answers); i++) {
        assert_true(answers[i].given && answers[i].source == SOURCE_SHARED);
        assert_int_equal(answers[i].allowed, i < 20000);
    }
}

TEST(an_exhausted_counter_is_refused_without_asking_but_not_for_long)
{
    start(1, "limits: [{limit: 2, window: 1h}]");
    assert_int_equal(rig_spend(n1, "k", 50), 2);
    assert_int_equal(n1->calls[SCRIPT_CHECK], 2);
    rig_run(100);
    assert_false(rig_check(n1, "k", 1).allowed);
    assert_int_equal(n1->calls[SCRIPT_CHECK], 3);
}

TEST(a_retry_at_the_given_time_is_allowed_and_not_before)
{
    static const char *const clients[] = {
        "limits: [{limit: 7, window: 3s}]",
        "limits: [{limit: 7, window: 3s, algorithm: strict, margin: 40ms}]",
        "limits: [{name: a, limit: 7, window: 3s}, {name: b, limit: 9, window: 7s}]",
        "limits: [{limit: 7, window: 3s, algorithm: fixed}]",
        "limits: [{limit: 7, window: 3s, burst: 3}]",
        "counting: local, limits: [{limit: 7, window: 3s, burst: 3}]",
        "counting: local, limits: [{limit: 7, window: 3s}]",
    };
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        rig_reset(NULL);
        n1->skew_ms = 90000;
        start(1, clients[i]);
        for (size_t round = 0; round < 6; round++) {
            rig_spend(n1, "k", 7);
            struct rig_answer refusal = rig_check(n1, "k", 2);
            assert_int_equal(refusal.reason, REASON_OVER_LIMIT);
            rig_run(refusal.retry_after_ms - 1);
            assert_false(rig_check(n1, "k", 2).allowed);
            rig_run(1);
            assert_true(rig_check(n1, "k", 2).allowed);
        }
    }
}

TEST(a_longer_window_keeps_the_counter_alive_in_redis)
{
    start(1, "limits: [{limit: 5, window: 2s}]");
    assert_int_equal(rig_spend(n1, "k", 5), 5);
    rig_set_policies("c: {limits: [{limit: 5, window: 1h}]}");
    rig_run(0);
    redisReply *names = timed_redis_command(&rig.redis, "KEYS *}:c:default:");
    redisReply *expiry = timed_redis_command(&rig.redis, "PEXPIRETIME %s", names->element[0]->str);
    assert_int_equal(expiry->integer, TIMED_REDIS_START_MS + 7200000);
    freeReplyObject(expiry);
    freeReplyObject(names);
    rig_run(10000);
    assert_false(rig_check(n1, "k", 1).allowed);
}

TEST(silence_is_answered_at_the_deadline_and_three_failures_open_the_breaker)
{
    start(1, "limits: [{limit: 100, window: 1h}]");
    n1->path = RIG_SILENT;
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(engine_status(n1->engine).redis.breaker, BREAKER_CLOSED);
        int64_t asked_ms = rig.now_ms;
        struct rig_answer answer = rig_check(n1, "k", 1);
        assert_int_equal(answer.source, SOURCE_FALLBACK);
        assert_int_equal(answer.at_ms - asked_ms, RIG_TIMEOUT_MS);
    }
    assert_int_equal(engine_status(n1->engine).mode, MODE_FALLBACK);
    assert_int_equal(n1->calls[SCRIPT_CHECK], 1);

    struct rig_answer answer;
    rig_submit(n1, "k", 1, false, &answer);
    assert_true(answer.given);
}

TEST(shared_counting_resumes_within_a_probe_of_any_healing)
{
    start(1, "limits: [{limit: 100, window: 1h}]");
    for (int64_t outage_ms = 2000; outage_ms < 6000; outage_ms += 333) {
        n1->path = outage_ms % 2 ? RIG_SILENT : RIG_REFUSED;
        rig_run(outage_ms);
        assert_int_equal(engine_status(n1->engine).mode, MODE_FALLBACK);
        n1->path = RIG_CLEAR;
        rig_run(2000);
        assert_int_equal(rig_peek(n1, "k").source, SOURCE_SHARED);
    }
}

TEST(a_call_that_arrives_past_its_deadline_charges_nothing_and_goes_again)
{
    start(1, "limits: [{limit: 100, window: 1h}]");
    rig_run(1);
    rig_jump(500); /* only Redis's clock steps */
    n1->skew_ms = -500;
    struct rig_answer answer = rig_check(n1, "k", 1);
    assert_int_equal(n1->calls[SCRIPT_CHECK], 2);
    assert_int_equal(answer.source, SOURCE_SHARED);
    assert_int_equal(answer.remaining, 99);
}

TEST(a_node_that_stalls_reads_the_reply_before_it_blames_redis)
{
    start(1, "on_outage: closed, limits: [{limit: 100, window: 1h}]");
    struct rig_answer answer;
    rig_submit(n1, "k", 1, false, &answer);
    engine_tick(n1->engine, rig_clock_us(n1));
    rig_jump(500);
    rig_run(10);
    assert_true(answer.allowed);
    assert_int_equal(engine_status(n1->engine).redis.failures, 0);
}

/* How long a lone check waits behind a call that is in flight. */
static int64_t wait_behind_call_ms(int64_t trip_ms)
{
    rig_reset(NULL);
    n1->path = RIG_SILENT;
    rig_set_policies("c: {limits: [{limit: 100, window: 1h}]}");
    rig_start(n1);
    n1->path = RIG_CLEAR;
    rig_step(n1);
    engine_tick(n1->engine, rig_clock_us(n1));
    rig_jump(trip_ms);
    rig_step(n1);

    struct rig_answer answers[2];
    n1->path = RIG_SILENT;
    for (size_t i = 0; i < COUNT_OF(answers); i++) {
        rig_submit(n1, "k", 1, false, &answers[i]);
        rig_run(0);
    }
    int64_t waited_ms = 0;
    for (; n1->calls[SCRIPT_CHECK] < 2 && waited_ms < RIG_TIMEOUT_MS; waited_ms++)
        rig_run(1);
    rig_crash(n1);
    return waited_ms;
}

TEST(a_check_gathers_behind_a_call_for_less_long_when_redis_is_distant)
{
    assert_int_equal(wait_behind_call_ms(0), RIG_TIMEOUT_MS / 8 + 1);
    assert_int_equal(wait_behind_call_ms(16), 2);
}

TEST(checks_that_wait_at_shutdown_are_answered)
{
    start(1, "on_outage: closed, limits: [{limit: 100, window: 1h}]");
    struct rig_answer sent;
    struct rig_answer unsent;
    n1->path = RIG_SILENT;
    rig_submit(n1, "k", 1, false, &sent);
    rig_run(0);
    rig_submit(n1, "k", 1, false, &unsent);
    rig_crash(n1);
    assert_int_equal(sent.reason, REASON_STORE_UNAVAILABLE);
    assert_int_equal(unsent.reason, REASON_STORE_UNAVAILABLE);
}

TEST(a_malformed_reply_is_a_failure_and_not_a_verdict)
{
    start(1, "on_outage: closed, limits: [{limit: 100, window: 1h}]");
    struct rig_answer answer;
    n1->path = RIG_SILENT;
    rig_submit(n1, "k", 1, false, &answer);
    rig_run(0);
    const struct str items[] = {STR("\0\0\0\0\0\0\0\0\0"), STR("no counter")};
    engine_replied(n1->engine, 0, (struct script_reply){items, 2}, rig.now_ms * 1000);
    assert_int_equal(answer.reason, REASON_STORE_UNAVAILABLE);
    assert_string_equal(engine_status(n1->engine).redis.last_error, "its reply is malformed");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(checks_of_one_turn_share_a_call_and_are_decided_in_order),
        RIG_TEST(more_checks_than_fit_one_call_are_all_decided),
        RIG_TEST(an_exhausted_counter_is_refused_without_asking_but_not_for_long),
        RIG_TEST(a_retry_at_the_given_time_is_allowed_and_not_before),
        RIG_TEST(a_longer_window_keeps_the_counter_alive_in_redis),
        RIG_TEST(silence_is_answered_at_the_deadline_and_three_failures_open_the_breaker),
        RIG_TEST(shared_counting_resumes_within_a_probe_of_any_healing),
        RIG_TEST(a_call_that_arrives_past_its_deadline_charges_nothing_and_goes_again),
        RIG_TEST(a_node_that_stalls_reads_the_reply_before_it_blames_redis),
        RIG_TEST(a_check_gathers_behind_a_call_for_less_long_when_redis_is_distant),
        RIG_TEST(checks_that_wait_at_shutdown_are_answered),
        RIG_TEST(a_malformed_reply_is_a_failure_and_not_a_verdict),
    };
    return cmocka_run_group_tests(tests, rig_group_setup, rig_group_teardown);
}
