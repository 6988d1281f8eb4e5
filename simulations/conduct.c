#include "simulations/conduct.h"

#include "base/units.h"
#include "store/policy/fields.h"

enum { CALLS_MAX = 100000 };

bool conduct_read(json_t *fields, struct flow *flow, struct error *error)
{
    static const char *const names[] = {CONDUCT_FIELDS};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        flow->makes_calls |= json_object_get(fields, names[i]) != NULL;
    bool has_lease = false;
    for (size_t i = 0; i < flow->client->limit_count; i++) {
        const struct rule *rule = &flow->client->limits[i].rule;
        flow->makes_calls |= rule->algorithm == ALGORITHM_BUCKET || rule->concurrent ||
                             rule->calendar != CALENDAR_NONE;
        has_lease |= rule->concurrent;
    }
    if (!has_lease && json_object_get(fields, "renew"))
        return error_field(error, "renew", "the client has no limit on concurrency");
    flow->reserves = json_object_get(fields, "settle") != NULL;
    return fields_duration(fields, "wait", 1, CHECK_WAIT_MAX_MS, &flow->wait_ms, error) &&
           fields_duration(fields, "hang_up", 1, CHECK_WAIT_MAX_MS, &flow->hang_up_ms, error) &&
           fields_duration(fields, "lasts", 0, MS_PER_HOUR / 2, &flow->lasts_ms, error) &&
           fields_duration(fields, "renew", 100, MS_PER_HOUR, &flow->renew_ms, error) &&
           fields_duration(fields, "pause", 1, ENGINE_PAUSE_MAX_MS, &flow->pause_ms, error) &&
           fields_number(fields, "crash_percent", 0, 100, &flow->crash_percent, error) &&
           fields_number(fields, "lost_percent", 0, 100, &flow->lost_percent, error);
}

/* NULL if the provider's view of the scenario is sound. */
static const char *find_obstacle(const struct scenario *scenario)
{
    for (size_t i = 0; i < scenario->fault_count; i++) {
        enum fault_kind kind = scenario->faults[i].kind;
        if (kind == FAULT_REDIS_EMPTY || kind == FAULT_REDIS_REWIND || kind == FAULT_PAUSE ||
            kind == FAULT_FORGET)
            return scenario->faults[i].text;
    }
    for (size_t node = 0; node < scenario->node_count; node++)
        if (scenario->skews_ms[node])
            return "clocks";
    return NULL;
}

bool conduct_finish(struct scenario *scenario, struct error *error)
{
    struct flow *end = scenario->flows + scenario->flow_count;
    double calls = 0;
    for (struct flow *flow = scenario->flows; flow < end; flow++) {
        for (const struct flow *other = scenario->flows; other < end; other++)
            flow->makes_calls |= other->makes_calls && other->client == flow->client;
        scenario->has_calls |= flow->makes_calls;
        calls += flow->makes_calls ? flow_total(flow) : 0;
    }
    const char *obstacle = scenario->has_calls ? find_obstacle(scenario) : NULL;
    if (obstacle)
        return error_field(error, "traffic", "the simulator cannot judge calls through \"%s\"",
                           obstacle);
    return calls <= CALLS_MAX || error_field(error, "traffic", "makes over %d calls", CALLS_MAX);
}
