/* Each of the engine's caps is reached, refuses what comes next, and makes room again. */
#include "tests/unit/store/rig.h"

#include <stdio.h>

#include "store/engine/memo.h"

static struct rig_node *const node = &rig.nodes[0];
static struct error error;
static size_t answered;

struct name {
    char text[24];
};

static struct name name_of(size_t number)
{
    struct name name;
    (void)snprintf(name.text, sizeof name.text, "p%zu", number);
    return name;
}

static const struct client *client(const char *name)
{
    return catalog_find(rig.policies.clients, str_from(name));
}

static void count_decision(void *context, const struct decision *decision)
{
    (void)context;
    (void)decision;
    answered++;
}

static enum engine_intake submit(const char *name, int64_t wait_ms)
{
    static char contexts[ENGINE_HELD_MAX + 1];
    static size_t next;
    return engine_submit(node->engine, client(name), &(struct check_request){.wait_ms = wait_ms},
                         count_decision, &contexts[next++ % sizeof contexts], rig_clock_us(node),
                         &error);
}

static void start(const char *clients)
{
    answered = 0;
    rig_set_policies("%s", clients);
    rig_start_cluster(1);
}

TEST(checks_that_wait_for_redis_are_capped_and_local_ones_still_served)
{
    start("c: {limits: [{limit: 5, window: 1m}]},"
          "l: {counting: local, limits: [{limit: 5, window: 1m}]}");
    node->path = RIG_SILENT;
    for (size_t i = 0; i < ENGINE_WAITING_MAX; i++)
        assert_int_equal(submit("c", 0), ENGINE_ACCEPTED);
    assert_int_equal(submit("c", 0), ENGINE_OVERLOADED);
    assert_string_equal(error.message, "100000 checks are already waiting for Redis");
    assert_int_equal(submit("l", 0), ENGINE_ACCEPTED);
    assert_int_equal(answered, 1);

    rig_run(RIG_TIMEOUT_MS);
    assert_int_equal(answered, ENGINE_WAITING_MAX + 1);
    assert_int_equal(submit("c", 0), ENGINE_ACCEPTED);
}

static enum engine_intake pause_key(const char *key)
{
    return engine_pause(node->engine, client("c"), str_from(key), 1000, NULL, NULL,
                        rig_clock_us(node), &error);
}

TEST(held_checks_are_capped_and_plain_ones_still_served)
{
    rig.has_redis = false;
    start("c: {limits: [{limit: 1000000, window: 1s}]}");
    assert_int_equal(pause_key(""), ENGINE_ACCEPTED);
    for (size_t i = 0; i < ENGINE_HELD_MAX; i++)
        assert_int_equal(submit("c", 60000), ENGINE_ACCEPTED);
    assert_int_equal(submit("c", 60000), ENGINE_OVERLOADED);
    assert_string_equal(error.message, "100000 checks are already being held");
    assert_int_equal(submit("c", 0), ENGINE_ACCEPTED);
    assert_int_equal(answered, 1);

    rig_run(60000);
    assert_int_equal(answered, ENGINE_HELD_MAX + 1);
    assert_int_equal(submit("c", 60000), ENGINE_ACCEPTED);
}

TEST(pauses_are_capped_but_a_running_one_can_be_extended)
{
    rig.has_redis = false;
    start("c: {limits: [{limit: 5, window: 1m, per: key}]}");
    for (size_t i = 0; i < ENGINE_PAUSES_MAX; i++)
        assert_int_equal(pause_key(name_of(i).text), ENGINE_ACCEPTED);
    assert_int_equal(pause_key("another"), ENGINE_OVERLOADED);
    assert_string_equal(error.message, "10000 pauses are already running");
    assert_true(rig_check(node, "another", 1).allowed);
    assert_int_equal(pause_key("p0"), ENGINE_ACCEPTED);

    rig_run(3000);
    assert_int_equal(pause_key("another"), ENGINE_ACCEPTED);
}

static void count_amendment(void *context, const struct amendment *amendment)
{
    (void)context;
    answered += amendment->result == AMEND_DEFERRED;
}

static enum engine_intake reserve_and_settle(void)
{
    struct rig_answer answer;
    rig_submit_request(node, &(struct check_request){.reserve = true}, &answer);
    assert_true(answer.allowed);
    return engine_amend(node->engine, &(struct amend_request){.ticket = str_from(answer.ticket)},
                        count_amendment, NULL, rig_clock_us(node), &error);
}

TEST(settlements_that_wait_for_redis_are_capped)
{
    start("c: {limits: [{limit: 1000000, window: 1m}]}");
    node->path = RIG_REFUSED;
    rig_run(2000);
    for (size_t i = 0; i < ENGINE_DEFERRED_MAX; i++)
        assert_int_equal(reserve_and_settle(), ENGINE_ACCEPTED);
    assert_int_equal(answered, ENGINE_DEFERRED_MAX);
    assert_int_equal(reserve_and_settle(), ENGINE_OVERLOADED);
    assert_string_equal(error.message, "50000 settlements are already waiting for Redis");

    node->path = RIG_CLEAR;
    rig_run(3000);
    assert_int_equal(engine_status(node->engine).recovery.deferred, 0);
}

TEST(settlements_that_were_done_do_not_crowd_out_a_newer_one_at_a_restart)
{
    start("c: {limits: [{limit: 1000000, window: 1m, unit: tokens}]}");
    struct check_request request = {
        .reserve = true, .cost_count = 1, .costs = {{STR("tokens"), 0}}};
    for (size_t done = 0; done <= ENGINE_DEFERRED_MAX;) {
        node->path = RIG_CLEAR;
        rig_run(3000);
        node->path = RIG_REFUSED;
        rig_run(2000);
        do {
            int64_t cost = done == ENGINE_DEFERRED_MAX ? 7 : 0;
            assert_int_equal(rig_amend(node, rig_ask(node, &request).ticket, cost), AMEND_DEFERRED);
        } while (++done < ENGINE_DEFERRED_MAX);
    }
    rig_crash(node);
    node->path = RIG_CLEAR;
    rig_start(node);
    rig_run(3000);
    assert_int_equal(rig_ask(node, &request).remaining, 1000000 - 7);
}

TEST(restarts_that_cut_a_rewrite_short_do_not_multiply_settlements)
{
    start("c: {limits: [{limit: 1000000, window: 1m}]}");
    node->path = RIG_REFUSED;
    rig_run(2000);
    assert_int_equal(reserve_and_settle(), ENGINE_ACCEPTED);
    for (size_t i = 0; i < 3; i++) {
        engine_rewrite(node->engine);
        rig_run(0);
        rig_crash(node);
        rig_start(node);
        assert_int_equal(engine_status(node->engine).recovery.deferred, 1);
    }
}

TEST(a_full_roster_counts_no_more_and_still_gives_a_share)
{
    rig.has_redis = false;
    start("c: {limits: [{limit: 5, window: 1m}]}");
    for (size_t i = 0; i <= ROSTER_PEERS_MAX; i++)
        roster_hear(engine_roster(node->engine), str_from(name_of(i).text), STR(""), true, false);
    assert_int_equal(engine_status(node->engine).cluster.roster, ROSTER_PEERS_MAX + 1);
    assert_int_equal(rig_spend(node, "k", 3), 1);
}

TEST(remembered_answers_level_off_and_the_oldest_go_first)
{
    static const char value[1024];
    struct memo memo;
    uint64_t id[MEMO_ID_SIZE / sizeof(uint64_t)] = {0};
    memo_init(&memo, (struct hash_key){0});
    for (; id[0] <= MEMO_BYTES_MAX / sizeof value; id[0]++)
        memo_put(&memo, (uint8_t *)id, (struct str){value, sizeof value}, 0, 1000);
    assert_in_range(memo.bytes, MEMO_BYTES_MAX / 2, MEMO_BYTES_MAX + 2 * sizeof value);
    id[0]--;
    assert_int_equal(memo_get(&memo, (uint8_t *)id, 0).len, sizeof value);
    id[0] = 0;
    assert_int_equal(memo_get(&memo, (uint8_t *)id, 0).len, 0);
    memo_free(&memo);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(checks_that_wait_for_redis_are_capped_and_local_ones_still_served),
        RIG_TEST(held_checks_are_capped_and_plain_ones_still_served),
        RIG_TEST(pauses_are_capped_but_a_running_one_can_be_extended),
        RIG_TEST(settlements_that_wait_for_redis_are_capped),
        RIG_TEST(settlements_that_were_done_do_not_crowd_out_a_newer_one_at_a_restart),
        RIG_TEST(restarts_that_cut_a_rewrite_short_do_not_multiply_settlements),
        RIG_TEST(a_full_roster_counts_no_more_and_still_gives_a_share),
        cmocka_unit_test(remembered_answers_level_off_and_the_oldest_go_first),
    };
    return cmocka_run_group_tests(tests, rig_group_setup, rig_group_teardown);
}
