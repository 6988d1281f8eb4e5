#include <stdio.h>

#include "base/units.h"
#include "tests/unit/gossip/network.h"
#include "tests/unit/unit.h"

enum { SEEDS = 20, UNTIL_UNLISTED_MS = GOSSIP_LISTED_MS + MS_PER_MINUTE };

/* Among the hosts from `first` on. */
static void assert_nobody_evicted(const struct network *network, size_t first)
{
    for (size_t host = first; host < network->size; host++)
        for (size_t peer = first; peer < network->size; peer++)
            assert_int_equal(network->hosts[host].entries[peer][MEMBER_DEAD], 0);
}

TEST(a_killed_node_of_five_is_dead_everywhere_within_eight_seconds)
{
    for (uint64_t seed = 0; seed < 200; seed++) {
        struct network *network = network_new(5, seed);
        network_run(network, (int64_t)rng_below(&network->rng, 3000));
        network_kill(network, seed % 5);
        network_await_live(network, 4, 8000);
        assert_int_equal(network_view(network, (seed + 1) % 5, seed % 5)->state, MEMBER_DEAD);
        network_free(network);
    }
}

TEST(deaths_are_found_with_few_left_to_confirm_them)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct network *network = network_new(5, seed);
        for (size_t host = 2; host < 5; host++)
            network_kill(network, host);
        network_await_live(network, 2, 15000);
        network_kill(network, 1);
        network_await_live(network, 1, 10000);
        network_free(network);
    }
}

TEST(a_goodbye_is_heard_at_once_and_is_no_death)
{
    struct network *network = network_new(50, 1);
    gossip_leave(network->hosts[49].gossip);
    network_kill(network, 49);
    network_await_live(network, 49, 1000);
    network_run(network, 30000);
    for (size_t host = 0; host < 49; host++)
        assert_int_equal(network_view(network, host, 49)->state, MEMBER_LEFT);
    assert_nobody_evicted(network, 0);
    network_free(network);
}

TEST(nobody_dies_of_packet_loss)
{
    struct network *network = network_new(10, 1);
    network->loss_percent = 30;
    network_run(network, 10 * (int64_t)MS_PER_MINUTE);
    assert_true(network_counters(network, 0)->suspicions > 0);
    assert_nobody_evicted(network, 0);
    network_free(network);
}

TEST(traffic_for_each_node_does_not_grow_with_the_cluster)
{
    uint64_t bytes[2];
    const size_t sizes[2] = {5, 60};
    for (size_t i = 0; i < 2; i++) {
        struct network *network = network_new(sizes[i], 1);
        network_run(network, 10000);
        bytes[i] = network_counters(network, 1)->bytes_sent;
        network_run(network, MS_PER_MINUTE);
        bytes[i] = network_counters(network, 1)->bytes_sent - bytes[i];
        network_free(network);
    }
    assert_in_range(bytes[1], bytes[0] * 3 / 4, bytes[0] * 5 / 4);
}

TEST(two_nodes_that_cannot_reach_each_other_meet_through_relays)
{
    struct network *network = network_new(4, 1);
    network->is_cut[1][4] = network->is_cut[4][1] = true;
    network_start(network, 4, 4);
    network_join(network, 4, 0);
    network_await_live(network, 5, 10000);
    network_run(network, MS_PER_MINUTE);
    assert_int_equal(network_counters(network, 1)->suspicions, 0);
    assert_int_equal(network_counters(network, 4)->suspicions, 0);
    network_free(network);
}

TEST(a_short_pause_is_refuted)
{
    struct network *network = network_new(5, 1);
    network->hosts[2].is_paused = true;
    while (!network_counters(network, 0)->suspicions)
        network_run(network, 100);
    network->hosts[2].is_paused = false;
    network_run(network, 20000);
    assert_true(network_counters(network, 2)->refutations > 0);
    assert_int_equal(network_view(network, 0, 2)->state, MEMBER_ALIVE);
    assert_nobody_evicted(network, 0);
    network_free(network);
}

TEST(a_node_that_hears_nothing_slows_down_and_evicts_nobody_for_the_others)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct network *network = network_new(5, seed);
        for (size_t host = 1; host < 5; host++)
            network->is_cut[host][0] = true;
        network_run(network, MS_PER_MINUTE);
        assert_true(gossip_status(network->hosts[0].gossip).slowdown > 0);
        assert_int_equal(network_live(network, 1), 4);

        network_split(network, 1, false);
        network_await_live(network, 5, 5000);
        network_run(network, 20000);
        assert_int_equal(gossip_status(network->hosts[0].gossip).slowdown, 0);
        assert_nobody_evicted(network, 1);
        network_free(network);
    }
}

TEST(a_node_cut_off_until_it_is_unlisted_rejoins_without_seeds)
{
    struct network *network = network_new(3, 1);
    for (size_t host = 0; host < 3; host++)
        gossip_set_seeds(network->hosts[host].gossip, NULL, 0, network->now_ms);
    network_split(network, 1, true);
    network_run(network, UNTIL_UNLISTED_MS);
    assert_null(network_view(network, 0, 1));
    assert_null(network_view(network, 1, 0));
    network_split(network, 1, false);
    network_await_live(network, 3, 5000);
    network_free(network);
}

TEST(healing_a_partition_evicts_nobody_on_the_same_side)
{
    for (uint64_t seed = 0; seed < 5; seed++) {
        struct network *network = network_new(20, seed);
        network_split(network, 10, true);
        network_await_live(network, 10, 30000);
        network_split(network, 10, false);
        network_await_live(network, 20, 5000);
        network_run(network, 20000);
        assert_nobody_evicted(network, 10);
        network_free(network);
    }
}

TEST(a_paused_node_does_not_bring_back_the_dead)
{
    struct network *network = network_new(4, 1);
    network->hosts[1].is_paused = true;
    network_kill(network, 2);
    network_run(network, UNTIL_UNLISTED_MS);
    network_start(network, 3, 3); /* this process has never heard of the dead node */
    network_join(network, 3, 1);
    network->hosts[1].is_paused = false;
    network_await_live(network, 3, 15000);
    network_run(network, MS_PER_MINUTE);
    for (size_t host = 0; host < 4; host += 3) {
        assert_null(network_view(network, host, 2));
        assert_int_equal(network->hosts[host].entries[2][MEMBER_ALIVE], 1);
    }
    network_free(network);
}

TEST(a_restarted_node_is_found_again_without_seeds_whatever_its_clock)
{
    for (int64_t skew_ms = -600000; skew_ms <= 600000; skew_ms += 600000) {
        struct network *network = network_new(5, 1);
        network->hosts[0].skew_ms = skew_ms;
        uint64_t instance = gossip_status(network_start(network, 0, 0)).self->instance;
        network_await_live(network, 5, 5000);
        network_run(network, 1000);
        for (size_t host = 1; host < 5; host++)
            assert_int_equal(network_view(network, host, 0)->instance, instance);
        assert_nobody_evicted(network, 0);
        network_free(network);
    }
}

TEST(a_node_restarted_at_a_new_address_is_one_member_and_no_conflict)
{
    struct network *network = network_new(5, 1);
    network_kill(network, 4);
    network->hosts[5].skew_ms = -600000;
    network_start(network, 5, 4);
    network_join(network, 5, 0);
    network_run(network, 3000);
    for (size_t host = 0; host < 4; host++)
        assert_string_equal(network_view(network, host, 4)->address, "a5");
    network_await_live(network, 5, 0);
    assert_null(gossip_status(network->hosts[5].gossip).rival);
    network_free(network);
}

TEST(two_live_nodes_with_one_name_both_report_it_and_do_not_fight)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct network *network = network_new(3, seed);
        network_start(network, 3, 2);
        network_join(network, 3, 0);
        network_run(network, MS_PER_MINUTE);
        assert_string_equal(gossip_status(network->hosts[2].gossip).rival, "a3");
        assert_string_equal(gossip_status(network->hosts[3].gossip).rival, "a2");
        assert_true(network_counters(network, 2)->refutations < 5);

        size_t survivor = 2 + seed % 2;
        network_kill(network, 5 - survivor);
        network_run(network, 15000);
        assert_null(gossip_status(network->hosts[survivor].gossip).rival);
        assert_string_equal(network_view(network, 0, 2)->address, network->hosts[survivor].address);
        network_await_live(network, 3, 0);
        network_free(network);
    }
}

TEST(new_metadata_reaches_fifty_nodes_within_a_second)
{
    struct network *network = network_new(50, 1);
    gossip_set_meta(network->hosts[0].gossip, STR("news"), true);
    network_run(network, 1000);
    for (size_t host = 1; host < 50; host++) {
        const struct member *member = network_view(network, host, 0);
        assert_true(str_equal((struct str){member->meta, member->meta_len}, STR("news")));
    }
    network_free(network);
}

TEST(metadata_that_is_no_news_arrives_within_a_round_of_probes)
{
    struct network *network = network_new(5, 1);
    network_run(network, 5000);
    uint64_t incarnation = network_view(network, 1, 0)->incarnation;
    gossip_set_meta(network->hosts[0].gossip, STR("quiet"), false);
    network_run(network, 3500);
    for (size_t host = 1; host < 5; host++) {
        assert_int_equal(network_view(network, host, 0)->meta_len, 5);
        assert_int_equal(network_view(network, host, 0)->incarnation, incarnation);
    }
    network_free(network);
}

TEST(an_introduction_makes_a_member_only_if_it_answers)
{
    struct network *network = network_new(2, 1);
    struct gossip *gossip = network_start(network, 2, 2);
    gossip_introduce(gossip, STR("n1"), STR("a1"), network->now_ms);
    gossip_introduce(gossip, STR("n9"), STR("a9"), network->now_ms);
    network_await_live(network, 3, 2000);
    network_run(network, MS_PER_MINUTE);
    assert_null(network_view(network, 2, 9));

    network_start(network, 9, 9);
    network_await_live(network, 4, 5000);
    network_free(network);
}

TEST(forgetting_spreads_but_spares_the_living_and_allows_a_return)
{
    struct network *network = network_new(5, 1);
    network_kill(network, 4);
    network_await_live(network, 4, 10000);
    gossip_forget(network->hosts[0].gossip, STR("n4"), network->now_ms);
    gossip_forget(network->hosts[0].gossip, STR("n9"), network->now_ms); /* never a member */
    gossip_forget(network->hosts[0].gossip, STR("n3"), network->now_ms);
    network_run(network, 1000);
    for (size_t host = 0; host < 4; host++) {
        assert_null(network_view(network, host, 4));
        assert_int_equal(network->hosts[host].entries[4][MEMBER_FORGOTTEN], 1);
        assert_int_equal(network->hosts[host].entries[9][MEMBER_FORGOTTEN], 1);
        assert_int_equal(network_live(network, host), 4);
    }

    network->hosts[4].skew_ms = -600000;
    network_start(network, 4, 4);
    network_join(network, 4, 0);
    network_await_live(network, 5, 5000);
    network_free(network);
}

TEST(a_full_table_drops_the_long_gone_and_keeps_the_living)
{
    struct network *network = network_new(3, 1);
    for (unsigned i = 0; i < GOSSIP_PEERS_MAX + 100; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "n%u", 1000 + i);
        gossip_introduce(network->hosts[0].gossip, str_from(name), STR("a99"), network->now_ms);
    }
    network_start(network, 3, 3);
    network_join(network, 3, 0);
    network_await_live(network, 4, 5000);
    assert_nobody_evicted(network, 0);
    network_free(network);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_killed_node_of_five_is_dead_everywhere_within_eight_seconds),
        cmocka_unit_test(deaths_are_found_with_few_left_to_confirm_them),
        cmocka_unit_test(a_goodbye_is_heard_at_once_and_is_no_death),
        cmocka_unit_test(nobody_dies_of_packet_loss),
        cmocka_unit_test(traffic_for_each_node_does_not_grow_with_the_cluster),
        cmocka_unit_test(two_nodes_that_cannot_reach_each_other_meet_through_relays),
        cmocka_unit_test(a_short_pause_is_refuted),
        cmocka_unit_test(a_node_that_hears_nothing_slows_down_and_evicts_nobody_for_the_others),
        cmocka_unit_test(a_node_cut_off_until_it_is_unlisted_rejoins_without_seeds),
        cmocka_unit_test(healing_a_partition_evicts_nobody_on_the_same_side),
        cmocka_unit_test(a_paused_node_does_not_bring_back_the_dead),
        cmocka_unit_test(a_restarted_node_is_found_again_without_seeds_whatever_its_clock),
        cmocka_unit_test(a_node_restarted_at_a_new_address_is_one_member_and_no_conflict),
        cmocka_unit_test(two_live_nodes_with_one_name_both_report_it_and_do_not_fight),
        cmocka_unit_test(new_metadata_reaches_fifty_nodes_within_a_second),
        cmocka_unit_test(metadata_that_is_no_news_arrives_within_a_round_of_probes),
        cmocka_unit_test(an_introduction_makes_a_member_only_if_it_answers),
        cmocka_unit_test(forgetting_spreads_but_spares_the_living_and_allows_a_return),
        cmocka_unit_test(a_full_table_drops_the_long_gone_and_keeps_the_living),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
