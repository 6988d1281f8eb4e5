/* Who must stand in a line of waiting checks, and who may leave it. */
#include "tests/unit/store/rig.h"

static struct rig_node *const n1 = &rig.nodes[0];

static void wait_in_line(const char *plan, uint64_t cost, struct rig_answer *answer)
{
    struct check_request request = {
        .plan = str_from(plan),
        .wait_ms = 90000,
        .cost_count = 1,
        .costs = {{STR("requests"), cost}},
    };
    rig_submit_request(n1, &request, answer);
    rig_run(0);
}

TEST(a_check_does_not_wait_in_line_for_a_limit_that_its_plan_lifts)
{
    rig_set_policies("c: {limits: [{limit: 1, window: 1m, algorithm: strict}], "
                     "plans: {staff: unlimited}}");
    rig_start_cluster(1);
    struct rig_answer answers[3];
    wait_in_line("", 1, &answers[0]);
    wait_in_line("", 1, &answers[1]);
    wait_in_line("staff", 1, &answers[2]);
    rig_crash(n1);
    assert_true(answers[2].allowed);
}

TEST(a_shadow_clients_cancelled_check_is_not_recorded_as_paused)
{
    rig_set_policies("c: {shadow: true, limits: [{limit: 1, window: 1m}]}");
    rig_start_cluster(1);
    struct rig_answer answer;
    rig_submit_request(n1, &(struct check_request){.wait_ms = 1000}, &answer);
    engine_cancel(n1->engine, &answer);
    rig_run(0);
    assert_int_equal(answer.fault, FAULT_CANCELLED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_check_does_not_wait_in_line_for_a_limit_that_its_plan_lifts),
        RIG_TEST(a_shadow_clients_cancelled_check_is_not_recorded_as_paused),
    };
    return cmocka_run_group_tests(tests, rig_group_setup, rig_group_teardown);
}
