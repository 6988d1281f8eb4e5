#include "audit/journal/batch.h"

#include <assert.h>

#include "base/frame.h"
#include "base/mem.h"

enum { TOTALS_MAX = 1000 }; /* with every refused key of a tally, these fill under half a frame */

/* Columns are arrays of the types that protobuf-c packs from. */
#define COLUMN_ADD(column, type, value)                                                            \
    buf_add(column, (struct str){(const char *)&(type){value}, sizeof(type)})
#define COLUMN_LEND(message, field, column)                                                        \
    ((message)->field = (void *)(column)->data,                                                    \
     (message)->n_##field = (column)->len / sizeof *(message)->field)

static ProtobufCBinaryData to_bytes(struct str text)
{
    return (ProtobufCBinaryData){text.len, (uint8_t *)text.data};
}

static void empty(struct buf *column)
{
    column->len = 0;
}

static void each_column(struct batch_writer *batch, void (*apply)(struct buf *))
{
    struct buf *columns[] = {&batch->sizes,          &batch->first_ids,     &batch->times_ms,
                             &batch->allowed,        &batch->unit_counts,   &batch->costs,
                             &batch->labels,         &batch->label_lengths, &batch->details,
                             &batch->detail_lengths, &batch->waits_ms,      &batch->events};
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        apply(columns[i]);
}

void batch_writer_free(struct batch_writer *batch)
{
    each_column(batch, buf_free);
}

static bool continues_run(const struct batch_writer *batch, const struct record *record)
{
    const struct record *run = &batch->run;
    if (!batch->decisions || record->at_ms != run->at_ms || record->allowed != run->allowed ||
        record->waited_ms != run->waited_ms ||
        memcmp(record->id, batch->next_id, RECORD_ID_SIZE) != 0 ||
        !labels_equal(&record->labels, &run->labels) || !str_equal(record->reason, run->reason))
        return false;
    for (size_t i = 0; i < run->labels.unit_count; i++)
        if (record->costs[i] != run->costs[i])
            return false;
    return true;
}

/* Returns the copy. Room has been reserved, so earlier copies stay where they are. */
static struct str add_label(struct batch_writer *batch, struct str label)
{
    struct str copy = {batch->labels.data + batch->labels.len, label.len};
    buf_add(&batch->labels, label);
    COLUMN_ADD(&batch->label_lengths, uint32_t, (uint32_t)label.len);
    return copy;
}

static void start_run(struct batch_writer *batch, const struct record *record)
{
    const struct labels *labels = &record->labels;
    assert(labels->unit_count >= 1 && labels->unit_count <= RECORD_UNITS_MAX);
    COLUMN_ADD(&batch->sizes, uint32_t, 0);
    COLUMN_ADD(&batch->times_ms, int64_t, record->at_ms);
    COLUMN_ADD(&batch->allowed, protobuf_c_boolean, record->allowed);
    COLUMN_ADD(&batch->waits_ms, uint32_t, record->waited_ms);
    COLUMN_ADD(&batch->unit_counts, uint32_t, (uint32_t)labels->unit_count);
    buf_add(&batch->first_ids, (struct str){(const char *)record->id, RECORD_ID_SIZE});
    memcpy(batch->next_id, record->id, RECORD_ID_SIZE);

    size_t text_len =
        labels->client.len + labels->caller.len + labels->source.len + record->reason.len;
    for (size_t i = 0; i < labels->unit_count; i++) {
        text_len += labels->units[i].len;
        COLUMN_ADD(&batch->costs, uint64_t, record->costs[i]);
    }
    buf_reserve(&batch->labels, text_len);

    struct record *run = &batch->run;
    run->at_ms = record->at_ms;
    run->allowed = record->allowed;
    run->waited_ms = record->waited_ms;
    run->costs = (const uint64_t *)(batch->costs.data + batch->costs.len) - labels->unit_count;
    run->labels.client = add_label(batch, labels->client);
    run->labels.caller = add_label(batch, labels->caller);
    run->labels.source = add_label(batch, labels->source);
    run->reason = add_label(batch, record->reason);
    run->labels.units = batch->run_units;
    run->labels.unit_count = labels->unit_count;
    for (size_t i = 0; i < labels->unit_count; i++)
        batch->run_units[i] = add_label(batch, labels->units[i]);
}

void batch_writer_add(struct batch_writer *batch, const struct record *record)
{
    if (!continues_run(batch, record))
        start_run(batch, record);
    ((uint32_t *)(batch->sizes.data + batch->sizes.len))[-1]++;
    record_next_id(batch->next_id);
    batch->decisions++;
    buf_add(&batch->details, record->key);
    buf_add(&batch->details, record->request_id);
    COLUMN_ADD(&batch->detail_lengths, uint32_t, (uint32_t)record->key.len);
    COLUMN_ADD(&batch->detail_lengths, uint32_t, (uint32_t)record->request_id.len);
}

void batch_encode_event(const struct event *event, struct buf *out)
{
    static const Journal__Event__Kind kinds[] = {[EVENT_SETTLEMENT] =
                                                     JOURNAL__EVENT__KIND__SETTLEMENT,
                                                 [EVENT_RENEWAL] = JOURNAL__EVENT__KIND__RENEWAL,
                                                 [EVENT_PAUSE] = JOURNAL__EVENT__KIND__PAUSE};
    const struct labels *labels = &event->labels;
    ProtobufCBinaryData units[RECORD_UNITS_MAX];
    assert(labels->unit_count <= RECORD_UNITS_MAX);
    for (size_t i = 0; i < labels->unit_count; i++)
        units[i] = to_bytes(labels->units[i]);

    Journal__Event message = JOURNAL__EVENT__INIT;
    message.kind = kinds[event->kind];
    message.at_ms = event->at_ms;
    message.client = to_bytes(labels->client);
    message.caller = to_bytes(labels->caller);
    message.id = (ProtobufCBinaryData){event->id ? RECORD_ID_SIZE : 0, (uint8_t *)event->id};
    message.decided_ms = event->decided_ms;
    message.source = to_bytes(labels->source);
    message.n_units = message.n_reserved = message.n_costs = labels->unit_count;
    message.units = units;
    message.reserved = (uint64_t *)event->reserved;
    message.costs = (uint64_t *)event->costs;
    message.until_ms = event->until_ms;
    message.key = to_bytes(event->key);
    message.author = to_bytes(event->author);

    Journal__Batch batch = JOURNAL__BATCH__INIT;
    batch.n_events = 1;
    batch.events = (Journal__Event *[]){&message};
    char *room = buf_reserve(out, journal__batch__get_packed_size(&batch));
    out->len += journal__batch__pack(&batch, (uint8_t *)room);
}

void batch_writer_add_event(struct batch_writer *batch, struct str event)
{
    buf_add(&batch->events, event);
    batch->event_count++;
}

/* One block, which borrows from the total. */
static Journal__Total *total_message(const struct total *total)
{
    size_t unit_count = total->labels.unit_count;
    size_t key_count = total->refused_keys.count;
    Journal__Total *message =
        mem_alloc(sizeof *message + (unit_count + key_count) * sizeof(ProtobufCBinaryData) +
                  key_count * sizeof(uint64_t));
    journal__total__init(message);
    message->minute_ms = total->minute_ms;
    message->client = to_bytes(total->labels.client);
    message->caller = to_bytes(total->labels.caller);
    message->source = to_bytes(total->labels.source);
    message->allowed = total->allowed;
    message->denied = total->denied;

    message->n_units = message->n_charged = unit_count;
    message->charged = total->charged;
    message->units = (ProtobufCBinaryData *)(message + 1);
    for (size_t i = 0; i < unit_count; i++)
        message->units[i] = to_bytes(total->labels.units[i]);

    message->n_refused_keys = message->n_refusals = key_count;
    message->refused_keys = message->units + unit_count;
    message->refusals = (uint64_t *)(message->refused_keys + key_count);
    for (size_t i = 0, cursor = 0; i < key_count; i++) {
        const struct refused_key *refused = map_next(&total->refused_keys, &cursor);
        message->refused_keys[i] = to_bytes(refused->key);
        message->refusals[i] = refused->count;
    }
    return message;
}

static void lend_runs(const struct batch_writer *batch, Journal__Batch *message)
{
    message->decisions = batch->decisions + batch->event_count;
    message->first_ids = to_bytes(buf_str(&batch->first_ids));
    message->labels = to_bytes(buf_str(&batch->labels));
    message->details = to_bytes(buf_str(&batch->details));
    COLUMN_LEND(message, sizes, &batch->sizes);
    COLUMN_LEND(message, times_ms, &batch->times_ms);
    COLUMN_LEND(message, allowed, &batch->allowed);
    COLUMN_LEND(message, waits_ms, &batch->waits_ms);
    COLUMN_LEND(message, unit_counts, &batch->unit_counts);
    COLUMN_LEND(message, costs, &batch->costs);
    COLUMN_LEND(message, label_lengths, &batch->label_lengths);
    COLUMN_LEND(message, detail_lengths, &batch->detail_lengths);
}

/* Takes totals from `link` on, and returns the link of the first that did not fit. */
static const struct list *lend_totals(const struct tally *tally, const struct list *link,
                                      Journal__Batch *message)
{
    for (; link != &tally->totals && message->n_totals < TOTALS_MAX; link = link->next) {
        const struct total *total = CONTAINER_OF(link, struct total, link);
        message->totals[message->n_totals++] = total_message(total);
        message->decisions += total->allowed + total->denied;
    }
    return link;
}

/* Frees the message's totals. */
static void add_frame(Journal__Batch *message, struct str events, struct buf *out)
{
    message->version = BATCH_VERSION;
    size_t start = frame_begin(out);
    char *payload = buf_reserve(out, journal__batch__get_packed_size(message));
    out->len += journal__batch__pack(message, (uint8_t *)payload);
    buf_add(out, events);
    frame_end(out, start);
    for (size_t i = 0; i < message->n_totals; i++)
        free(message->totals[i]);
}

void batch_encode_tally(const struct tally *tally, Journal__Batch *head, struct buf *out)
{
    const struct list *link = tally->totals.next;
    do {
        Journal__Total *totals[TOTALS_MAX];
        Journal__Batch message = *head;
        message.totals = totals;
        link = lend_totals(tally, link, &message);
        add_frame(&message, STR(""), out);
        head->decisions_before += message.decisions;
        head->n_gaps = 0;
    } while (link != &tally->totals);
}

uint64_t batch_writer_encode(struct batch_writer *batch, struct tally *tally,
                             const Journal__Batch *head, struct buf *out)
{
    Journal__Total *totals[TOTALS_MAX];
    Journal__Batch message = *head;
    message.totals = totals;
    lend_runs(batch, &message);
    if (tally)
        lend_totals(tally, tally->totals.next, &message);
    add_frame(&message, buf_str(&batch->events), out);

    for (size_t i = 0; tally && i < message.n_totals; i++)
        tally_remove(tally, CONTAINER_OF(tally->totals.next, struct total, link));
    each_column(batch, empty);
    batch->decisions = batch->event_count = 0;
    return message.decisions;
}
