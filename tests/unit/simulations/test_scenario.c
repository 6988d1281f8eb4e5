#include "simulations/scenario.h"
#include "tests/unit/unit.h"

#define HEAD                                                                                       \
    "nodes: 3\n"                                                                                   \
    "duration: 1m\n"                                                                               \
    "policies: {clients: {api: {limits: [{limit: 10, window: 1s}]}}}\n"

static struct scenario *parse(const char *text)
{
    struct error error;
    struct scenario *scenario = scenario_parse("s.yaml", str_from(text), &error);
    if (!scenario)
        fail_msg("%s", error.message);
    return scenario;
}

TEST(a_bad_file_gets_its_line_and_cause)
{
    const char *const cases[][2] = {
        {"nodes: 3\n", "s.yaml:1: duration"},
        {HEAD "nods: 4\n", "s.yaml:4: nods"},
        {"nodes: 65\nduration: 1m\npolicies: {}\n", "s.yaml:1: nodes: must be"},
        {"nodes: 1\nduration: 1m\npolicies:\n clients:\n  a:\n   limits:\n   - {limit: 1, window: "
         "5}\n",
         "s.yaml:7: policies.clients.a.limits[0].window"},
        {"nodes: 1\nduration: 1m\npolicies: absent.yaml\n", "s.yaml:3: policies: cannot open"},
        {HEAD "timeline:\n- 1s: heal\n- 2s: explode\n",
         "s.yaml:6: timeline[1]: \"explode\" is not"},
        {HEAD "timeline:\n- 1s: crash n4\n", "s.yaml:5: timeline[0]: \"n4\" is not among"},
        {HEAD "timeline:\n- 2s: heal\n- 1s: heal\n", "s.yaml:6: timeline[1]: is earlier"},
        {HEAD "timeline:\n- 2m: heal\n", "s.yaml:5: timeline[0]: is after"},
        {HEAD "timeline:\n- heal\n", "s.yaml:5: timeline[0]: must be a time and"},
        {HEAD "timeline:\n- 1s: split n1 | n1 n2\n", "s.yaml:5: timeline[0]: a node is on two"},
        {HEAD "timeline:\n- 1s: lose 0.1\n", "s.yaml:5: timeline[0]: give a whole percentage"},
        {HEAD "timeline:\n- 1s: cut n1 n2\n", "s.yaml:5: timeline[0]: write \"cut n1 -> n2\""},
        {HEAD "redis: false\ntimeline:\n- 1s: stop redis\n",
         "s.yaml:6: timeline[0]: this scenario"},
        {HEAD "traffic:\n- {client: web, rate: 1/s}\n", "s.yaml:5: traffic[0].client"},
        {HEAD "traffic:\n- {client: api, rate: 100}\n", "s.yaml:5: traffic[0].rate: must be"},
        {HEAD "traffic:\n- {client: api, rate: 9999999/s}\n", "s.yaml:5: traffic[0].rate: makes"},
        {HEAD "traffic:\n- {client: api, rate: 1/s, plan: pro}\n", "s.yaml:5: traffic[0].plan"},
        {"nodes: 1\nduration: 1m\npolicies: {clients: {a: {limits: [{limit: 1, window: 1s, "
         "algorithm: bucket}]}}}\ntraffic: [{client: a, rate: 1/s}]\nclocks: {n1: 1s}\n",
         "s.yaml:4: traffic: the simulator cannot judge calls through \"clocks\""},
        {HEAD "traffic:\n- {client: api, rate: 1/s, renew: 1s}\n", "s.yaml:5: traffic[0].renew"},
        {HEAD "clocks: {n9: 1s}\n", "s.yaml:4: clocks.n9"},
        {HEAD "expect:\n- {live: 3}\n", "s.yaml:5: expect[0].live: holds at a moment"},
        {HEAD "expect:\n- {at: 1s}\n", "s.yaml:5: expect[0]: expects nothing"},
        {HEAD "expect:\n- {at: 1s, live: 3..2}\n", "s.yaml:5: expect[0].live: must be a number"},
        {HEAD "expect:\n- {admitted: 1}\n", "s.yaml:5: expect[0].admitted: say of which"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error;
        assert_null(scenario_parse("s.yaml", str_from(cases[i][0]), &error));
        if (!str_starts_with(str_from(error.message), str_from(cases[i][1])))
            fail_msg("%s", error.message);
    }
}

TEST(a_file_is_read_as_people_write_it)
{
    struct scenario *scenario =
        parse("\xef\xbb\xbf" HEAD "clocks: {n2..n3: -90s}\r\n"
              "traffic:\r\n- {client: api, rate: 30 / minute, balance: Sticky}\r\n"
              "timeline:\r\n- 1 second: Crash  N1, n3\r\n- 1.5s: join n5\r\n");
    assert_int_equal(scenario->skews_ms[2], -90000);
    assert_int_equal(scenario->flows[0].per_ms, 60000);
    assert_true(scenario->flows[0].sticky);
    assert_int_equal(scenario->faults[0].nodes, 0x5);
    assert_int_equal(scenario->node_count, 5);
    scenario_free(scenario);
}

TEST(splits_replace_each_other_and_cuts_go_one_way)
{
    struct scenario *scenario = parse(HEAD "timeline:\n- 1s: split n3\n- 2s: split n1\n"
                                           "- 3s: cut n2 -> n3\n- 4s: heal\n");
    const node_set unreachable[][3] = {{4, 4, 3}, {6, 1, 1}, {6, 5, 1}, {0, 0, 0}};
    struct situation situation = {0};
    for (size_t i = 0; i < COUNT_OF(unreachable); i++) {
        situation_apply(&situation, &scenario->faults[i]);
        for (size_t node = 0; node < 3; node++)
            assert_int_equal(situation.unreachable[node] & 7, unreachable[i][node]);
    }
    scenario_free(scenario);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bad_file_gets_its_line_and_cause),
        cmocka_unit_test(a_file_is_read_as_people_write_it),
        cmocka_unit_test(splits_replace_each_other_and_cuts_go_one_way),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
