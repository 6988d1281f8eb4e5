/* Fallback, paying its debts, and restoring what Redis lost. */
#include <stdio.h>

#include "tests/unit/store/rig.h"

#define OPEN "c: {limits: [{limit: 1200, window: 1h, per: key}]}"
#define CLOSED "c: {on_outage: closed, limits: [{limit: 100, window: 1h}]}"

static struct rig_node *const n1 = &rig.nodes[0];
static struct rig_node *const n2 = &rig.nodes[1];
static struct rig_node *const n3 = &rig.nodes[2];

static void start(size_t nodes, const char *clients)
{
    rig_set_policies("%s", clients);
    rig_start_cluster(nodes);
}

static void cut_redis(void)
{
    rig_set_paths(RIG_REFUSED);
    rig_run(1000);
}

static void heal_redis(void)
{
    rig_set_paths(RIG_CLEAR);
    rig_run(2000);
}

static uint64_t spent_in_redis(struct rig_node *node, const char *key)
{
    struct rig_answer answer = rig_peek(node, key);
    assert_int_equal(answer.source, SOURCE_SHARED);
    return answer.size - answer.remaining;
}

TEST(the_share_follows_the_live_count_and_the_roster)
{
    start(5, "c: {limits: [{limit: 1000, window: 1h}]}");
    cut_redis();
    assert_int_equal(rig_spend(n1, "k", 300), 100);
    rig_crash(&rig.nodes[4]);
    rig_gossip();
    assert_int_equal(rig_spend(n1, "k", 300), 25);
    for (size_t i = 1; i < 4; i++)
        rig_crash(&rig.nodes[i]);
    rig_gossip();
    assert_int_equal(rig_spend(n1, "k", 300), 75);
}

TEST(the_dead_leave_the_roster_only_by_silence_that_redis_witnessed)
{
    start(3, OPEN);
    rig_crash(n3);
    rig_gossip();
    cut_redis();
    rig_run(1200000);
    assert_int_equal(engine_status(n1->engine).cluster.roster, 3);
    heal_redis();
    rig_run(590000);
    assert_int_equal(engine_status(n1->engine).cluster.roster, 3);
    rig_run(15000);
    assert_int_equal(engine_status(n1->engine).cluster.roster, 2);
}

TEST(fallback_grants_no_quota_that_the_node_saw_spent)
{
    start(3, OPEN);
    assert_true(rig_check(n1, "k", 1170).allowed);
    cut_redis();
    assert_int_equal(rig_spend(n1, "k", 50), 10);
    struct rig_answer refusal = rig_check(n1, "k", 1);
    assert_int_equal(refusal.reason, REASON_OVER_LIMIT);
    rig_jump(refusal.retry_after_ms);
    assert_true(rig_check(n1, "k", 1).allowed);
}

TEST(a_cost_beyond_the_share_waits_for_redis)
{
    start(3, OPEN);
    cut_redis();
    assert_int_equal(rig_check(n1, "k", 201).reason, REASON_STORE_UNAVAILABLE);
    assert_int_equal(rig_check(n1, "k", 1201).reason, REASON_COST_EXCEEDS_LIMIT);
}

TEST(debts_are_paid_once_whatever_the_nodes_clocks_say)
{
    n2->skew_ms = -90000;
    n3->skew_ms = 90000;
    start(3, OPEN);
    rig_spend(n1, "k", 5);
    cut_redis();
    for (size_t i = 0; i < 3; i++)
        rig_spend(&rig.nodes[i], "k", 10);
    heal_redis();
    assert_int_equal(spent_in_redis(n1, "k"), 35);
    assert_int_equal(engine_status(n2->engine).recovery.owed, 0);

    redisReply *receipts = timed_redis_command(&rig.redis, "KEYS *paid*");
    assert_int_equal(receipts->elements, 0);
    freeReplyObject(receipts);
}

TEST(a_debt_is_paid_once_through_lost_replies_growth_and_a_crash)
{
    start(2, OPEN);
    cut_redis();
    rig_spend(n1, "k", 10);
    rig_set_paths(RIG_LOSES_RECONCILING);
    rig_run(5000);
    assert_true(n1->calls[SCRIPT_RECONCILE] > 3);
    assert_int_equal(spent_in_redis(n2, "k"), 10);

    cut_redis();
    rig_spend(n1, "k", 7);
    rig_crash(n1);
    rig_start(n1);
    heal_redis();
    assert_int_equal(spent_in_redis(n2, "k"), 17);
    rig_crash(n1);
    rig_start(n1);
    assert_int_equal(spent_in_redis(n1, "k"), 17);
}

TEST(a_flapping_redis_does_not_renew_the_share)
{
    start(3, OPEN);
    uint64_t allowed = 0;
    for (size_t i = 0; i < 4; i++) {
        cut_redis();
        allowed += rig_spend(n1, "k", 80);
        heal_redis();
    }
    assert_int_equal(allowed, 200);
    assert_int_equal(spent_in_redis(n2, "k"), 200);
}

TEST(a_restart_in_an_outage_renews_neither_the_share_nor_an_exhausted_key)
{
    start(3, OPEN);
    assert_true(rig_check(n1, "exhausted", 1200).allowed);
    cut_redis();
    assert_int_equal(rig_spend(n1, "k", 250), 200);
    rig_crash(n1);
    rig_start(n1);
    assert_int_equal(rig_spend(n1, "k", 250), 0);
    assert_false(rig_check(n1, "exhausted", 1).allowed);
}

TEST(a_rewritten_ledger_needs_none_of_the_earlier_pages)
{
    start(3, OPEN);
    cut_redis();
    rig_spend(n1, "k", 150);
    n1->ledger.len = 0;
    engine_rewrite(n1->engine);
    rig_run(2000);
    assert_false(engine_is_rewriting(n1->engine));
    rig_crash(n1);
    rig_start(n1);
    assert_int_equal(rig_spend(n1, "k", 100), 50);
}

TEST(lost_state_is_restored_to_the_most_that_any_node_saw_plus_every_debt)
{
    start(3, OPEN);
    rig_spend(n1, "k", 1);
    rig_spend(n3, "k", 29);
    cut_redis();
    for (size_t i = 0; i < 3; i++)
        rig_spend(&rig.nodes[i], "k", 10);
    rig_flush_redis();
    heal_redis();
    assert_int_equal(spent_in_redis(n2, "k"), 60);
    assert_int_equal(engine_status(n1->engine).redis.state_losses, 1);
}

TEST(a_check_does_not_wait_for_other_counters_to_be_settled)
{
    start(1, OPEN);
    cut_redis();
    char key[24];
    for (size_t i = 0; i < 2000; i++) {
        (void)snprintf(key, sizeof key, "%zu", i);
        rig_check(n1, key, 3);
    }
    rig_set_paths(RIG_CLEAR);
    rig_jump(2000);
    while (engine_status(n1->engine).mode != MODE_SHARED)
        rig_step(n1);

    struct rig_answer answer;
    rig_submit(n1, key, 1, false, &answer);
    while (!answer.given)
        rig_step(n1);
    assert_int_equal(answer.remaining, 1196);
    assert_true(engine_status(n1->engine).recovery.owed > 1000);
}

TEST(a_flush_under_a_live_connection_grants_no_fresh_quota)
{
    start(2, CLOSED);
    assert_int_equal(rig_spend(n1, "k", 30) + rig_spend(n2, "k", 40), 70);
    rig_flush_redis();
    assert_int_equal(rig_check(n1, "k", 1).reason, REASON_STORE_UNAVAILABLE);
    rig_run(2500);
    assert_int_equal(rig_spend(n1, "k", 100), 30);
}

TEST(fail_closed_clients_wait_for_a_node_that_is_cut_off)
{
    start(3, CLOSED);
    rig_spend(n1, "k", 10);
    rig_spend(n3, "k", 80);
    n3->path = RIG_REFUSED;
    rig_flush_redis();
    rig_run(60000);
    assert_int_equal(rig_check(n1, "k", 1).reason, REASON_STORE_UNAVAILABLE);
    assert_true(engine_status(n2->engine).recovery.holding_closed);

    /* It restores from its ledger, though it crashed meanwhile. */
    rig_crash(n3);
    rig_start(n3);
    heal_redis();
    rig_run(100);
    assert_int_equal(rig_spend(n2, "k", 100), 10);
}

TEST(a_newcomer_waits_for_peers_that_it_knows_only_from_gossip)
{
    start(1, CLOSED);
    rig_spend(n1, "k", 90);
    cut_redis();
    rig_start(n2);
    rig_gossip();
    rig_flush_redis();
    n2->path = RIG_CLEAR;
    rig_run(10000);
    assert_int_equal(rig_check(n2, "k", 1).reason, REASON_STORE_UNAVAILABLE);
    heal_redis();
    rig_run(100);
    assert_int_equal(rig_spend(n2, "k", 100), 10);
}

TEST(a_newcomer_does_not_take_an_emptied_redis_for_a_new_cluster)
{
    start(1, CLOSED);
    rig_spend(n1, "k", 90);
    cut_redis();
    rig_flush_redis();
    rig.joins = true;
    n2->path = RIG_CLEAR;
    rig_start(n2);
    assert_int_equal(rig_check(n2, "k", 1).reason, REASON_STORE_UNAVAILABLE);
    heal_redis();
    rig_run(300);
    assert_int_equal(rig_spend(n2, "k", 100), 10);
}

TEST(newcomers_that_hear_only_each_other_still_wait_for_any_older_node)
{
    rig.joins = true;
    rig_set_policies(CLOSED);
    rig_start(n1);
    rig_start(n2);
    rig_gossip();
    rig_run(2100);
    assert_int_equal(rig_check(n1, "k", 1).reason, REASON_STORE_UNAVAILABLE);
    rig_run(100);
    assert_true(rig_check(n1, "k", 1).allowed && rig_check(n2, "k", 1).allowed);
}

TEST(a_second_loss_soon_after_the_first_counts_nothing_twice)
{
    start(1, OPEN);
    for (uint64_t round = 1; round <= 3; round++) {
        rig_spend(n1, "k", 10);
        cut_redis();
        rig_spend(n1, "k", 5);
        freeReplyObject(timed_redis_command(&rig.redis, "DEL test:v1:epoch"));
        heal_redis();
        assert_int_equal(spent_in_redis(n1, "k"), 15 * round);
    }
}

static void lose_a_node_and_then_redis(void)
{
    start(3, CLOSED);
    rig_spend(n1, "k", 10);
    rig_crash(n3);
    rig_gossip();
    rig_flush_redis();
    rig_run(10000);
    assert_int_equal(rig_check(n2, "k", 1).reason, REASON_STORE_UNAVAILABLE);
}

TEST(forgetting_a_dead_node_on_one_node_ends_the_wait_on_all)
{
    struct error error;
    lose_a_node_and_then_redis();
    assert_false(roster_forget(engine_roster(n1->engine), STR("n2"), &error));
    assert_true(roster_forget(engine_roster(n1->engine), STR("n3"), &error));
    rig_run(1000);
    assert_int_equal(rig_spend(n2, "k", 100), 90);
    assert_int_equal(engine_status(n2->engine).cluster.roster, 2);
}

TEST(the_wait_for_a_dead_node_ends_with_the_window)
{
    lose_a_node_and_then_redis();
    rig_jump(3580000);
    assert_int_equal(rig_check(n2, "k", 1).reason, REASON_STORE_UNAVAILABLE);
    rig_run(15000);
    assert_true(rig_check(n2, "k", 1).allowed);
}

TEST(a_node_that_left_having_admitted_nothing_is_not_awaited)
{
    start(2, CLOSED);
    engine_leave(n2->engine, rig.now_ms * 1000);
    rig_run(0);
    assert_true(engine_has_left(n2->engine));
    rig_crash(n2);
    rig_gossip();
    rig_run(1000);
    rig_flush_redis();
    rig_run(3500);
    assert_true(rig_check(n1, "k", 1).allowed);
}

TEST(a_check_that_passes_a_skipped_restore_does_not_cancel_it)
{
    start(1, OPEN);
    assert_true(rig_check(n1, "k", 1000).allowed);
    rig_flush_redis();
    n1->path = RIG_SKIPS_RECONCILING;
    assert_int_equal(rig_check(n1, "k", 1).source, SOURCE_SHARED);
    heal_redis();
    assert_int_equal(spent_in_redis(n1, "k"), 1001);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(the_share_follows_the_live_count_and_the_roster),
        RIG_TEST(the_dead_leave_the_roster_only_by_silence_that_redis_witnessed),
        RIG_TEST(fallback_grants_no_quota_that_the_node_saw_spent),
        RIG_TEST(a_cost_beyond_the_share_waits_for_redis),
        RIG_TEST(debts_are_paid_once_whatever_the_nodes_clocks_say),
        RIG_TEST(a_debt_is_paid_once_through_lost_replies_growth_and_a_crash),
        RIG_TEST(a_flapping_redis_does_not_renew_the_share),
        RIG_TEST(a_restart_in_an_outage_renews_neither_the_share_nor_an_exhausted_key),
        RIG_TEST(a_rewritten_ledger_needs_none_of_the_earlier_pages),
        RIG_TEST(lost_state_is_restored_to_the_most_that_any_node_saw_plus_every_debt),
        RIG_TEST(a_check_does_not_wait_for_other_counters_to_be_settled),
        RIG_TEST(a_flush_under_a_live_connection_grants_no_fresh_quota),
        RIG_TEST(fail_closed_clients_wait_for_a_node_that_is_cut_off),
        RIG_TEST(a_newcomer_waits_for_peers_that_it_knows_only_from_gossip),
        RIG_TEST(a_newcomer_does_not_take_an_emptied_redis_for_a_new_cluster),
        RIG_TEST(newcomers_that_hear_only_each_other_still_wait_for_any_older_node),
        RIG_TEST(a_second_loss_soon_after_the_first_counts_nothing_twice),
        RIG_TEST(forgetting_a_dead_node_on_one_node_ends_the_wait_on_all),
        RIG_TEST(the_wait_for_a_dead_node_ends_with_the_window),
        RIG_TEST(a_node_that_left_having_admitted_nothing_is_not_awaited),
        RIG_TEST(a_check_that_passes_a_skipped_restore_does_not_cancel_it),
    };
    return cmocka_run_group_tests(tests, rig_group_setup, rig_group_teardown);
}
