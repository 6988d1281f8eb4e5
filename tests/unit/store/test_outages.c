/* Leases, buckets, settlements and idempotency keys while Redis is away or slow. */
#include <stdio.h>

#include "tests/unit/store/rig.h"

#define LEASES "c: {limits: [{name: inflight, concurrent: 4, lease: 1h}]}"
#define TOKENS "c: {limits: [{limit: 1000, window: 1h, unit: tokens}]}"

static struct rig_node *const n1 = &rig.nodes[0];
static struct rig_node *const n2 = &rig.nodes[1];

static void start(size_t nodes, const char *clients)
{
    rig_set_policies("%s", clients);
    rig_start_cluster(nodes);
}

static void set_path(struct rig_node *node, enum rig_path path)
{
    node->path = path;
    rig_run(2000);
}

static struct check_request tokens(uint64_t amount, const char *idempotency_key)
{
    return (struct check_request){
        .idempotency_key = str_from(idempotency_key),
        .reserve = true,
        .cost_count = 1,
        .costs = {{STR("tokens"), amount}},
    };
}

static struct rig_answer reserve(struct rig_node *node, uint64_t amount)
{
    struct check_request request = tokens(amount, "");
    return rig_ask(node, &request);
}

static void expect_deferred(void *context, const struct amendment *amendment)
{
    (void)context;
    assert_int_equal(amendment->result, AMEND_DEFERRED);
}

TEST(a_lease_that_began_and_ended_in_fallback_frees_no_other)
{
    start(2, LEASES);
    set_path(n1, RIG_REFUSED);
    struct rig_answer lease = rig_check(n1, "k", 1);
    struct amend_request settle = {.ticket = str_from(lease.ticket)};
    assert_int_equal(engine_amend(n1->engine, &settle, expect_deferred, NULL, rig_clock_us(n1),
                                  &(struct error){0}),
                     ENGINE_ACCEPTED);
    assert_int_equal(rig_spend(n2, "k", 5), 4);
    rig_run(30000); /* the table is swept */
    set_path(n1, RIG_CLEAR);
    assert_false(rig_check(n2, "k", 1).allowed);
}

TEST(a_lease_that_has_run_out_is_not_renewed_in_an_outage)
{
    start(2, "c: {limits: [{name: inflight, concurrent: 4, lease: 10s}]}");
    struct rig_answer shared = rig_check(n1, "k", 1);
    set_path(n1, RIG_REFUSED);
    struct rig_answer fallback = rig_check(n1, "k", 1);
    assert_true(fallback.allowed);
    rig_run(10000);
    assert_int_equal(rig_amend(n1, shared.ticket, -1), AMEND_UNAVAILABLE);
    assert_int_equal(rig_amend(n1, fallback.ticket, -1), AMEND_UNAVAILABLE);
}

TEST(an_idempotent_check_is_answered_by_its_callers_deadline)
{
    start(1, TOKENS);
    n1->path = RIG_SILENT;
    struct check_request request = tokens(1, "order");
    request.deadline_ms = rig.now_ms + 20;
    assert_int_equal(rig_ask(n1, &request).at_ms, request.deadline_ms);
}

TEST(a_claim_that_is_sent_late_is_still_given_up_within_the_timeout)
{
    start(1, TOKENS);
    struct rig_answer answer;
    struct check_request request = tokens(1, "order");
    rig_submit_request(n1, &request, &answer);
    n1->path = RIG_SILENT;
    rig_jump(RIG_TIMEOUT_MS - 10);
    rig_run(10);
    bool given = answer.given;
    rig_crash(n1);
    assert_true(given);
}

TEST(answers_that_wait_for_redis_leave_room_for_settlements)
{
    start(1, TOKENS);
    struct rig_answer first = reserve(n1, 100);
    set_path(n1, RIG_REFUSED);
    for (int i = 0; i < ENGINE_DEFERRED_MAX; i++) {
        char key[16];
        (void)snprintf(key, sizeof key, "%d", i);
        struct check_request request = tokens(1001, key);
        rig_ask(n1, &request);
    }
    assert_int_equal(rig_amend(n1, first.ticket, 50), AMEND_DEFERRED);
}

TEST(a_settlement_in_flight_survives_a_rewrite_of_the_ledger)
{
    start(2, TOKENS);
    struct rig_answer answer = reserve(n2, 100);
    set_path(n1, RIG_REFUSED);
    assert_int_equal(rig_amend(n1, answer.ticket, 600), AMEND_DEFERRED);
    n1->path = RIG_CLEAR;
    rig_jump(2000);
    while (!engine_status(n1->engine).redis.connected)
        rig_step(n1);
    n1->path = RIG_SILENT;
    rig_run(0);
    assert_int_equal(n1->calls[SCRIPT_ERRANDS], 1);

    n1->ledger.len = 0;
    engine_rewrite(n1->engine);
    rig_run(5000);
    assert_false(engine_is_rewriting(n1->engine));
    rig_crash(n1);
    n1->path = RIG_CLEAR;
    rig_start(n1);
    assert_int_equal(reserve(n2, 1).remaining, 399);
}

TEST(a_buckets_drain_is_not_counted_once_for_each_node_that_owes)
{
    start(3, "c: {limits: [{limit: 3600, window: 1h, algorithm: bucket}]}");
    rig_set_paths(RIG_REFUSED);
    rig_run(1000);
    for (size_t i = 0; i < 3; i++)
        assert_true(rig_check(&rig.nodes[i], "k", 600).allowed);
    rig_run(598000);
    rig_set_paths(RIG_CLEAR);
    rig_run(2000);
    /* One bucket would have drained 600 of the 1,800, and the three shares drain 300. */
    assert_in_range(3600 - rig_peek(n1, "k").remaining, 1200, 1503);
}

TEST(a_share_that_grows_drains_a_bucket_faster_only_from_then_on)
{
    start(2, "c: {limits: [{limit: 400, window: 100s, algorithm: bucket}]}");
    set_path(n1, RIG_REFUSED);
    assert_int_equal(rig_spend(n1, "k", 101), 100);
    rig_run(90000);
    assert_int_equal(rig_spend(n1, "k", 101), 90);

    rig_crash(n1);
    rig_crash(n2);
    rig_start(n1);
    rig_gossip();
    assert_int_equal(rig_spend(n1, "k", 201), 100);
    rig_run(10000);
    assert_int_equal(rig_spend(n1, "k", 201), 20);
}

static void expect_uncounted(void *given, const struct decision *decision)
{
    assert_true(decision->allowed);
    assert_int_equal(decision->source, SOURCE_NONE);
    *(bool *)given = true;
}

TEST(advisory_limits_refuse_nothing_even_for_a_fail_closed_client)
{
    start(1, "c: {on_outage: closed, limits: [{limit: 10, window: 1h}]}");
    set_path(n1, RIG_REFUSED);
    const struct client *client = catalog_find(rig.policies.clients, STR("c"));
    struct check_terms terms = {
        .charge_count = 1,
        .charges = {{.limit = client->limits, .size = 10, .cost = 1, .advisory = true}},
    };
    bool given = false;
    engine_submit_terms(n1->engine, client, &(struct check_request){0}, &terms, expect_uncounted,
                        &given, rig_clock_us(n1), &(struct error){0});
    assert_true(given);
}

TEST(a_retry_whose_twin_is_undecided_fails_by_its_deadline_and_is_not_charged)
{
    start(2, "c: {limits: [{limit: 1000, window: 1m, unit: tokens, algorithm: strict}]}");
    assert_true(reserve(n2, 1000).allowed);
    static struct rig_answer first;
    struct check_request request = tokens(1, "order");
    request.wait_ms = 90000;
    rig_submit_request(n2, &request, &first);
    rig_run(0);

    request.deadline_ms = rig.now_ms + 25;
    assert_int_equal(rig_ask(n1, &request).fault, FAULT_IN_PROGRESS);
    assert_int_equal(rig.now_ms, request.deadline_ms);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_lease_that_began_and_ended_in_fallback_frees_no_other),
        RIG_TEST(a_lease_that_has_run_out_is_not_renewed_in_an_outage),
        RIG_TEST(an_idempotent_check_is_answered_by_its_callers_deadline),
        RIG_TEST(a_claim_that_is_sent_late_is_still_given_up_within_the_timeout),
        RIG_TEST(answers_that_wait_for_redis_leave_room_for_settlements),
        RIG_TEST(a_settlement_in_flight_survives_a_rewrite_of_the_ledger),
        RIG_TEST(a_buckets_drain_is_not_counted_once_for_each_node_that_owes),
        RIG_TEST(a_share_that_grows_drains_a_bucket_faster_only_from_then_on),
        RIG_TEST(advisory_limits_refuse_nothing_even_for_a_fail_closed_client),
        RIG_TEST(a_retry_whose_twin_is_undecided_fails_by_its_deadline_and_is_not_charged),
    };
    return cmocka_run_group_tests(tests, rig_group_setup, rig_group_teardown);
}
