#include "simulations/scenario.h"
#include "tests/unit/unit.h"

static void assert_list_is_capped(const char *list, const char *item, size_t cap)
{
    struct buf text = {0};
    struct error error;
    buf_printf(&text,
               "nodes: 1\nduration: 1m\n"
               "policies: {clients: {api: {limits: [{limit: 1, window: 1s}]}}}\n%s:\n",
               list);
    for (size_t count = 1; count <= cap + 1; count++) {
        buf_printf(&text, "- %s%zu}\n", item, count);
        if (count < cap)
            continue;
        struct scenario *scenario = scenario_parse("s.yaml", buf_str(&text), &error);
        assert_int_equal(scenario != NULL, count == cap);
        if (scenario)
            scenario_free(scenario);
    }
    text.len = 0;
    buf_printf(&text, " %zu", cap);
    assert_non_null(strstr(error.message, text.data));
    buf_free(&text);
}

TEST(each_list_of_a_scenario_may_reach_its_cap_and_not_pass_it)
{
    assert_list_is_capped("traffic", "{client: api, rate: 1/s, name: t", SCENARIO_FLOWS_MAX);
    assert_list_is_capped("expect", "{at: 1s, live: ..", SCENARIO_EXPECTATIONS_MAX);
    assert_list_is_capped("timeline", "1s: heal #", SCENARIO_FAULTS_MAX);
}

/* For `fields` in a scenario of a minute, with the client "api". */
static void assert_refused(const char *fields, const char *complaint)
{
    struct buf text = {0};
    struct error error;
    buf_printf(&text,
               "nodes: 1\nduration: 1m\n"
               "policies: {clients: {api: {limits: [{limit: 1, window: 1s}]}}}\n%s\n",
               fields);
    assert_null(scenario_parse("s.yaml", buf_str(&text), &error));
    if (!strstr(error.message, complaint))
        fail_msg("\"%s\" lacks \"%s\"", error.message, complaint);
    buf_free(&text);
}

TEST(a_file_or_a_flow_that_is_too_large_is_refused)
{
    struct error error;
    assert_null(scenario_load("/dev/zero", &error));
    assert_non_null(strstr(error.message, "1048576 bytes"));
    assert_refused("traffic: [{client: api, rate: 1/s, keys: 1000001}]", "to 1000000");
    assert_refused("traffic: [{client: api, rate: 10000001/d}]", "10000000");
    assert_refused("traffic: [{client: api, rate: 100001/m, wait: 1s}]", "over 100000 calls");
}

TEST(text_that_is_too_long_is_refused)
{
    struct buf fields = {0};
    buf_printf(&fields, "about: a%04096d", 0);
    assert_refused(fields.data, "4096");
    fields.len = 0;
    buf_printf(&fields, "timeline: [1s: crash n%0400d]", 1);
    assert_refused(fields.data, "400 characters");
    buf_free(&fields);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_list_of_a_scenario_may_reach_its_cap_and_not_pass_it),
        cmocka_unit_test(a_file_or_a_flow_that_is_too_large_is_refused),
        cmocka_unit_test(text_that_is_too_long_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
