#include "base/rng.h"
#include "store/counter.h"
#include "tests/unit/unit.h"

#define START_MS INT64_C(1800000000000)

static struct rule random_rule(struct rng *rng, enum algorithm algorithm)
{
    int64_t window_ms = 1 + (int64_t)rng_below(rng, (uint64_t)1 << rng_below(rng, 35));
    return (struct rule){
        .algorithm = algorithm,
        .window_ms = window_ms,
        .margin_ms = rng_below(rng, 3) ? 0 : (int64_t)rng_below(rng, 2 * (uint64_t)window_ms)};
}

/* Often nothing, sometimes a whole window: bursts at edges are what break a limiter. */
static int64_t random_pause_ms(struct rng *rng, const struct rule *rule)
{
    uint64_t scale = (uint64_t)rule->window_ms >> rng_below(rng, 12);
    return rng_below(rng, 3) ? (int64_t)rng_below(rng, scale + 2) : 0;
}

TEST(sliding_blends_in_the_previous_window)
{
    struct timing timing = timing_of(
        &(struct rule){.algorithm = ALGORITHM_SLIDING, .window_ms = 10000, .margin_ms = 0}, 0,
        &(int64_t){0});
    struct counter counter = {0};
    counter_charge(&counter, &timing, START_MS + 3000, 50);
    assert_int_equal(counter_held(&counter, &timing, START_MS + 10000), 50);
    assert_int_equal(counter_held(&counter, &timing, START_MS + 11000), 45);
    assert_int_equal(counter_held(&counter, &timing, START_MS + 19999), 1);
    assert_int_equal(counter_held(&counter, &timing, START_MS + 20000), 0);
    assert_int_equal(counter_wait_ms(&counter, &timing, START_MS + 3000, 49), 7200);
    assert_int_equal(counter_reset_ms(&counter, &timing, START_MS + 3000), 17000);
}

TEST(strict_holds_a_charge_for_its_window_and_margin)
{
    struct timing timing = timing_of(
        &(struct rule){.algorithm = ALGORITHM_STRICT, .window_ms = 60000, .margin_ms = 500}, 0,
        &(int64_t){0});
    struct counter counter = {0};
    counter_charge(&counter, &timing, START_MS + 7, 3);
    assert_int_equal(counter_held(&counter, &timing, START_MS + 60506), 3);
    assert_int_equal(counter_held(&counter, &timing, START_MS + 60507), 0);
}

TEST(a_clock_that_steps_back_releases_nothing)
{
    struct timing timing =
        timing_of(&(struct rule){.algorithm = ALGORITHM_STRICT, .window_ms = 1000, .margin_ms = 0},
                  0, &(int64_t){0});
    struct counter counter = {0};
    counter_charge(&counter, &timing, START_MS, 1);
    counter_charge(&counter, &timing, START_MS - 5000, 1);
    assert_int_equal(counter_held(&counter, &timing, START_MS + 999), 2);
}

TEST(strict_never_exceeds_its_limit_in_any_span_of_one_window)
{
    enum { CHECKS = 1500 };
    size_t refusals = 0;
    for (uint64_t seed = 0; seed < 300; seed++) {
        struct rng rng = {seed};
        struct rule rule = random_rule(&rng, ALGORITHM_STRICT);
        struct timing timing = timing_of(&rule, 0, &(int64_t){0});
        uint64_t limit = 1 + rng_below(&rng, seed % 2 ? 300 : RULE_LIMIT_MAX);
        struct counter counter = {0};
        struct slice log[CHECKS];
        size_t first = 0;
        size_t end = 0;
        uint64_t in_span = 0;
        int64_t now_ms = START_MS;

        for (size_t i = 0; i < CHECKS; i++) {
            now_ms += random_pause_ms(&rng, &rule) / (int64_t)(1 + seed % 16);
            uint64_t cost = 1 + rng_below(&rng, limit / 20 + 1);
            if (counter_held(&counter, &timing, now_ms) + cost > limit) {
                refusals++;
                continue;
            }
            counter_charge(&counter, &timing, now_ms, cost);
            log[end++] = (struct slice){now_ms, cost};
            in_span += cost;
            while (log[first].stamp_ms <= now_ms - rule.window_ms - rule.margin_ms)
                in_span -= log[first++].amount;
            assert_true(in_span <= limit);
            assert_true(counter.count <= COUNTER_SLICES_MAX);
        }
        counter_clear(&counter);
    }
    assert_true(refusals > 10000);
}

TEST(the_wait_is_enough_and_no_more)
{
    for (uint64_t seed = 0; seed < 2000; seed++) {
        struct rng rng = {seed};
        struct rule rule = random_rule(&rng, seed % 2 ? ALGORITHM_STRICT : ALGORITHM_SLIDING);
        struct timing timing = timing_of(&rule, 0, &(int64_t){0});
        struct counter counter = {0};
        int64_t now_ms = START_MS;
        for (size_t i = 0; i < 50; i++) {
            now_ms += random_pause_ms(&rng, &rule);
            counter_charge(&counter, &timing, now_ms, 1 + rng_below(&rng, 1ULL << seed % 35));
            uint64_t target = rng_below(&rng, counter_held(&counter, &timing, now_ms));
            int64_t at_ms = now_ms + counter_wait_ms(&counter, &timing, now_ms, target);
            assert_true(counter_held(&counter, &timing, at_ms) <= target);
            assert_true(counter_held(&counter, &timing, at_ms - 2) > target);
        }
        counter_clear(&counter);
    }
}

TEST(the_wait_is_enough_after_a_change_of_rule)
{
    for (uint64_t seed = 0; seed < 500; seed++) {
        struct rng rng = {seed};
        struct rule before = {.algorithm = ALGORITHM_STRICT, .window_ms = 1000, .margin_ms = 0};
        struct rule after = {.algorithm = ALGORITHM_SLIDING,
                             .window_ms = 1 + (int64_t)rng_below(&rng, 3000)};
        struct timing timing = timing_of(&before, 0, &(int64_t){0});
        struct counter counter = {0};
        int64_t now_ms = START_MS;
        for (size_t i = 0; i < 40; i++)
            counter_charge(&counter, &timing, now_ms += (int64_t)rng_below(&rng, 40), 7);
        timing = timing_of(&after, 0, &(int64_t){0});
        uint64_t target = rng_below(&rng, 280);
        int64_t wait_ms = counter_wait_ms(&counter, &timing, now_ms, target);
        assert_true(counter_held(&counter, &timing, now_ms + wait_ms) <= target);
        assert_true(wait_ms <= 2 * after.window_ms);
        counter_clear(&counter);
    }
}

TEST(only_whole_slices_within_the_cap_are_an_encoding)
{
    static const char zeros[1024];
    assert_true(counter_is_encoding((struct str){zeros, 0}));
    assert_true(counter_is_encoding((struct str){zeros, 24}));
    assert_true(counter_is_encoding((struct str){zeros, 780}));
    assert_false(counter_is_encoding((struct str){zeros, 12}));
    assert_false(counter_is_encoding((struct str){zeros, 25}));
    assert_false(counter_is_encoding((struct str){zeros, 792}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sliding_blends_in_the_previous_window),
        cmocka_unit_test(strict_holds_a_charge_for_its_window_and_margin),
        cmocka_unit_test(a_clock_that_steps_back_releases_nothing),
        cmocka_unit_test(strict_never_exceeds_its_limit_in_any_span_of_one_window),
        cmocka_unit_test(the_wait_is_enough_and_no_more),
        cmocka_unit_test(the_wait_is_enough_after_a_change_of_rule),
        cmocka_unit_test(only_whole_slices_within_the_cap_are_an_encoding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
