#include "simulations/report.h"

#include <inttypes.h>

#include "base/mem.h"
#include "base/units.h"

extern const struct str report_page;

enum { STRETCHES_MIN = 12 }; /* lines in the timeline of a run in which nothing changes */

static double seconds(int64_t ms)
{
    return (double)ms / MS_PER_SECOND;
}

static uint64_t admitted_in(const struct bin *bin)
{
    uint64_t admitted = 0;
    for (size_t source = 0; source < SOURCE_COUNT; source++)
        admitted += bin->admitted[source];
    return admitted;
}

static uint64_t total_admitted(const struct record *record, size_t flow)
{
    uint64_t total = 0;
    for (size_t step = 0; step < record->step_count; step++)
        total += admitted_in(record_bin(record, step, flow));
    return total;
}

static const char *state_of(const struct sample *sample)
{
    if (sample->state == NODE_UP)
        return engine_mode_name(sample->mode);
    return sample->state == NODE_PAUSED ? "paused" : "down";
}

static bool look_alike(const struct sample *a, const struct sample *b, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (a[i].state != b[i].state || a[i].mode != b[i].mode ||
            a[i].cluster.live != b[i].cluster.live || a[i].cluster.roster != b[i].cluster.roster)
            return false;
    return true;
}

/* Such as "n1..n3 fallback 3/5; n4..n5 down". */
static void describe_nodes(const struct record *record, size_t step, struct buf *out)
{
    const struct sample *samples = record_sample(record, step, 0);
    for (size_t first = 0, end; first < record->scenario->node_count; first = end) {
        for (end = first + 1; end < record->scenario->node_count; end++)
            if (!look_alike(&samples[first], &samples[end], 1))
                break;
        buf_printf(out, "%sn%zu", first ? "; " : "", first + 1);
        if (end > first + 1)
            buf_printf(out, "..n%zu", end);
        buf_printf(out, " %s", state_of(&samples[first]));
        if (samples[first].state == NODE_UP)
            buf_printf(out, " %u/%u", samples[first].cluster.live, samples[first].cluster.roster);
    }
}

static int column_width(const struct flow *flow)
{
    return (int)MAX(flow->name.len, 13);
}

static void write_stretch(const struct record *record, size_t first, size_t end, struct buf *out)
{
    buf_printf(out, "%8gs", seconds((int64_t)first * record->step_ms));
    for (size_t flow = 0; flow < record->scenario->flow_count; flow++) {
        uint64_t admitted = 0;
        uint64_t offered = 0;
        for (size_t step = first; step < end; step++) {
            admitted += admitted_in(record_bin(record, step, flow));
            offered += record_bin(record, step, flow)->offered;
        }
        buf_printf(out, "  %*" PRIu64 "/%-6" PRIu64,
                   column_width(&record->scenario->flows[flow]) - 7, admitted, offered);
    }
    buf_printf(out, "  ");
    describe_nodes(record, first + 1, out);
    buf_printf(out, "\n");
}

/* A stretch shows the nodes as they were at the end of its first step. */
static void write_timeline(const struct record *record, struct buf *out)
{
    const struct scenario *scenario = record->scenario;
    buf_printf(out, "%9s", "from");
    for (size_t flow = 0; flow < scenario->flow_count; flow++)
        buf_printf(out, "  %-*s", column_width(&scenario->flows[flow]),
                   scenario->flows[flow].name.data);
    buf_printf(out, "  nodes\n");

    const struct fault *fault = scenario->faults;
    const struct fault *faults_end = fault + scenario->fault_count;
    size_t steps = record->step_count - 1;
    size_t longest = MAX(steps / STRETCHES_MIN, 1);
    for (size_t first = 0, end; first < steps; first = end) {
        for (; fault < faults_end && fault->at_ms < (int64_t)(first + 1) * record->step_ms; fault++)
            buf_printf(out, "%8gs  * %s\n", seconds(fault->at_ms), fault->text);
        for (end = first + 1; end < steps && end % longest; end++)
            if ((fault < faults_end && fault->at_ms < (int64_t)(end + 1) * record->step_ms) ||
                !look_alike(record_sample(record, first + 1, 0), record_sample(record, end + 1, 0),
                            scenario->node_count))
                break;
        write_stretch(record, first, end, out);
    }
}

void report_text(const struct report *report, struct buf *out)
{
    const struct record *record = report->record;
    const struct scenario *scenario = record->scenario;
    buf_printf(out, "%s (%s, seed %" PRIu64 ")\n", report->title, report->twin ? "real" : "virtual",
               scenario->seed);
    if (scenario->about.len)
        buf_printf(out, "%.*s\n", STR_ARG(str_trim(scenario->about)));
    buf_printf(out, "\nTraffic is admitted/offered, and nodes have their mode and live/roster.\n");
    write_timeline(record, out);
    buf_printf(out, "\n");
    for (size_t i = 0; report->twin && i < scenario->flow_count; i++)
        buf_printf(out, "      %s admitted %" PRIu64 " in all, and %" PRIu64 " in virtual time\n",
                   scenario->flows[i].name.data, total_admitted(record, i),
                   total_admitted(report->twin, i));

    struct buf text = {0};
    for (size_t i = 0; i < scenario->expectation_count; i++, text.len = 0) {
        bool is_met = record_meets(record, i, &text);
        buf_printf(out, "%-6s%s\n", is_met ? "ok" : "FAIL", text.data);
    }
    buf_free(&text);
    for (size_t i = 0; i < MIN(record->violation_count, RECORD_VIOLATIONS_MAX); i++)
        buf_printf(out, "FAIL  \"%s\" at %gs: %s\n", record->violations[i].rule,
                   seconds(record->violations[i].at_ms), record->violations[i].text);
    if (record->violation_count > RECORD_VIOLATIONS_MAX)
        buf_printf(out, "FAIL  and %zu more\n", record->violation_count - RECORD_VIOLATIONS_MAX);
    if (!record->violation_count)
        buf_printf(out, "ok    every answer kept the promises\n");
    if (record->converged_ms >= 0)
        buf_printf(out, "ok    converged %gs after all was healed\n",
                   seconds(record->converged_ms));
    if (record->audited)
        buf_printf(out, "ok    all %" PRIu64 " answers are in the audit tables, once each\n",
                   record->audited);
    buf_printf(out, "%s\n", record_passed(record) ? "PASSED" : "FAILED");
}

/* Appends to the array of that name, which it makes if need be. */
static void append(json_t *object, const char *name, json_t *value)
{
    if (!json_object_get(object, name))
        json_object_set_new(object, name, json_array());
    json_array_append_new(json_object_get(object, name), value);
}

static json_t *describe_flow(const struct report *report, size_t index)
{
    const struct record *record = report->record;
    const struct flow *flow = &record->scenario->flows[index];
    json_t *steps = json_object();
    json_int_t offered = 0;
    json_int_t refused = 0;
    for (size_t step = 0; step + 1 < record->step_count; step++) {
        const struct bin *bin = record_bin(record, step, index);
        append(steps, "offered", json_integer(bin->offered));
        for (enum source source = 0; source < SOURCE_COUNT; source++)
            append(steps, source_name(source).data, json_integer(bin->admitted[source]));
        offered += bin->offered;
        refused += bin->refused;
    }

    uint64_t size;
    const struct limit *limit = record_quota(record, index, &size);
    json_t *quota = limit ? json_pack("{s:I, s:I, s:s, s:I, s:I}", "limit", (json_int_t)size,
                                      "window_ms", (json_int_t)limit->rule.window_ms, "unit",
                                      flow->client->units[limit->unit].data, "cost",
                                      (json_int_t)flow->costs[limit->unit], "keys",
                                      (json_int_t)(limit->per.len ? flow->keys : 1))
                          : NULL;
    json_t *twin =
        report->twin ? json_integer((json_int_t)total_admitted(report->twin, index)) : NULL;
    return json_pack("{s:s, s:s, s:I, s:I, s:I, s:o*, s:o*, s:o}", "name", flow->name.data,
                     "client", flow->client->name.data, "offered", offered, "admitted",
                     (json_int_t)total_admitted(record, index), "refused", refused,
                     "admitted_in_virtual_time", twin, "quota", quota, "steps", steps);
}

static json_t *describe_node(const struct record *record, size_t node)
{
    json_t *shares = json_object();
    json_t *object =
        json_pack("{s:o, s:o}", "name", json_sprintf("n%zu", node + 1), "share", shares);
    for (size_t step = 0; step < record->step_count; step++) {
        const struct sample *sample = record_sample(record, step, node);
        bool is_up = sample->state == NODE_UP;
        append(object, "mode", json_string(state_of(sample)));
        append(object, "live", is_up ? json_integer(sample->cluster.live) : json_null());
        append(object, "roster", is_up ? json_integer(sample->cluster.roster) : json_null());
        for (size_t flow = 0; flow < record->scenario->flow_count; flow++)
            append(shares, record->scenario->flows[flow].name.data,
                   is_up ? json_integer((json_int_t)record_share(record, flow, sample))
                         : json_null());
    }
    return object;
}

/* A path need not be UTF-8, and a message may have been cut short inside a character. */
static json_t *text_of(const char *text)
{
    json_t *string = json_string(text);
    if (string)
        return string;
    char *ascii = str_copy(str_from(text));
    for (char *at = ascii; *at; at++)
        if ((unsigned char)*at > '~')
            *at = '?';
    string = json_string(ascii);
    free(ascii);
    return string;
}

static json_t *describe(const struct report *report)
{
    const struct record *record = report->record;
    const struct scenario *scenario = record->scenario;
    json_t *root = mem_check(json_pack(
        "{s:i, s:o, s:s, s:b, s:I, s:b, s:I, s:I, s:o?, s:I, s:I, s:[], s:[], s:[], s:[], s:[]}",
        "version", 1, "scenario", text_of(report->title), "about", scenario->about.data, "real",
        report->twin != NULL, "seed", (json_int_t)scenario->seed, "passed", record_passed(record),
        "duration_ms", (json_int_t)scenario->duration_ms, "step_ms", (json_int_t)record->step_ms,
        "converged_ms", record->converged_ms >= 0 ? json_integer(record->converged_ms) : NULL,
        "audited", (json_int_t)record->audited, "violation_count",
        (json_int_t)record->violation_count, "violations", "expectations", "faults", "traffic",
        "nodes"));
    for (size_t i = 0; i < MIN(record->violation_count, RECORD_VIOLATIONS_MAX); i++)
        append(root, "violations",
               json_pack("{s:I, s:s, s:o}", "at_ms", (json_int_t)record->violations[i].at_ms,
                         "rule", record->violations[i].rule, "text",
                         text_of(record->violations[i].text)));
    struct buf text = {0};
    for (size_t i = 0; i < scenario->expectation_count; i++, text.len = 0) {
        bool is_met = record_meets(record, i, &text);
        append(root, "expectations", json_pack("{s:b, s:s}", "met", is_met, "text", text.data));
    }
    buf_free(&text);
    for (size_t i = 0; i < scenario->fault_count; i++)
        append(root, "faults",
               json_pack("{s:I, s:s}", "at_ms", (json_int_t)scenario->faults[i].at_ms, "text",
                         scenario->faults[i].text));
    for (size_t i = 0; i < scenario->flow_count; i++)
        append(root, "traffic", describe_flow(report, i));
    for (size_t i = 0; i < scenario->node_count; i++)
        append(root, "nodes", describe_node(record, i));
    return root;
}

void report_json(const struct report *report, struct buf *out)
{
    json_t *root = describe(report);
    char *text = mem_check(json_dumps(root, JSON_COMPACT));
    buf_printf(out, "%s\n", text);
    free(text);
    json_decref(root);
}

void report_html(const struct report *report, struct buf *out)
{
    struct buf json = {0};
    report_json(report, &json);
    buf_add(out, report_page);
    /* The page's parts end inside a script element, which a '<' in the data could close. */
    buf_printf(out, "draw(");
    for (size_t i = 0; i < json.len; i++)
        buf_add(out, json.data[i] == '<' ? STR("\\u003c") : (struct str){&json.data[i], 1});
    buf_printf(out, ");\n</script>\n");
    buf_free(&json);
}
