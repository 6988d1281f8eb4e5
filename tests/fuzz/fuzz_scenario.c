/* A scenario file, and then the policy file that it may name. */
#include "simulations/scenario.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/given_file.h"

/* What the runners rely on. */
static void assert_sound(const struct scenario *scenario)
{
    assert(scenario->founders >= 1 && scenario->founders <= scenario->node_count);
    assert(scenario->node_count <= NODES_MAX && scenario->duration_ms > 0);
    for (size_t i = 0; i < scenario->flow_count; i++) {
        const struct flow *flow = &scenario->flows[i];
        assert(flow->client && flow->per_ms > 0 && flow->from_ms <= flow->until_ms);
    }
    for (size_t i = 1; i < scenario->fault_count; i++)
        assert(scenario->faults[i - 1].at_ms <= scenario->faults[i].at_ms);
    for (size_t i = 0; i < scenario->expectation_count; i++) {
        const struct expectation *expectation = &scenario->expectations[i];
        assert(expectation->measure < MEASURE_COUNT && expectation->min <= expectation->max);
    }
}

void fuzz_one(struct str input)
{
    struct str text = fuzz_piece(&input);
    struct error error = {0};
    given_file = input;
    struct scenario *scenario = scenario_parse("fuzz.yaml", text, &error);
    assert(scenario || *error.message);
    if (scenario) {
        assert_sound(scenario);
        scenario_free(scenario);
    }
}
