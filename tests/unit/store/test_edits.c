/* What is spent, owed and reserved when a policy or Redis's data is edited. */
#include "tests/unit/store/rig.h"

#define COUNTER_NAME "*}:c:tpm:"

static struct rig_node *const n1 = &rig.nodes[0];
static struct rig_node *const n2 = &rig.nodes[1];

static void set_limit(const char *counting, const char *rule)
{
    rig_set_policies("c: {counting: %s, limits: [{name: tpm, limit: 1000, unit: tokens, %s}]}",
                     counting, rule);
}

static struct rig_answer reserve(struct rig_node *node, uint64_t amount)
{
    struct check_request request = {
        .reserve = true, .cost_count = 1, .costs = {{STR("tokens"), amount}}};
    return rig_ask(node, &request);
}

/* Runs a command whose one argument to fill in is the counter's name. */
static long long command_on_counter(const char *format)
{
    redisReply *names = timed_redis_command(&rig.redis, "KEYS %s", COUNTER_NAME);
    assert_int_equal(names->elements, 1);
    redisReply *reply = timed_redis_command(&rig.redis, format, names->element[0]->str);
    long long integer = reply->integer;
    freeReplyObject(reply);
    freeReplyObject(names);
    return integer;
}

static int64_t expiry_ms(void)
{
    return command_on_counter("PEXPIRETIME %s");
}

TEST(a_ticket_from_local_counting_refunds_nothing_in_redis)
{
    set_limit("local", "window: 1h");
    rig_start_cluster(2);
    struct rig_answer local = reserve(n1, 400);
    set_limit("shared", "window: 1h");
    assert_true(reserve(n2, 1000).allowed);
    assert_int_equal(rig_amend(n1, local.ticket, 0), AMEND_APPLIED);
    assert_false(reserve(n2, 1).allowed);
}

TEST(a_counter_outlasts_its_fixed_window_once_the_limit_is_strict)
{
    set_limit("shared", "window: 1m, algorithm: fixed");
    rig_start_cluster(1);
    rig_run(55000);
    int64_t charged_ms = reserve(n1, 1000).at_ms;
    set_limit("shared", "window: 1m, algorithm: strict");
    rig_run(0);
    assert_true(expiry_ms() >= charged_ms + 60000);
}

/* The edit comes while no node that has seen the counter is running. */
static void spend_then_edit(const char *before, const char *after)
{
    set_limit("shared", before);
    rig_start(n1);
    assert_true(reserve(n1, 600).allowed);
    rig_crash(n1);
    set_limit("shared", after);
}

TEST(a_check_lengthens_the_expiry_of_a_counter_from_before_an_edit)
{
    spend_then_edit("window: 1m, algorithm: fixed", "window: 1h, algorithm: fixed");
    rig_start(n2);
    assert_int_equal(reserve(n2, 1).remaining, 399);
    assert_int_equal(expiry_ms(), TIMED_REDIS_START_MS + 3600000);
}

TEST(a_shorter_window_frees_a_charge_although_the_expiry_is_the_same)
{
    spend_then_edit("window: 2m, algorithm: fixed", "window: 1m, algorithm: fixed");
    rig_jump(90000);
    rig_start(n2);
    assert_true(reserve(n2, 1000).allowed);
}

TEST(a_settlement_deferred_under_a_shorter_window_forgets_no_spending)
{
    set_limit("shared", "window: 1m, algorithm: strict");
    rig_start_cluster(2);
    struct rig_answer answer = reserve(n2, 900);
    n1->path = RIG_REFUSED;
    assert_int_equal(rig_amend(n1, answer.ticket, 800), AMEND_DEFERRED);
    set_limit("shared", "window: 1h, algorithm: strict");
    rig_run(120000);
    n1->path = RIG_CLEAR;
    rig_run(2000);
    assert_int_equal(reserve(n2, 1).remaining, 199);
    assert_true(expiry_ms() >= answer.at_ms + 3600000);
}

TEST(a_reset_that_redis_did_not_run_is_sent_again)
{
    struct error error;
    set_limit("shared", "window: 1h");
    rig_start_cluster(2);
    assert_true(reserve(n1, 1000).allowed);
    const struct limit *limit = catalog_find(rig.policies.clients, STR("c"))->limits;
    assert_true(engine_reset(n1->engine, limit, STR(""), true, rig.now_ms, &error));
    n1->path = RIG_SILENT;
    rig_run(0);
    n1->path = RIG_CLEAR;
    n1->stalled = false;
    engine_skipped(n1->engine, 0, 0);
    rig_run(0);
    assert_true(reserve(n2, 1000).allowed);
}

TEST(a_value_that_is_no_counter_does_not_stop_debts_being_paid)
{
    set_limit("shared", "window: 1h");
    rig_start_cluster(1);
    assert_true(reserve(n1, 1).allowed);
    n1->path = RIG_REFUSED;
    assert_int_equal(reserve(n1, 100).source, SOURCE_FALLBACK);
    command_on_counter("SET %s written-by-mistake");
    n1->path = RIG_CLEAR;
    rig_run(2000);
    struct rig_answer answer = reserve(n1, 1);
    assert_int_equal(answer.source, SOURCE_SHARED);
    assert_int_equal(answer.remaining, 899);
}

TEST(a_value_that_is_no_counter_does_not_stop_a_settlement)
{
    set_limit("shared", "window: 1h");
    rig_start_cluster(1);
    struct rig_answer answer = reserve(n1, 100);
    command_on_counter("SET %s written-by-mistake");
    assert_int_equal(rig_amend(n1, answer.ticket, 300), AMEND_APPLIED);
    assert_int_equal(reserve(n1, 1).remaining, 799);
}

TEST(a_value_that_is_no_counter_fails_no_batch)
{
    set_limit("shared", "window: 1h");
    rig_start_cluster(1);
    assert_true(reserve(n1, 100).allowed);
    command_on_counter("SET %s 0");
    assert_int_equal(reserve(n1, 1).source, SOURCE_SHARED);
    assert_int_equal(reserve(n1, 1).remaining, 998);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_ticket_from_local_counting_refunds_nothing_in_redis),
        RIG_TEST(a_counter_outlasts_its_fixed_window_once_the_limit_is_strict),
        RIG_TEST(a_check_lengthens_the_expiry_of_a_counter_from_before_an_edit),
        RIG_TEST(a_shorter_window_frees_a_charge_although_the_expiry_is_the_same),
        RIG_TEST(a_settlement_deferred_under_a_shorter_window_forgets_no_spending),
        RIG_TEST(a_reset_that_redis_did_not_run_is_sent_again),
        RIG_TEST(a_value_that_is_no_counter_does_not_stop_debts_being_paid),
        RIG_TEST(a_value_that_is_no_counter_does_not_stop_a_settlement),
        RIG_TEST(a_value_that_is_no_counter_fails_no_batch),
    };
    return cmocka_run_group_tests(tests, rig_group_setup, rig_group_teardown);
}
