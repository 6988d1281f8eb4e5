/* The script in a real Redis against store/counter.c: the same verdicts, and the same bytes. */
#include <inttypes.h>
#include <stdio.h>

#include "base/rng.h"
#include "store/counter.h"
#include "tests/unit/store/rig.h"

enum { ROUNDS = 120, BATCH_MAX = 6 };

struct trial {
    struct rng rng;
    struct rule rule;
    uint64_t size;
    struct counter model;
};

static uint64_t verdicts[2];

static void choose_policy(struct trial *trial, uint64_t size_max, int64_t window_max_ms)
{
    struct rng *rng = &trial->rng;
    trial->size = size_max - rng_below(rng, 2) * rng_below(rng, size_max);
    trial->rule.window_ms =
        window_max_ms - (int64_t)(rng_below(rng, 2) * rng_below(rng, (uint64_t)window_max_ms));
    trial->rule.algorithm = (enum algorithm)rng_below(rng, ALGORITHM_BUCKET + 1);
    trial->rule.margin_ms = 0;
    char margin[48] = "";
    if (trial->rule.algorithm != ALGORITHM_BUCKET && rng_below(rng, 4) == 0) {
        trial->rule.margin_ms = (int64_t)rng_below(rng, (uint64_t)trial->rule.window_ms);
        (void)snprintf(margin, sizeof margin, ", margin: %" PRId64 "ms", trial->rule.margin_ms);
    }
    rig_set_policies("c: {limits: [{limit: %" PRIu64 ", window: %" PRId64 "ms, algorithm: %s%s}]}",
                     trial->size, trial->rule.window_ms, algorithm_name(trial->rule.algorithm),
                     margin);
}

static void assert_stored_alike(const struct counter *model)
{
    struct buf encoded = {0};
    counter_encode(model, &encoded);
    struct str expected = str_skip(buf_str(&encoded), 2 + COUNTER_FIELD_SIZE);
    redisReply *names = timed_redis_command(&rig.redis, "KEYS *}:c:default:");
    assert_int_equal(names->elements, 1);
    redisReply *stored = timed_redis_command(&rig.redis, "GET %s", names->element[0]->str);
    assert_int_equal(stored->len, COUNTER_FIELD_SIZE + expected.len);
    assert_memory_equal(stored->str + COUNTER_FIELD_SIZE, expected.data, expected.len);
    freeReplyObject(stored);
    freeReplyObject(names);
    buf_free(&encoded);
}

/* Costs of exactly the room, and of one more, expose any difference in rounding. */
static uint64_t choose_cost(struct trial *trial, uint64_t room, uint64_t previous)
{
    switch (rng_below(&trial->rng, 12)) {
    case 0:
        return room;
    case 1:
    case 2:
    case 3:
        return MIN(room + 1, trial->size);
    case 4:
    case 5:
    case 6:
        return previous;
    default:
        return rng_below(&trial->rng, trial->size / 100 + 2);
    }
}

static void compare_batch(struct trial *trial)
{
    /* A node that has never seen the counter cannot refuse from memory: Lua decides. */
    struct rig_node *node = &rig.nodes[0];
    node->ledger.len = 0;
    rig_start(node);

    struct timing timing = timing_of(&trial->rule, 0, &(int64_t){0});
    timing.drain = timing.period_ms ? (int64_t)trial->size : 0;
    struct rig_answer answers[BATCH_MAX];
    bool expected[BATCH_MAX];
    bool charged = false;
    size_t count = 1 + rng_below(&trial->rng, BATCH_MAX);
    uint64_t cost = 1;
    for (size_t i = 0; i < count; i++) {
        uint64_t held = counter_held(&trial->model, &timing, rig.now_ms);
        cost = choose_cost(trial, held < trial->size ? trial->size - held : 0, cost);
        expected[i] = held + cost <= trial->size;
        if (expected[i])
            counter_charge(&trial->model, &timing, rig.now_ms, cost);
        charged |= expected[i] && cost;
        rig_submit(node, "k", cost, false, &answers[i]);
    }
    rig_run(0);
    for (size_t i = 0; i < count; i++) {
        assert_true(answers[i].given && answers[i].source == SOURCE_SHARED);
        assert_int_equal(answers[i].allowed, expected[i]);
        verdicts[expected[i]]++;
    }
    if (charged)
        assert_stored_alike(&trial->model);
    rig_crash(node);
}

static void compare(uint64_t size_max, int64_t window_max_ms)
{
    verdicts[0] = verdicts[1] = 0;
    for (uint64_t seed = 0; seed < 20; seed++) {
        rig_reset(NULL);
        rig.memory_max = 1 << 16;
        struct trial trial = {.rng = {seed ^ size_max}};
        for (size_t round = 0; round < ROUNDS; round++) {
            if (round == 0 || rng_below(&trial.rng, ROUNDS / 2) == 0)
                choose_policy(&trial, size_max, window_max_ms);
            uint64_t scale =
                (uint64_t)trial.rule.window_ms >> (seed % 5 + rng_below(&trial.rng, 4));
            rig_jump((int64_t)rng_below(&trial.rng, scale + 2) - (round % 50 == 49 ? 20 : 0));
            compare_batch(&trial);
        }
        counter_clear(&trial.model);
    }
    assert_true(verdicts[0] > 500 && verdicts[1] > 500);
}

TEST(lua_and_c_agree_on_small_limits)
{
    compare(20, 100);
}

TEST(lua_and_c_agree_on_everyday_limits)
{
    compare(90000, 60000);
}

TEST(lua_and_c_agree_up_to_the_largest_limit_and_window)
{
    compare(RULE_LIMIT_MAX, RULE_WINDOW_MAX_MS);
}

TEST(lua_and_c_agree_on_a_counter_with_no_slice_to_spare)
{
    struct trial trial = {.rng = {1}, .size = RULE_LIMIT_MAX};
    rig.memory_max = 1 << 16;
    rig_set_policies("c: {limits: [{limit: 1000000000000, window: 630ms, algorithm: strict}]}");
    trial.rule = (struct rule){.algorithm = ALGORITHM_STRICT, .window_ms = 630, .margin_ms = 0};
    for (size_t i = 0; i < 70; i++) {
        struct timing timing = timing_of(&trial.rule, 0, &(int64_t){0});
        rig_jump(10);
        rig_start(&rig.nodes[0]);
        assert_true(rig_check(&rig.nodes[0], "k", 1).allowed);
        counter_charge(&trial.model, &timing, rig.now_ms, 1);
        rig_crash(&rig.nodes[0]);
        rig.nodes[0].ledger.len = 0;
    }
    /* A longer window keeps those slices while new ones come. */
    rig_set_policies("c: {limits: [{limit: 1000000000000, window: 63s, algorithm: strict}]}");
    trial.rule.window_ms = 63000;
    for (size_t i = 0; i < 20; i++) {
        rig_jump(1000);
        compare_batch(&trial);
    }
    assert_int_equal(trial.model.count, COUNTER_SLICES_MAX);
    counter_clear(&trial.model);
}

/* Where the true weight is a whole number, the least difference in rounding changes the verdict. */
TEST(lua_and_c_agree_on_every_thousandth_of_a_fade)
{
    static const struct slice cases[] = {{1000, 1000}, {RULE_WINDOW_MAX_MS, RULE_LIMIT_MAX}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int64_t window_ms = cases[i].stamp_ms;
        uint64_t size = cases[i].amount;
        struct timing timing = timing_of(&(struct rule){.window_ms = window_ms}, 0, &(int64_t){0});
        struct counter model = {0};
        rig_reset(NULL);
        rig_set_policies("c: {limits: [{limit: %" PRIu64 ", window: %" PRId64 "ms}]}", size,
                         window_ms);
        rig_start(&rig.nodes[0]);
        assert_true(rig_check(&rig.nodes[0], "k", size).allowed);
        counter_charge(&model, &timing, rig.now_ms, size);
        rig_jump(window_ms - rig.now_ms % window_ms);

        for (size_t step = 1; step < 1000; step++) {
            struct rig_answer fits;
            struct rig_answer exceeds;
            rig_jump(window_ms / 1000);
            uint64_t room = size - counter_held(&model, &timing, rig.now_ms);
            rig_submit(&rig.nodes[0], "k", room, true, &fits);
            rig_submit(&rig.nodes[0], "k", room + 1, true, &exceeds);
            rig_run(0);
            assert_true(fits.allowed && exceeds.reason == REASON_OVER_LIMIT);
            assert_in_range(size / 1000 * step - room, 0, i);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(lua_and_c_agree_on_small_limits),
        RIG_TEST(lua_and_c_agree_on_everyday_limits),
        RIG_TEST(lua_and_c_agree_up_to_the_largest_limit_and_window),
        RIG_TEST(lua_and_c_agree_on_every_thousandth_of_a_fade),
        RIG_TEST(lua_and_c_agree_on_a_counter_with_no_slice_to_spare),
    };
    return cmocka_run_group_tests(tests, rig_group_setup, rig_group_teardown);
}
