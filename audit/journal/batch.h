/* Building and reading the journal's batches (proto/journal.proto). */
#pragma once

#include "audit/journal/tally.h"
#include "proto/journal.pb-c.h"

enum { BATCH_VERSION = 1 };

static inline struct str batch_text(ProtobufCBinaryData bytes)
{
    return (struct str){(const char *)bytes.data, bytes.len};
}

/* The runs of the next batch. A zeroed one is empty. Its memory serves one batch after another. */
struct batch_writer {
    struct buf sizes, first_ids, times_ms, allowed, waits_ms, unit_counts, costs;
    struct buf labels, label_lengths, details, detail_lengths;
    uint64_t decisions;
    struct buf events;
    uint64_t event_count;

    /* What a decision must match to join the last run. Its text points into `labels`. */
    struct record run;
    struct str run_units[RECORD_UNITS_MAX];
    uint8_t next_id[RECORD_ID_SIZE];
};

void batch_writer_free(struct batch_writer *batch);
void batch_writer_add(struct batch_writer *batch, const struct record *record);
/* Appends a Batch that holds only this event. Protobuf merges messages that are put end to end, so
 * it can be added to the payload of any batch. */
void batch_encode_event(const struct event *event, struct buf *out);
/* Takes the output of batch_encode_event(). */
void batch_writer_add_event(struct batch_writer *batch, struct str event);

/* No less than its runs will take on disk. */
static inline size_t batch_writer_size(const struct batch_writer *batch)
{
    return batch->details.len + batch->detail_lengths.len + batch->labels.len +
           batch->label_lengths.len + 3 * batch->first_ids.len + 2 * batch->costs.len +
           batch->events.len;
}

/* Appends one frame to `out`, and returns how many decisions it holds. The frame has the fields of
 * `head`, all the runs and events, and, unless `tally` is NULL, as many totals as surely fit. What
 * is written leaves the batch and the tally. */
uint64_t batch_writer_encode(struct batch_writer *batch, struct tally *tally,
                             const Journal__Batch *head, struct buf *out);

/* Appends the whole tally, which stays as it is, in one frame or more. The first has the gaps of
 * `head`. Afterwards `head` is ready for the batch that follows them. */
void batch_encode_tally(const struct tally *tally, Journal__Batch *head, struct buf *out);

/* For the caller to release with journal__batch__free_unpacked(). NULL unless the payload is a
 * consistent batch, or one of a newer version, of which only `version` may be read. */
Journal__Batch *batch_decode(struct str payload);

/* Reads the runs of a decoded batch. Start it zeroed but for `batch`. */
struct batch_reader {
    const Journal__Batch *batch;
    struct record record; /* the current decision */

    size_t run, cost, label, label_at, detail, detail_at;
    uint32_t left; /* in the run */
    uint8_t id[RECORD_ID_SIZE];
    struct str units[RECORD_UNITS_MAX];
};

/* Moves to the next run and returns its size, or 0 at the end. Then call
 * batch_reader_next_decision() that many times; until the first call, `record` lacks its key and
 * request id. */
uint32_t batch_reader_next_run(struct batch_reader *reader);
void batch_reader_next_decision(struct batch_reader *reader);

/* Adds the totals of a decoded batch to the tally. */
void batch_read_totals(const Journal__Batch *batch, struct tally *tally);
