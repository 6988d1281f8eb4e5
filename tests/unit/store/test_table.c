/* The local table at its cap. */
#include <stdio.h>

#include "store/engine/overflow.h"
#include "tests/unit/store/rig.h"

static struct rig_node *const n1 = &rig.nodes[0];

static void start(unsigned limit)
{
    rig.has_redis = false;
    rig.memory_max = 1 << 20;
    rig_set_policies("c: {limits: [{limit: %u, window: 1m, per: key, algorithm: strict}]}", limit);
    rig_start_cluster(1);
}

/* One check for each of `count` keys; returns how many are allowed. */
static size_t flood(const char *prefix, size_t count, uint64_t cost)
{
    size_t allowed = 0;
    for (size_t i = 0; i < count; i++) {
        char key[32];
        (void)snprintf(key, sizeof key, "%s%zu", prefix, i);
        allowed += rig_check(n1, key, cost).allowed;
    }
    struct engine_status status = engine_status(n1->engine);
    assert_true(status.table.bytes <= status.table.bytes_max);
    return allowed;
}

TEST(a_flood_of_keys_frees_no_exhausted_key_and_locks_out_no_new_one)
{
    start(10);
    assert_int_equal(flood("abusive", 500, 10), 500);
    assert_int_equal(flood("nearly", 500, 9), 500);
    assert_int_equal(flood("polite", 100000, 1), 100000);
    assert_true(engine_status(n1->engine).table.evictions > 90000);
    assert_int_equal(flood("abusive", 500, 1), 0);
    assert_int_equal(flood("nearly", 500, 2), 0);
}

TEST(more_exhausted_keys_than_the_table_holds_all_stay_refused_until_their_time)
{
    start(1);
    assert_int_equal(flood("key", 18000, 1), 18000);
    assert_true(engine_status(n1->engine).table.evictions > 8000);
    assert_int_equal(flood("key", 18000, 1), 0);
    assert_int_equal(flood("new", 1000, 1), 1000);
    rig_run(61000);
    assert_int_equal(flood("key", 18000, 1), 18000);
}

TEST(the_sweep_frees_what_no_longer_counts)
{
    start(10);
    flood("key", 3000, 1);
    rig_run(59000);
    assert_int_equal(engine_status(n1->engine).table.counters, 3000);
    rig_run(12000);
    assert_int_equal(engine_status(n1->engine).table.counters, 0);
}

TEST(an_overfull_overflow_forgets_nothing_and_bars_few_strangers)
{
    enum { MARKS = 8192, NOW_MS = 1000000, STRANGERS = 10000 };
    struct overflow overflow;
    overflow_init(&overflow, MARKS * sizeof(uint64_t));
    for (uint64_t hash = 0; hash < 2ULL * MARKS; hash++)
        overflow_bar(&overflow, hash, NOW_MS + 5000, NOW_MS);
    for (uint64_t hash = 0; hash < 2ULL * MARKS; hash++)
        assert_int_equal(overflow_wait_ms(&overflow, hash, NOW_MS), 5000);

    size_t barred = 0;
    for (uint64_t i = 1; i <= STRANGERS; i++)
        barred += overflow_wait_ms(&overflow, i << 32, NOW_MS) > 0;
    assert_in_range(barred, 1, STRANGERS / 50);
    overflow_free(&overflow);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_flood_of_keys_frees_no_exhausted_key_and_locks_out_no_new_one),
        RIG_TEST(more_exhausted_keys_than_the_table_holds_all_stay_refused_until_their_time),
        RIG_TEST(the_sweep_frees_what_no_longer_counts),
        RIG_TEST(an_overfull_overflow_forgets_nothing_and_bars_few_strangers),
    };
    return cmocka_run_group_tests(tests, rig_group_setup, rig_group_teardown);
}
