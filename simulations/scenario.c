#include "simulations/scenario.h"

#include <time.h>

#include "base/file.h"
#include "base/mem.h"
#include "base/units.h"
#include "simulations/conduct.h"
#include "simulations/traffic.h"
#include "store/policy/document.h"
#include "store/policy/fields.h"

enum { TEXT_MAX = 4096, RATE_MAX = 10000000 };

/* Reads one item of a list. */
typedef bool item_fn(struct scenario *scenario, json_t *item, struct error *error);

const char *measure_name(enum measure measure)
{
    static const char *const names[MEASURE_COUNT] = {"admitted", "refused", "mode",
                                                     "live",     "roster",  "share"};
    return names[measure];
}

/* The scenario keeps the fields, and so the texts that are borrowed from them. */
static json_t *open_fields(struct scenario *scenario, json_t *mapping, const char *const *known,
                           struct error *error)
{
    json_t *fields = fields_open(mapping, known, error);
    if (fields)
        json_array_append_new(scenario->held, fields);
    return fields;
}

static bool read_nodes(const struct scenario *scenario, json_t *fields, node_set *nodes,
                       struct error *error)
{
    struct str text = STR("all");
    return fields_text(fields, "nodes", TEXT_MAX, &text, error) &&
           (nodes_parse(text, scenario->node_count, nodes, error) ||
            error_within(error, STR("nodes")));
}

static bool read_span(const struct scenario *scenario, json_t *fields, int64_t *from_ms,
                      int64_t *until_ms, struct error *error)
{
    *until_ms = scenario->duration_ms;
    return fields_duration(fields, "from", 0, scenario->duration_ms - 1, from_ms, error) &&
           fields_duration(fields, "until", *from_ms + 1, scenario->duration_ms, until_ms, error);
}

static bool read_fault(struct scenario *scenario, json_t *item, struct error *error)
{
    void *entry = json_object_size(item) == 1 ? json_object_iter(item) : NULL;
    if (!entry || !json_is_string(json_object_iter_value(entry)))
        return error_set(error, "must be a time and one fault, such as \"- 30s: stop redis\"");
    struct fault *fault = &scenario->faults[scenario->fault_count];
    if (!fault_parse(fault, value_text(json_object_iter_value(entry)), &scenario->node_count,
                     error) ||
        !units_parse_duration(str_from(json_object_iter_key(entry)), &fault->at_ms, error))
        return false;
    if (scenario->fault_count && fault->at_ms < fault[-1].at_ms)
        return error_set(error, "is earlier than the fault before it");
    if (fault->at_ms > scenario->duration_ms)
        return error_set(error, "is after the scenario's duration");
    if (fault->kind <= FAULT_REDIS_CUT && !scenario->has_redis)
        return error_set(error, "this scenario has no Redis");
    scenario->fault_count++;
    return true;
}

static bool read_rate(json_t *fields, struct flow *flow, struct error *error)
{
    struct str rest = {0};
    if (!fields_require(fields, "rate", error) || !fields_text(fields, "rate", 64, &rest, error))
        return false;
    bool has_count = str_to_u64(str_trim(str_split(&rest, '/')), RATE_MAX, &flow->count);
    rest = str_trim(rest);
    struct buf period = {0};
    buf_printf(&period, "%s%.*s", rest.len && rest.data[0] > '9' ? "1" : "", STR_ARG(rest));
    bool ok = has_count && flow->count &&
              units_parse_duration(buf_str(&period), &flow->per_ms, error) && flow->per_ms > 0 &&
              flow->per_ms <= MS_PER_DAY;
    buf_free(&period);
    return ok ||
           error_field(error, "rate",
                       "must be 1 to %d checks in a day or less, such as 100/s or 3/10s", RATE_MAX);
}

/* Overwrites those of `costs` that the field gives. */
static bool read_costs(json_t *fields, const char *field, const struct client *client,
                       uint64_t *costs, struct error *error)
{
    json_t *amounts = json_object_get(fields, field);
    if (!json_is_object(amounts))
        return fields_number(fields, field, 0, RULE_LIMIT_MAX, &costs[0], error);
    const char *name;
    json_t *amount;
    json_object_foreach (amounts, name, amount) {
        size_t unit = client_unit(client, str_from(name));
        if (unit == client->unit_count)
            return error_field(error, field, "the client has no unit \"%s\"", name);
        if (!value_number(amount, 0, RULE_LIMIT_MAX, &costs[unit], error))
            return error_within(error, str_from(field));
    }
    return true;
}

static bool read_spending(json_t *fields, struct flow *flow, struct error *error)
{
    for (size_t i = 0; i < flow->client->unit_count; i++)
        flow->costs[i] = 1;
    if (!read_costs(fields, "cost", flow->client, flow->costs, error))
        return false;
    memcpy(flow->settled_costs, flow->costs, sizeof flow->costs);
    return read_costs(fields, "settle", flow->client, flow->settled_costs, error) &&
           conduct_read(fields, flow, error);
}

/* `flow_count` if there is none. */
static size_t find_flow(const struct scenario *scenario, struct str name)
{
    size_t i = 0;
    while (i < scenario->flow_count && !str_equal(scenario->flows[i].name, name))
        i++;
    return i;
}

static bool read_flow(struct scenario *scenario, json_t *item, struct error *error)
{
    static const char *const known[] = {"name", "client",       "rate", "from",    "until",
                                        "keys", "key",          "plan", "balance", "nodes",
                                        "cost", CONDUCT_FIELDS, NULL};
    static const char *const balances[] = {"even", "sticky", NULL};
    struct flow *flow = &scenario->flows[scenario->flow_count];
    json_t *fields = open_fields(scenario, item, known, error);
    if (!fields || !fields_require(fields, "client", error) ||
        !fields_name(fields, "client", &flow->name, error))
        return false;
    flow->client = catalog_find(scenario->policies.clients, flow->name);
    if (!flow->client)
        return error_field(error, "client", "the policies have none named %s", flow->name.data);
    if (json_object_get(fields, "key") && json_object_get(fields, "keys"))
        return error_field(error, "keys", "give either one key or a number of keys");

    size_t balance = 0;
    flow->keys = 1;
    if (!fields_name(fields, "name", &flow->name, error) || !read_rate(fields, flow, error) ||
        !read_span(scenario, fields, &flow->from_ms, &flow->until_ms, error) ||
        !fields_number(fields, "keys", 1, FLOW_KEYS_MAX, &flow->keys, error) ||
        !fields_text(fields, "key", POLICY_KEY_MAX, &flow->key, error) ||
        !fields_name(fields, "plan", &flow->plan, error) || !read_spending(fields, flow, error) ||
        !fields_choice(fields, "balance", balances, &balance, error) ||
        !read_nodes(scenario, fields, &flow->nodes, error))
        return false;
    flow->sticky = balance;
    if (find_flow(scenario, flow->name) < scenario->flow_count)
        return error_set(error, "other traffic is called %s: give this a `name`", flow->name.data);

    double checks = 0;
    for (const struct flow *each = scenario->flows; each <= flow; each++)
        checks += flow_total(each);
    if (checks > SCENARIO_CHECKS_MAX)
        return error_field(error, "rate", "makes more than %d checks in all", SCENARIO_CHECKS_MAX);

    struct traffic_request request;
    traffic_request(scenario, scenario->flow_count++, 0, &request);
    return check_resolve(flow->client, &request.check, &(struct check_terms){0}, error);
}

/* "100", "90..110", "..100" or "1..". */
static bool parse_range(struct str text, struct expectation *expectation, struct error *error)
{
    const char *dots = text.len ? memmem(text.data, text.len, "..", 2) : NULL;
    struct str low = str_trim(dots ? (struct str){text.data, (size_t)(dots - text.data)} : text);
    struct str high = dots ? str_trim(str_skip(text, (size_t)(dots - text.data) + 2)) : low;
    expectation->max = UINT64_MAX;
    bool ok = (low.len || high.len) &&
              (!low.len || str_to_u64(low, UINT64_MAX, &expectation->min)) &&
              (!high.len || str_to_u64(high, UINT64_MAX, &expectation->max));
    return (ok && expectation->min <= expectation->max) ||
           error_set(error, "must be a number or a range, such as 100, 90..110, ..100 or 1..");
}

static bool read_measure(json_t *fields, struct expectation *expectation, struct error *error)
{
    const char *name = measure_name(expectation->measure);
    bool is_moment = expectation->measure >= MEASURE_MODE;
    if (is_moment != (json_object_get(fields, "at") != NULL))
        return error_field(error, name,
                           is_moment ? "holds at a moment, so it needs `at`"
                                     : "is counted `from` one time `until` another, not `at` one");
    if (expectation->measure != MEASURE_MODE)
        return parse_range(value_text(json_object_get(fields, name)), expectation, error) ||
               error_within(error, str_from(name));

    const char *const modes[] = {engine_mode_name(0), engine_mode_name(1), engine_mode_name(2),
                                 NULL};
    size_t mode = 0;
    bool ok = fields_choice(fields, name, modes, &mode, error);
    expectation->min = expectation->max = mode;
    return ok;
}

/* Where and when the item's measures apply. */
static bool read_scope(const struct scenario *scenario, json_t *fields, struct expectation *scope,
                       struct error *error)
{
    const char *sources[SOURCE_COUNT + 1] = {0};
    for (enum source source = 0; source < SOURCE_COUNT; source++)
        sources[source] = source_name(source).data;
    size_t source = SOURCE_COUNT;
    struct str flow = {0};
    if (!read_span(scenario, fields, &scope->from_ms, &scope->until_ms, error) ||
        !fields_duration(fields, "at", 0, scenario->duration_ms, &scope->from_ms, error) ||
        !fields_choice(fields, "source", sources, &source, error) ||
        !fields_name(fields, "traffic", &flow, error) ||
        !read_nodes(scenario, fields, &scope->nodes, error))
        return false;
    if (json_object_get(fields, "at"))
        scope->until_ms = scope->from_ms;
    scope->source = (enum source)source;
    scope->flow = flow.len || scenario->flow_count != 1 ? find_flow(scenario, flow) : 0;
    if (flow.len && scope->flow == scenario->flow_count)
        return error_field(error, "traffic", "there is none named %s", flow.data);
    return true;
}

static bool read_expectation(struct scenario *scenario, json_t *item, struct error *error)
{
    static const char *const known[] = {"at",     "from",     "until",   "traffic", "nodes",
                                        "source", "admitted", "refused", "mode",    "live",
                                        "roster", "share",    NULL};
    struct expectation scope = {0};
    json_t *fields = open_fields(scenario, item, known, error);
    if (!fields || !read_scope(scenario, fields, &scope, error))
        return false;

    size_t before = scenario->expectation_count;
    for (; scope.measure < MEASURE_COUNT; scope.measure++) {
        if (!json_object_get(fields, measure_name(scope.measure)))
            continue;
        if ((scope.measure < MEASURE_MODE || scope.measure == MEASURE_SHARE) &&
            scope.flow == scenario->flow_count)
            return error_field(error, measure_name(scope.measure), "say of which `traffic`");
        struct expectation *expectation = &scenario->expectations[scenario->expectation_count++];
        *expectation = scope;
        if (!read_measure(fields, expectation, error))
            return false;
    }
    return scenario->expectation_count > before ||
           error_set(error, "expects nothing: give admitted, refused, mode, live, roster or share");
}

static bool read_list(struct scenario *scenario, json_t *fields, const char *name, size_t count_max,
                      item_fn *read_item, struct error *error)
{
    json_t *list = json_object_get(fields, name);
    if (list && (!json_is_array(list) || json_array_size(list) > count_max))
        return error_field(error, name, "must be a list of at most %zu items", count_max);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!read_item(scenario, json_array_get(list, i), error))
            return error_within_item(error, name, i);
    return true;
}

static bool read_clock(struct scenario *scenario, const char *names, struct str offset,
                       struct error *error)
{
    node_set nodes;
    int64_t skew_ms;
    bool is_behind = str_starts_with(offset, STR("-"));
    offset = str_skip(offset, is_behind || str_starts_with(offset, STR("+")));
    if (!nodes_parse(str_from(names), scenario->node_count, &nodes, error) ||
        !units_parse_duration(offset, &skew_ms, error))
        return false;
    for (size_t node = 0; node < NODES_MAX; node++)
        if (nodes & node_bit(node))
            scenario->skews_ms[node] = is_behind ? -skew_ms : skew_ms;
    return skew_ms <= MS_PER_DAY || error_set(error, "the most is 1d");
}

static bool read_clocks(struct scenario *scenario, json_t *clocks, struct error *error)
{
    if (clocks && !value_is_mapping(clocks, NODES_MAX, error))
        return false;
    const char *names;
    json_t *offset;
    json_object_foreach (clocks, names, offset)
        if (!read_clock(scenario, names, value_text(offset), error))
            return error_within(error, str_from(names));
    return true;
}

static bool read_policies(struct scenario *scenario, const char *path, json_t *policies,
                          struct error *error)
{
    if (!json_is_string(policies)) {
        struct str text = value_dump(policies);
        buf_add(&scenario->policy_text, text);
        free((char *)text.data);
        return policy_file_compile(&scenario->policies, policies, scenario->has_redis, error);
    }
    const char *name = json_string_value(policies);
    const char *slash = *name == '/' ? NULL : strrchr(path, '/');
    struct buf beside = {0};
    buf_printf(&beside, "%.*s%s", slash ? (int)(slash - path) + 1 : 0, path, name);
    bool ok = file_read(beside.data, POLICY_FILE_MAX, &scenario->policy_text, error) &&
              policy_file_parse(&scenario->policies, beside.data, buf_str(&scenario->policy_text),
                                scenario->has_redis, error);
    buf_free(&beside);
    error->field[0] = '\0'; /* it is the other file's */
    return ok;
}

static bool read_start(struct scenario *scenario, json_t *fields, struct error *error)
{
    struct str text = {0};
    if (!fields_text(fields, "starts", TEXT_MAX, &text, error))
        return false;
    if (!text.len)
        return true;
    struct tm utc = {0};
    const char *rest = strptime(text.data, "%Y-%m-%dT%H:%M:%SZ", &utc);
    scenario->starts_ms = (int64_t)timegm(&utc) * MS_PER_SECOND;
    return (rest && !*rest && utc.tm_year >= 100 && utc.tm_year < 200) ||
           error_field(error, "starts",
                       "must be a time in this century, such as 2027-03-27T23:30:00Z");
}

static bool read_settings(struct scenario *scenario, json_t *fields, struct error *error)
{
    uint64_t founders = 0;
    uint64_t min_nodes = 0;
    scenario->about = STR("");
    scenario->has_redis = scenario->has_gossip = true;
    scenario->redis_timeout_ms = 100;
    bool ok = fields_require(fields, "nodes", error) && fields_require(fields, "duration", error) &&
              fields_require(fields, "policies", error) &&
              fields_text(fields, "about", TEXT_MAX, &scenario->about, error) &&
              fields_number(fields, "seed", 0, UINT32_MAX, &scenario->seed, error) &&
              fields_number(fields, "nodes", 1, NODES_MAX, &founders, error) &&
              fields_duration(fields, "duration", 1, MS_PER_DAY, &scenario->duration_ms, error) &&
              read_start(scenario, fields, error) &&
              fields_flag(fields, "redis", &scenario->has_redis, error) &&
              fields_flag(fields, "gossip", &scenario->has_gossip, error) &&
              fields_number(fields, "min_nodes", 0, ROSTER_PEERS_MAX, &min_nodes, error) &&
              fields_duration(fields, "redis_timeout", 5, MS_PER_SECOND,
                              &scenario->redis_timeout_ms, error);
    scenario->node_count = scenario->founders = founders;
    scenario->min_nodes = (uint32_t)min_nodes;
    return ok;
}

static bool compile(struct scenario *scenario, const char *path, json_t *root, struct error *error)
{
    static const char *const known[] = {
        "about",   "seed",      "nodes",  "duration",      "redis",
        "gossip",  "min_nodes", "clocks", "redis_timeout", "policies",
        "traffic", "timeline",  "expect", "starts",        NULL,
    };
    json_t *fields = open_fields(scenario, root, known, error);
    if (!fields || !read_settings(scenario, fields, error))
        return false;
    if (!read_policies(scenario, path, json_object_get(fields, "policies"), error))
        return error_within(error, STR("policies"));

    size_t faults = MIN(json_array_size(json_object_get(fields, "timeline")), SCENARIO_FAULTS_MAX);
    size_t items =
        MIN(json_array_size(json_object_get(fields, "expect")), SCENARIO_EXPECTATIONS_MAX);
    scenario->faults = mem_alloc((faults + 1) * sizeof(struct fault));
    scenario->expectations = mem_alloc((items + 1) * MEASURE_COUNT * sizeof(struct expectation));
    /* The timeline goes first, since nodes that join there may be named elsewhere. */
    return read_list(scenario, fields, "timeline", SCENARIO_FAULTS_MAX, read_fault, error) &&
           (read_clocks(scenario, json_object_get(fields, "clocks"), error) ||
            error_within(error, STR("clocks"))) &&
           read_list(scenario, fields, "traffic", SCENARIO_FLOWS_MAX, read_flow, error) &&
           conduct_finish(scenario, error) &&
           read_list(scenario, fields, "expect", SCENARIO_EXPECTATIONS_MAX, read_expectation,
                     error);
}

struct scenario *scenario_parse(const char *path, struct str text, struct error *error)
{
    json_t *root = document_read(path, text, error);
    if (!root)
        return NULL;
    struct scenario *scenario = mem_alloc(sizeof *scenario);
    scenario->held = mem_check(json_pack("[o]", root));
    if (compile(scenario, path, root, error))
        return scenario;
    scenario_free(scenario);
    document_blame(path, text, error);
    return NULL;
}

struct scenario *scenario_load(const char *path, struct error *error)
{
    struct buf text = {0};
    struct scenario *scenario = file_read(path, SCENARIO_FILE_MAX, &text, error)
                                    ? scenario_parse(path, buf_str(&text), error)
                                    : NULL;
    buf_free(&text);
    return scenario;
}

void scenario_free(struct scenario *scenario)
{
    if (!scenario)
        return;
    policy_file_free(&scenario->policies);
    buf_free(&scenario->policy_text);
    free(scenario->faults);
    free(scenario->expectations);
    json_decref(scenario->held);
    free(scenario);
}
