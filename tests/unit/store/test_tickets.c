/* Reserving and settling, leases, and idempotency keys. */
#include "base/rng.h"
#include "tests/unit/store/rig.h"

#define TOKENS "{name: tpm, limit: 1000, window: 1m, unit: tokens, algorithm: strict}"
#define LEASES "{name: inflight, concurrent: 4, lease: 10s}"

static struct rig_node *const n1 = &rig.nodes[0];
static struct rig_node *const n2 = &rig.nodes[1];

static void start(const char *options, const char *limits)
{
    rig_set_policies("c: {%s limits: [%s]}", options, limits);
    rig_start_cluster(2);
}

static struct check_request tokens(uint64_t amount)
{
    return (struct check_request){.cost_count = 1, .costs = {{STR("tokens"), amount}}};
}

static struct rig_answer reserve(struct rig_node *node, uint64_t amount)
{
    struct check_request request = tokens(amount);
    request.reserve = true;
    return rig_ask(node, &request);
}

static uint64_t remaining(struct rig_node *node)
{
    struct check_request request = tokens(1);
    request.peek = true;
    return rig_ask(node, &request).remaining;
}

static struct rig_answer ask_once(struct rig_node *node, const char *key, uint64_t amount)
{
    struct check_request request = tokens(amount);
    request.idempotency_key = str_from(key);
    request.reserve = true;
    return rig_ask(node, &request);
}

static void set_redis(enum rig_path path)
{
    rig_set_paths(path);
    rig_run(2000);
}

TEST(a_ticket_settles_on_any_node_and_only_once)
{
    start("", TOKENS);
    struct rig_answer answer = reserve(n1, 800);
    assert_int_equal(rig_amend(n2, answer.ticket, 300), AMEND_APPLIED);
    assert_int_equal(rig_amend(n2, answer.ticket, 100), AMEND_SETTLED);
    assert_int_equal(rig_amend(n1, answer.ticket, 900), AMEND_SETTLED);
    assert_int_equal(remaining(n1), 700);
}

TEST(a_ticket_with_any_character_changed_is_refused)
{
    start("", TOKENS);
    struct rig_answer answer = reserve(n1, 800);
    struct error error;
    struct amend_request request = {.ticket = str_from(answer.ticket)};
    for (char *c = answer.ticket; *c; c++) {
        char right = *c;
        *c = right == 'A' ? 'w' : 'A';
        assert_int_equal(engine_amend(n2->engine, &request, NULL, NULL, 0, &error), ENGINE_INVALID);
        *c = right;
    }
    request.client = STR("other");
    assert_int_equal(engine_amend(n2->engine, &request, NULL, NULL, 0, &error), ENGINE_FORBIDDEN);
    request.client = STR("c");
    rig_jump(3600000);
    assert_int_equal(engine_amend(n2->engine, &request, NULL, NULL, rig_clock_us(n2), &error),
                     ENGINE_INVALID);
    assert_string_equal(error.message, "ticket: has expired");
}

TEST(a_refund_never_credits_a_later_window)
{
    static const char *const algorithms[] = {"strict", "fixed", "sliding", "bucket"};
    for (size_t i = 0; i < 2 * COUNT_OF(algorithms); i++) {
        rig_reset(NULL);
        rig_set_policies("c: {counting: %s, limits: [{limit: 1000, window: 1m, unit: tokens, "
                         "algorithm: %s}]}",
                         i % 2 ? "local" : "shared", algorithms[i / 2]);
        rig_start_cluster(1);
        struct rig_answer early = reserve(n1, 800);
        rig_run(120000);
        struct rig_answer late = reserve(n1, 900);
        rig_amend(n1, early.ticket, 0);
        assert_int_equal(remaining(n1), 100);
        rig_amend(n1, late.ticket, 250);
        assert_int_equal(remaining(n1), 750);
    }
}

#define BUCKET "{limit: 1000, window: 100s, unit: tokens, algorithm: bucket}"

TEST(a_bucket_refunds_only_what_has_not_drained_of_the_charge)
{
    static const char *const options[] = {"", "counting: local,"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        rig_reset(NULL);
        rig_set_policies("c: {%s limits: [" BUCKET "]}", options[i]);
        rig_start_cluster(1);
        struct rig_answer first = reserve(n1, 400);
        struct rig_answer second = reserve(n1, 300);
        rig_run(10000);
        struct rig_answer third = reserve(n1, 400);
        rig_amend(n1, third.ticket, 350); /* which moves neither of the others */
        rig_amend(n1, first.ticket, 0);   /* of which 100 has drained; 1 is lost to rounding */
        assert_int_equal(remaining(n1), 50 + 299);
        rig_run(25000); /* which leaves 51 of the second */
        rig_amend(n1, second.ticket, 0);
        assert_int_equal(remaining(n1), 50 + 299 + 250 + 50);
    }
}

TEST(lua_and_c_refund_a_busy_bucket_alike_and_nearly_in_full)
{
    enum { CALLS = 600, AT_ONCE = 20 };
    static const char *const options[] = {"", "counting: local,"};
    static uint64_t left[COUNT_OF(options)][CALLS];
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        rig_reset(NULL);
        rig_set_policies("c: {%s limits: [" BUCKET "]}", options[i]);
        rig_start_cluster(1);
        struct rng rng = {7};
        struct rig_answer calls[AT_ONCE];
        for (size_t call = 0; call < CALLS; call++) {
            struct rig_answer *answer = &calls[call < AT_ONCE ? call : rng_below(&rng, AT_ONCE)];
            if (call >= AT_ONCE)
                rig_amend(n1, answer->ticket, 2);
            rig_run((int64_t)rng_below(&rng, 500));
            *answer = reserve(n1, 20);
            assert_true(answer->allowed); /* eight a second are spent, but eighty reserved */
            left[i][call] = answer->remaining;
        }
    }
    assert_memory_equal(left[0], left[1], sizeof left[0]);
}

TEST(no_refund_comes_out_of_other_calls_while_the_charge_is_still_owed)
{
    start("", TOKENS);
    n2->path = RIG_REFUSED;
    rig_run(2000);
    struct rig_answer owed = reserve(n2, 200);
    reserve(n1, 700);
    assert_int_equal(rig_amend(n1, owed.ticket, 0), AMEND_APPLIED);
    assert_int_equal(remaining(n1), 300);
}

TEST(an_overrun_becomes_debt)
{
    start("", TOKENS);
    struct rig_answer answer = reserve(n1, 100);
    rig_run(30000);
    assert_int_equal(rig_amend(n2, answer.ticket, 5000), AMEND_APPLIED);
    assert_int_equal(reserve(n1, 1).retry_after_ms, 60000);
}

TEST(settling_in_an_outage_frees_the_share_and_reaches_redis_once_through_a_crash)
{
    start("", TOKENS);
    struct rig_answer before = reserve(n1, 200);
    set_redis(RIG_REFUSED);
    struct rig_answer during = reserve(n1, 250);
    assert_false(reserve(n1, 200).allowed);
    assert_int_equal(rig_amend(n1, during.ticket, 50), AMEND_DEFERRED);
    assert_int_equal(rig_amend(n2, during.ticket, 50), AMEND_DEFERRED);
    assert_int_equal(rig_amend(n2, before.ticket, 230), AMEND_DEFERRED);
    assert_true(reserve(n1, 200).allowed);

    rig_crash(n2);
    set_redis(RIG_CLEAR);
    rig_start(n2);
    assert_int_equal(remaining(n1), 1000 - 230 - 50 - 200);
    rig_crash(n2);
    rig_start(n2);
    assert_int_equal(remaining(n1), 1000 - 230 - 50 - 200);
}

TEST(a_fail_closed_client_gets_no_second_refund_after_a_loss)
{
    start("on_outage: closed,", TOKENS);
    reserve(n1, 500);
    struct rig_answer answer = reserve(n2, 400);
    rig_amend(n2, answer.ticket, 100);
    rig_flush_redis();
    rig_run(4000);
    rig_amend(n1, answer.ticket, 100);
    assert_int_equal(remaining(n1), 400);
}

static size_t take_leases(struct rig_node *node, struct rig_answer *last)
{
    size_t count = 0;
    struct check_request request = tokens(0);
    for (struct rig_answer answer; (answer = rig_ask(node, &request)).allowed; count++)
        *last = answer;
    return count;
}

TEST(a_lease_ends_by_settling_or_by_running_out)
{
    struct rig_answer lease;
    start("", TOKENS "," LEASES);
    assert_int_equal(take_leases(n1, &lease), 4);
    rig_amend(n2, lease.ticket, 0);
    rig_amend(n1, lease.ticket, 0);
    assert_int_equal(take_leases(n1, &lease), 1);
    rig_run(10000);
    assert_int_equal(rig_amend(n1, lease.ticket, -1), AMEND_LAPSED);
    struct rig_answer late = lease;
    assert_int_equal(take_leases(n2, &lease), 4);
    rig_amend(n1, late.ticket, 0);
    assert_int_equal(take_leases(n2, &lease), 0);
}

TEST(a_renewed_lease_holds_one_place_for_as_long_as_it_is_renewed)
{
    static const char *const options[] = {"on_outage: closed,", "counting: local,"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        struct rig_answer kept;
        struct rig_answer other;
        rig_reset(NULL);
        start(options[i], TOKENS "," LEASES);
        size_t places = take_leases(n1, &kept);
        for (size_t round = 0; round < 5; round++) {
            rig_run(6000);
            assert_int_equal(rig_amend(i ? n1 : n2, kept.ticket, -1), AMEND_APPLIED);
        }
        assert_int_equal(take_leases(n1, &other), places - 1);
        rig_amend(n1, kept.ticket, 0);
        assert_int_equal(rig_amend(n1, kept.ticket, -1), AMEND_SETTLED);
        assert_int_equal(take_leases(n1, &other), 1);
    }
}

TEST(leases_turn_over_in_fallback_and_leave_nothing_held)
{
    struct rig_answer lease;
    start("", TOKENS "," LEASES);
    set_redis(RIG_REFUSED);
    for (size_t i = 0; i < 20; i++) {
        assert_int_equal(take_leases(n1, &lease), 1);
        rig_amend(n1, lease.ticket, 0);
        rig_run(50);
    }
    set_redis(RIG_CLEAR);
    assert_int_equal(take_leases(n2, &lease), 4);
}

TEST(a_fail_closed_lease_cannot_be_renewed_without_redis)
{
    struct rig_answer lease;
    start("on_outage: closed,", TOKENS "," LEASES);
    take_leases(n1, &lease);
    set_redis(RIG_SILENT);
    assert_int_equal(rig_amend(n1, lease.ticket, -1), AMEND_UNAVAILABLE);
}

TEST(a_retry_on_any_node_gets_the_first_answer_and_is_not_charged)
{
    start("", TOKENS);
    struct rig_answer first = ask_once(n1, "order-7", 300);
    reserve(n1, 100);
    for (size_t i = 0; i < 2; i++) {
        struct rig_answer retry = ask_once(&rig.nodes[i], "order-7", 300);
        assert_true(retry.replayed && retry.allowed && !first.replayed);
        assert_memory_equal(retry.id, first.id, sizeof first.id);
        assert_string_equal(retry.ticket, first.ticket);
        assert_int_equal(retry.remaining, 700);
    }
    assert_int_equal(ask_once(n2, "order-7", 301).fault, FAULT_KEY_REUSED);
    assert_int_equal(remaining(n1), 600);
}

TEST(simultaneous_twins_are_charged_once)
{
    start("", TOKENS);
    struct rig_answer answers[4];
    struct check_request request = tokens(100);
    request.idempotency_key = STR("twin");
    for (size_t i = 0; i < COUNT_OF(answers); i++)
        rig_submit_request(&rig.nodes[i % 2], &request, &answers[i]);
    rig_run(50);
    for (size_t i = 0; i < COUNT_OF(answers); i++) {
        assert_true(answers[i].allowed);
        assert_memory_equal(answers[i].id, answers[0].id, sizeof answers[0].id);
    }
    assert_int_equal(remaining(n1), 900);
}

TEST(an_answer_given_in_fallback_is_known_there_at_once_and_everywhere_afterwards)
{
    start("", TOKENS);
    rig_set_paths(RIG_SILENT);
    assert_int_equal(ask_once(n1, "order", 100).source, SOURCE_FALLBACK);
    assert_true(ask_once(n1, "order", 100).replayed);
    rig_run(1000);
    set_redis(RIG_CLEAR);
    assert_true(ask_once(n2, "order", 100).replayed);
    assert_int_equal(remaining(n2), 900);
}

TEST(a_refusal_for_want_of_redis_is_not_replayed)
{
    start("on_outage: closed,", TOKENS);
    set_redis(RIG_REFUSED);
    assert_int_equal(ask_once(n1, "order", 100).reason, REASON_STORE_UNAVAILABLE);
    set_redis(RIG_CLEAR);
    assert_true(ask_once(n1, "order", 100).allowed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_ticket_settles_on_any_node_and_only_once),
        RIG_TEST(a_ticket_with_any_character_changed_is_refused),
        RIG_TEST(a_refund_never_credits_a_later_window),
        RIG_TEST(a_bucket_refunds_only_what_has_not_drained_of_the_charge),
        RIG_TEST(lua_and_c_refund_a_busy_bucket_alike_and_nearly_in_full),
        RIG_TEST(no_refund_comes_out_of_other_calls_while_the_charge_is_still_owed),
        RIG_TEST(an_overrun_becomes_debt),
        RIG_TEST(settling_in_an_outage_frees_the_share_and_reaches_redis_once_through_a_crash),
        RIG_TEST(a_fail_closed_client_gets_no_second_refund_after_a_loss),
        RIG_TEST(a_lease_ends_by_settling_or_by_running_out),
        RIG_TEST(a_renewed_lease_holds_one_place_for_as_long_as_it_is_renewed),
        RIG_TEST(leases_turn_over_in_fallback_and_leave_nothing_held),
        RIG_TEST(a_fail_closed_lease_cannot_be_renewed_without_redis),
        RIG_TEST(a_retry_on_any_node_gets_the_first_answer_and_is_not_charged),
        RIG_TEST(simultaneous_twins_are_charged_once),
        RIG_TEST(an_answer_given_in_fallback_is_known_there_at_once_and_everywhere_afterwards),
        RIG_TEST(a_refusal_for_want_of_redis_is_not_replayed),
    };
    return cmocka_run_group_tests(tests, rig_group_setup, rig_group_teardown);
}
