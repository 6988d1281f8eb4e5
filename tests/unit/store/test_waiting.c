/* Checks that wait for room, and pauses. */
#include "tests/unit/store/rig.h"

#define STRICT "{limit: 10, window: 1s, algorithm: strict}"

static struct rig_node *const n1 = &rig.nodes[0];
static struct rig_node *const n2 = &rig.nodes[1];

static void start(const char *options, const char *limits)
{
    rig_set_policies("c: {%s limits: [%s]}", options, limits);
    rig_start_cluster(2);
}

static void wait_for(const char *key, uint64_t cost, int64_t wait_ms, struct rig_answer *answer)
{
    struct check_request request = {
        .wait_ms = wait_ms,
        .key_count = 1,
        .keys = {{STR("key"), str_from(key)}},
        .cost_count = 1,
        .costs = {{STR("requests"), cost}},
    };
    rig_submit_request(n1, &request, answer);
    rig_run(0);
}

static void on_paused(void *shared, int64_t for_ms, bool is_shared)
{
    assert_true(for_ms > 0 && for_ms <= ENGINE_PAUSE_MAX_MS);
    *(int *)shared = is_shared;
}

/* Returns whether Redis took it. */
static bool pause_client(struct rig_node *node, const char *key, int64_t for_ms)
{
    int shared = -1;
    struct error error;
    assert_int_equal(engine_pause(node->engine, catalog_find(rig.policies.clients, STR("c")),
                                  str_from(key), for_ms, on_paused, &shared, rig_clock_us(node),
                                  &error),
                     ENGINE_ACCEPTED);
    rig_run(0);
    assert_int_not_equal(shared, -1);
    return shared;
}

TEST(waiters_go_in_order_as_soon_as_there_is_room_and_share_their_calls)
{
    static const char *const options[] = {"", "counting: local,"};
    for (size_t mode = 0; mode < COUNT_OF(options); mode++) {
        rig_reset(NULL);
        rig_set_policies("c: {%s limits: [{limit: 100, window: 1s, algorithm: strict}]}",
                         options[mode]);
        rig_start_cluster(1);
        static struct rig_answer answers[500];
        int64_t start_ms = rig.now_ms;
        for (size_t i = 0; i < COUNT_OF(answers); i++)
            wait_for("k", 1, 10000, &answers[i]);
        n1->calls[SCRIPT_CHECK] = 0;
        rig_run(5000);
        for (size_t i = 0; i < COUNT_OF(answers); i++) {
            assert_true(answers[i].allowed);
            assert_int_equal(answers[i].at_ms - start_ms, i / 100 * 1000);
        }
        assert_true(n1->calls[SCRIPT_CHECK] < 30);
    }
}

TEST(small_costs_do_not_starve_a_large_one)
{
    start("", STRICT);
    static struct rig_answer small[40];
    struct rig_answer large;
    for (size_t i = 0; i < COUNT_OF(small); i++) {
        if (i == 8)
            wait_for("k", 10, 20000, &large);
        wait_for("k", 1, 20000, &small[i]);
        rig_run(150);
    }
    rig_run(10000);
    assert_true(large.allowed && small[39].allowed);
    assert_int_equal(large.at_ms, small[7].at_ms + 1000);
    assert_int_equal(small[8].at_ms, large.at_ms + 1000);
}

TEST(waiters_for_their_own_keys_do_not_starve_one_for_the_whole_client)
{
    start("", "{name: all, limit: 10, window: 1s, algorithm: strict},"
              "{name: each, limit: 10, window: 5s, algorithm: bucket, per: key}");
    static struct rig_answer small[20];
    struct rig_answer large;
    rig_spend(n1, "a", 10);
    rig_run(1000);
    for (size_t i = 0; i < COUNT_OF(small); i++) {
        if (i == 5)
            wait_for("b", 10, 60000, &large);
        wait_for("a", 1, 60000, &small[i]);
    }
    rig_run(30000);
    assert_true(large.allowed && small[19].allowed);
    assert_true(small[4].at_ms < large.at_ms && large.at_ms < small[5].at_ms);
}

TEST(a_deadline_that_cannot_be_met_is_refused_at_once)
{
    start("", STRICT);
    struct rig_answer answers[5];
    rig_spend(n1, "k", 10);
    wait_for("k", 1, 999, &answers[0]);
    assert_int_equal(answers[0].retry_after_ms, 1000);

    wait_for("k", 10, 1000, &answers[1]);
    wait_for("k", 1, 1999, &answers[2]);
    assert_int_equal(answers[2].retry_after_ms, 2000);
    wait_for("k", 11, 9000, &answers[3]);
    assert_int_equal(answers[3].reason, REASON_COST_EXCEEDS_LIMIT);
    wait_for("k", 1, 2000, &answers[4]);
    rig_run(2000);
    assert_true(answers[1].allowed && answers[4].allowed);
}

TEST(one_key_does_not_wait_behind_another)
{
    start("", "{limit: 1, window: 1s, algorithm: strict, per: key}");
    struct rig_answer answers[3];
    wait_for("a", 1, 5000, &answers[0]);
    wait_for("a", 1, 5000, &answers[1]);
    wait_for("b", 1, 5000, &answers[2]);
    assert_true(!answers[1].given && answers[2].allowed);
    rig_run(1000);
    assert_true(answers[1].allowed);
}

TEST(a_cancelled_waiter_spends_nothing_and_lets_the_next_go)
{
    start("", STRICT);
    struct rig_answer large;
    struct rig_answer small;
    rig_spend(n1, "k", 5);
    wait_for("k", 10, 5000, &large);
    wait_for("k", 2, 5000, &small);
    engine_cancel(n1->engine, &large);
    rig_run(0);
    assert_int_equal(large.fault, FAULT_CANCELLED);
    assert_true(small.allowed);
    assert_int_equal(small.remaining, 3);
}

TEST(a_waiter_for_a_lease_is_woken_by_a_settlement_on_any_node)
{
    start("", "{name: t, limit: 9, window: 1h, unit: tokens}, {concurrent: 1, lease: 1h}");
    struct check_request request = {.wait_ms = 500, .cost_count = 1, .costs = {{STR("tokens"), 1}}};
    struct rig_answer answers[4];
    for (size_t i = 0; i < COUNT_OF(answers); i++)
        rig_submit_request(n1, &request, &answers[i]);
    rig_run(100);
    rig_amend(n1, answers[0].ticket, 1);
    assert_true(answers[1].allowed && !answers[2].given);
    rig_amend(n2, answers[1].ticket, 1);
    rig_run(20);
    assert_true(answers[2].allowed && !answers[3].given);
    rig_run(380);
    assert_int_equal(answers[3].reason, REASON_OVER_LIMIT);
}

TEST(a_waiter_obeys_the_policy_of_the_moment)
{
    start("", "{limit: 1, window: 10s, algorithm: strict}");
    struct rig_answer answer;
    rig_spend(n1, "k", 1);
    wait_for("k", 1, 20000, &answer);
    rig_set_policies("c: {limits: [{limit: 2, window: 10s, algorithm: strict}]}");
    rig_run(250);
    assert_true(answer.allowed);
}

TEST(a_fail_closed_waiter_sits_out_an_outage)
{
    start("on_outage: closed,", STRICT);
    struct rig_answer answer;
    n1->path = RIG_REFUSED;
    wait_for("k", 1, 20000, &answer);
    rig_run(5000);
    assert_false(answer.given);
    n1->path = RIG_CLEAR;
    rig_run(2250);
    assert_true(answer.allowed);
}

TEST(every_waiter_is_answered_at_shutdown)
{
    start("", STRICT);
    struct rig_answer answers[30];
    for (size_t i = 0; i < COUNT_OF(answers); i++)
        wait_for("k", 1, 5000, &answers[i]);
    n1->path = RIG_SILENT;
    rig_run(300);
    rig_crash(n1);
    for (size_t i = 0; i < COUNT_OF(answers); i++)
        assert_true(answers[i].given && !answers[i].fault);
}

TEST(the_very_next_check_on_another_node_obeys_a_pause)
{
    n2->skew_ms = 90000;
    start("", STRICT);
    assert_true(pause_client(n1, "a", 300));
    assert_int_equal(rig_check(n2, "a", 1).retry_after_ms, 300);
    assert_true(rig_check(n2, "b", 1).allowed);
    assert_true(pause_client(n2, "", 100));
    assert_int_equal(rig_check(n1, "b", 1).reason, REASON_PAUSED);
    rig_run(100);
    assert_true(rig_check(n1, "b", 1).allowed && !rig_check(n1, "a", 1).allowed);
    rig_run(200);
    assert_true(rig_check(n2, "a", 1).allowed);
}

TEST(a_pause_outlasts_an_outage_a_crash_and_a_loss_but_not_the_cap)
{
    start("", STRICT);
    rig_set_paths(RIG_REFUSED);
    rig_run(1000);
    assert_false(pause_client(n1, "", INT64_MAX / 2));
    rig_crash(n1);
    rig_start(n1);
    assert_int_equal(rig_check(n1, "k", 1).retry_after_ms, ENGINE_PAUSE_MAX_MS);
    rig_set_paths(RIG_CLEAR);
    rig_run(2000);
    assert_int_equal(rig_check(n2, "k", 1).reason, REASON_PAUSED);

    rig_crash(n1);
    rig_flush_redis();
    rig_run(1000);
    rig_start(&rig.nodes[2]);
    assert_int_equal(rig_check(&rig.nodes[2], "k", 1).reason, REASON_PAUSED);
}

TEST(waiters_are_let_go_gradually_after_a_pause)
{
    start("", "{limit: 1000, window: 1s}");
    static struct rig_answer answers[100];
    pause_client(n2, "", 2000);
    int64_t end_ms = rig.now_ms + 2000;
    for (size_t i = 0; i < COUNT_OF(answers); i++)
        wait_for("k", 1, 5000, &answers[i]);
    rig_run(3000);
    for (size_t i = 0; i < COUNT_OF(answers); i++) {
        assert_true(answers[i].allowed);
        assert_int_equal(answers[i].at_ms, end_ms + 10 * (int64_t)i);
    }
}

TEST(waiters_for_different_keys_are_let_go_gradually_too)
{
    start("", "{limit: 1000, window: 1s, per: key}");
    static struct rig_answer answers[100];
    pause_client(n2, "", 2000);
    for (size_t i = 0; i < COUNT_OF(answers); i++)
        wait_for((char[]){(char)('0' + i / 10), (char)('0' + i % 10), 0}, 1, 5000, &answers[i]);
    size_t allowed[2] = {0};
    for (size_t half = 0; half < 2; half++) {
        rig_run(half ? 501 : 2500);
        for (size_t i = 0; i < COUNT_OF(answers); i++)
            allowed[half] += answers[i].allowed;
    }
    assert_in_range(allowed[0], 25, 75);
    assert_int_equal(allowed[1], COUNT_OF(answers));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(waiters_go_in_order_as_soon_as_there_is_room_and_share_their_calls),
        RIG_TEST(small_costs_do_not_starve_a_large_one),
        RIG_TEST(waiters_for_their_own_keys_do_not_starve_one_for_the_whole_client),
        RIG_TEST(a_deadline_that_cannot_be_met_is_refused_at_once),
        RIG_TEST(one_key_does_not_wait_behind_another),
        RIG_TEST(a_cancelled_waiter_spends_nothing_and_lets_the_next_go),
        RIG_TEST(a_waiter_for_a_lease_is_woken_by_a_settlement_on_any_node),
        RIG_TEST(a_waiter_obeys_the_policy_of_the_moment),
        RIG_TEST(a_fail_closed_waiter_sits_out_an_outage),
        RIG_TEST(every_waiter_is_answered_at_shutdown),
        RIG_TEST(the_very_next_check_on_another_node_obeys_a_pause),
        RIG_TEST(a_pause_outlasts_an_outage_a_crash_and_a_loss_but_not_the_cap),
        RIG_TEST(waiters_are_let_go_gradually_after_a_pause),
        RIG_TEST(waiters_for_different_keys_are_let_go_gradually_too),
    };
    return cmocka_run_group_tests(tests, rig_group_setup, rig_group_teardown);
}
