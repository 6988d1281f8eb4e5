#include "simulations/record.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/mem.h"
#include "base/units.h"
#include "simulations/traffic.h"

enum { STEPS_MAX = 720 };

struct record *record_new(const struct scenario *scenario)
{
    static const int64_t steps_ms[] = {250, 500, 1000, 2000, 5000, 10000, 30000, 60000, 120000};
    size_t choice = 0;
    while (scenario->duration_ms > steps_ms[choice] * STEPS_MAX)
        choice++;

    struct record *record = mem_alloc(sizeof *record);
    record->scenario = scenario;
    record->step_ms = steps_ms[choice];
    record->step_count = (size_t)((scenario->duration_ms - 1) / record->step_ms) + 2;
    record->bins = mem_alloc((record->step_count * scenario->flow_count + 1) * sizeof(struct bin));
    record->samples = mem_alloc(record->step_count * scenario->node_count * sizeof(struct sample));
    record->counts = mem_alloc((scenario->expectation_count + 1) * sizeof *record->counts);
    record->converged_ms = -1;
    return record;
}

void record_free(struct record *record)
{
    if (!record)
        return;
    free(record->bins);
    free(record->samples);
    free(record->counts);
    free(record);
}

void record_offer(struct record *record, size_t flow, int64_t at_ms)
{
    record_bin(record, (size_t)(at_ms / record->step_ms), flow)->offered++;
}

void record_answer(struct record *record, size_t flow, size_t node, int64_t arrived_ms,
                   enum source source, bool allowed)
{
    struct bin *bin = record_bin(record, (size_t)(arrived_ms / record->step_ms), flow);
    bin->admitted[source] += allowed;
    bin->refused += !allowed;
    for (size_t i = 0; i < record->scenario->expectation_count; i++) {
        const struct expectation *wanted = &record->scenario->expectations[i];
        record->counts[i] += wanted->measure == (allowed ? MEASURE_ADMITTED : MEASURE_REFUSED) &&
                             wanted->flow == flow && (wanted->nodes & node_bit(node)) &&
                             arrived_ms >= wanted->from_ms && arrived_ms < wanted->until_ms &&
                             (wanted->source == SOURCE_COUNT || wanted->source == source);
    }
}

void record_violation(struct record *record, int64_t at_ms, const char *rule, const char *format,
                      ...)
{
    if (record->violation_count++ >= RECORD_VIOLATIONS_MAX)
        return;
    struct violation *violation = &record->violations[record->violation_count - 1];
    violation->at_ms = at_ms;
    violation->rule = rule;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(violation->text, sizeof violation->text, format, arguments);
    va_end(arguments);
}

const struct limit *record_quota(const struct record *record, size_t flow, uint64_t *size)
{
    struct traffic_request request;
    struct check_terms terms;
    traffic_request(record->scenario, flow, 0, &request);
    if (!check_resolve(record->scenario->flows[flow].client, &request.check, &terms,
                       &(struct error){0}) ||
        !terms.charge_count)
        return NULL;
    *size = terms.charges[0].size;
    return terms.charges[0].limit;
}

uint64_t record_share(const struct record *record, size_t flow, const struct sample *sample)
{
    const struct client *client = record->scenario->flows[flow].client;
    uint64_t size;
    const struct limit *limit = record_quota(record, flow, &size);
    if (!limit || sample->state != NODE_UP)
        return 0;
    return share_size(client, scenario_is_local(record->scenario, client), size,
                      share_headcount(limit, sample->cluster));
}

static void add_value(struct buf *text, enum measure measure, uint64_t value)
{
    if (measure == MEASURE_MODE)
        buf_printf(text, "%s", engine_mode_name((enum engine_mode)value));
    else
        buf_printf(text, "%" PRIu64, value);
}

static void describe(const struct scenario *scenario, const struct expectation *wanted,
                     struct buf *text)
{
    if (wanted->measure < MEASURE_MODE || wanted->measure == MEASURE_SHARE)
        buf_printf(text, "%s ", scenario->flows[wanted->flow].name.data);
    buf_printf(text, "%s ", measure_name(wanted->measure));
    if (wanted->min || !wanted->max)
        add_value(text, wanted->measure, wanted->min);
    if (wanted->max != wanted->min)
        buf_printf(text, wanted->max == UINT64_MAX ? ".." : "..%" PRIu64, wanted->max);
    if (wanted->source != SOURCE_COUNT)
        buf_printf(text, " as %s", source_name(wanted->source).data);
    if (wanted->nodes != nodes_first(scenario->node_count)) {
        buf_printf(text, " on");
        for (size_t node = 0; node < scenario->node_count; node++)
            if (wanted->nodes & node_bit(node))
                buf_printf(text, " n%zu", node + 1);
    }
    if (wanted->measure >= MEASURE_MODE)
        buf_printf(text, " at %gs", (double)wanted->from_ms / MS_PER_SECOND);
    else
        buf_printf(text, " from %gs until %gs", (double)wanted->from_ms / MS_PER_SECOND,
                   (double)wanted->until_ms / MS_PER_SECOND);
}

/* It must hold of each of its nodes that is up, and one must be. */
static bool holds_at(const struct record *record, const struct expectation *wanted,
                     struct buf *text)
{
    bool is_any_up = false;
    for (size_t node = 0; node < record->scenario->node_count; node++) {
        const struct sample *sample =
            record_sample(record, (size_t)(wanted->from_ms / record->step_ms), node);
        if (!(wanted->nodes & node_bit(node)) || sample->state != NODE_UP)
            continue;
        is_any_up = true;
        uint64_t value = wanted->measure == MEASURE_MODE   ? sample->mode
                         : wanted->measure == MEASURE_LIVE ? sample->cluster.live
                         : wanted->measure == MEASURE_ROSTER
                             ? sample->cluster.roster
                             : record_share(record, wanted->flow, sample);
        if (value < wanted->min || value > wanted->max) {
            buf_printf(text, ": n%zu has ", node + 1);
            add_value(text, wanted->measure, value);
            return false;
        }
    }
    if (!is_any_up)
        buf_printf(text, ": no such node is up");
    return is_any_up;
}

bool record_meets(const struct record *record, size_t expectation, struct buf *text)
{
    const struct expectation *wanted = &record->scenario->expectations[expectation];
    describe(record->scenario, wanted, text);
    if (wanted->measure >= MEASURE_MODE)
        return holds_at(record, wanted, text);
    uint64_t count = record->counts[expectation];
    buf_printf(text, ": found %" PRIu64, count);
    return count >= wanted->min && count <= wanted->max;
}

bool record_passed(const struct record *record)
{
    struct buf ignored = {0};
    bool passed = !record->violation_count;
    for (size_t i = 0; passed && i < record->scenario->expectation_count; i++)
        passed = record_meets(record, i, &ignored);
    buf_free(&ignored);
    return passed;
}
