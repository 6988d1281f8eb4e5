#include <assert.h>

#include "audit/journal/batch.h"

enum { RUN_LABELS = 4 /* before the units */, DECISION_DETAILS = 2 };

static uint64_t sum(const uint32_t *values, size_t count)
{
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += values[i];
    return total;
}

static bool is_unit_count(size_t count)
{
    return count >= 1 && count <= RECORD_UNITS_MAX;
}

/* Up to the year 10889, which PostgreSQL can hold, in microseconds too. */
static bool is_time(int64_t ms)
{
    return ms >= 0 && ms < INT64_C(1) << 48;
}

static bool is_event(const Journal__Event *event)
{
    return event->id.len == (event->kind == JOURNAL__EVENT__KIND__PAUSE ? 0 : RECORD_ID_SIZE) &&
           event->n_units <= RECORD_UNITS_MAX && event->n_reserved == event->n_units &&
           event->n_costs == event->n_units;
}

/* Whether the columns agree, so that the readers need check nothing. */
static bool is_consistent(const Journal__Batch *batch)
{
    size_t runs = batch->n_sizes;
    if (batch->first_ids.len != runs * RECORD_ID_SIZE || batch->n_times_ms != runs ||
        batch->n_allowed != runs || batch->n_waits_ms != runs || batch->n_unit_counts != runs ||
        !is_time(batch->written_ms))
        return false;
    for (size_t i = 0; i < runs; i++)
        if (!batch->sizes[i] || !is_unit_count(batch->unit_counts[i]) ||
            !is_time(batch->times_ms[i]))
            return false;
    for (size_t i = 0; i < batch->n_totals; i++) {
        const Journal__Total *total = batch->totals[i];
        if (!is_unit_count(total->n_units) || total->n_charged != total->n_units ||
            total->n_refusals != total->n_refused_keys || !is_time(total->minute_ms))
            return false;
    }
    for (size_t i = 0; i < batch->n_events; i++)
        if (!is_event(batch->events[i]))
            return false;
    return batch->n_costs == sum(batch->unit_counts, runs) &&
           batch->n_label_lengths == RUN_LABELS * runs + batch->n_costs &&
           batch->labels.len == sum(batch->label_lengths, batch->n_label_lengths) &&
           batch->n_detail_lengths == DECISION_DETAILS * sum(batch->sizes, runs) &&
           batch->details.len == sum(batch->detail_lengths, batch->n_detail_lengths);
}

Journal__Batch *batch_decode(struct str payload)
{
    Journal__Batch *batch =
        journal__batch__unpack(NULL, payload.len, (const uint8_t *)payload.data);
    if (!batch || batch->version > BATCH_VERSION ||
        (batch->version == BATCH_VERSION && is_consistent(batch)))
        return batch;
    journal__batch__free_unpacked(batch, NULL);
    return NULL;
}

static struct str take_text(ProtobufCBinaryData texts, size_t *at, size_t len)
{
    struct str text = {str_skip(batch_text(texts), *at).data, len};
    *at += len;
    return text;
}

static struct str take_label(struct batch_reader *reader)
{
    const Journal__Batch *batch = reader->batch;
    return take_text(batch->labels, &reader->label_at, batch->label_lengths[reader->label++]);
}

static struct str take_detail(struct batch_reader *reader)
{
    const Journal__Batch *batch = reader->batch;
    return take_text(batch->details, &reader->detail_at, batch->detail_lengths[reader->detail++]);
}

uint32_t batch_reader_next_run(struct batch_reader *reader)
{
    assert(reader->left == 0);
    const Journal__Batch *batch = reader->batch;
    if (reader->run == batch->n_sizes)
        return 0;
    size_t run = reader->run++;
    struct record *record = &reader->record;
    record->id = memcpy(reader->id, batch->first_ids.data + run * RECORD_ID_SIZE, RECORD_ID_SIZE);
    record->at_ms = batch->times_ms[run];
    record->allowed = batch->allowed[run];
    record->waited_ms = batch->waits_ms[run];
    record->labels.client = take_label(reader);
    record->labels.caller = take_label(reader);
    record->labels.source = take_label(reader);
    record->reason = take_label(reader);
    record->labels.units = reader->units;
    record->labels.unit_count = batch->unit_counts[run];
    for (size_t i = 0; i < record->labels.unit_count; i++)
        reader->units[i] = take_label(reader);
    record->costs = batch->costs + reader->cost;
    reader->cost += record->labels.unit_count;
    reader->left = batch->sizes[run];
    return reader->left;
}

void batch_reader_next_decision(struct batch_reader *reader)
{
    assert(reader->left > 0);
    if (reader->left-- < reader->batch->sizes[reader->run - 1])
        record_next_id(reader->id);
    reader->record.key = take_detail(reader);
    reader->record.request_id = take_detail(reader);
}

void batch_read_totals(const Journal__Batch *batch, struct tally *tally)
{
    for (size_t i = 0; i < batch->n_totals; i++) {
        const Journal__Total *message = batch->totals[i];
        struct str units[RECORD_UNITS_MAX];
        for (size_t j = 0; j < message->n_units; j++)
            units[j] = batch_text(message->units[j]);
        struct labels labels = {batch_text(message->client), batch_text(message->caller),
                                batch_text(message->source), units, message->n_units};
        struct total *total = tally_get(tally, &labels, message->minute_ms);
        total->allowed += message->allowed;
        total->denied += message->denied;
        total_charge(total, message->charged, 1);
        for (size_t j = 0; j < message->n_refusals; j++)
            tally_refuse_key(tally, total, batch_text(message->refused_keys[j]),
                             message->refusals[j]);
    }
}
