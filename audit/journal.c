#include "audit/journal.h"

#include <assert.h>
#include <inttypes.h>

#include "audit/journal/appender.h"
#include "audit/journal/batch.h"
#include "base/bytes.h"
#include "base/log.h"
#include "base/mem.h"

enum {
    /* The worker ships at most one in a transaction, and each transaction updates the counts of
     * every client in it. Among ten thousand clients, smaller ones spend most of their time so. */
    SEGMENT_SIZE_MAX = 32 * 1024 * 1024,
    SEGMENTS_MIN = 16,
    BATCH_SIZE_MAX = 1024 * 1024,
    BATCHES_PER_SEGMENT_MIN = 4,
    /* Of the cap. What is left after the last takes the held segment, and its next draft. */
    REFUSED_ROWS_PERCENT = 80,
    ROWS_PERCENT = 90,
    APPENDED_PERCENT = 92,
    HELD_PERCENT = 2,
    TOTALS_FLUSHED_AT = 10000,
};

enum gap_cause { GAP_JOURNAL_FULL, GAP_DISK_ERROR, GAP_EVENTS_LOST, GAP_CAUSE_COUNT };

struct journal {
    const char *node;
    uint64_t bytes_max;
    int64_t now_ms;
    int64_t caught_up_ms; /* when nothing was last pending */
    struct appender files;

    enum journal_detail detail;
    struct batch_writer batch;
    struct buf events; /* encoded, each a run; those before `events_at` have been written */
    size_t events_at;
    struct tally tally;
    int64_t tally_full_ms; /* when it last had room */
    Journal__Gap gaps[GAP_CAUSE_COUNT];
    uint64_t decisions, gap_decisions; /* all that were recorded, written or not */
};

static uint64_t share_of_cap(const struct journal *journal, uint64_t percent)
{
    return journal->bytes_max / 100 * percent;
}

static bool is_below(const struct journal *journal, uint64_t percent)
{
    return appender_size(&journal->files) < share_of_cap(journal, percent);
}

static bool takes_totals(const struct journal *journal)
{
    return appender_is_ready(&journal->files) && is_below(journal, APPENDED_PERCENT);
}

static void choose_detail(struct journal *journal)
{
    static const char *const news[] = {
        [DETAIL_ALL] = "the journal has room: recording every decision again",
        [DETAIL_ALLOWED] = "the journal is nearly full: refusals are only counted",
        [DETAIL_COUNTS] = "the journal takes no more rows: all decisions are only counted",
    };
    enum journal_detail detail = DETAIL_ALL;
    if (!appender_is_ready(&journal->files) || !is_below(journal, ROWS_PERCENT))
        detail = DETAIL_COUNTS;
    else if (!is_below(journal, REFUSED_ROWS_PERCENT))
        detail = DETAIL_ALLOWED;
    if (detail != journal->detail)
        log_write(detail == DETAIL_ALL ? LOG_LEVEL_INFO : LOG_LEVEL_WARN, "audit: %s",
                  news[detail]);
    journal->detail = detail;
}

static void write_frame(struct journal *journal)
{
    appender_write(&journal->files);
    choose_detail(journal);
}

/* The head of the next batch. It has the gaps if it is given room for them. */
static Journal__Batch make_head(struct journal *journal, Journal__Gap **gaps)
{
    Journal__Batch head = JOURNAL__BATCH__INIT;
    head.node = (char *)journal->node;
    head.written_ms = journal->now_ms;
    head.decisions_before = journal->files.end.decisions;
    head.gaps = gaps;
    for (size_t i = 0; gaps && i < GAP_CAUSE_COUNT; i++)
        if (journal->gaps[i].decisions)
            gaps[head.n_gaps++] = &journal->gaps[i];
    return head;
}

static void forget_gaps(struct journal *journal)
{
    for (size_t i = 0; i < GAP_CAUSE_COUNT; i++)
        journal->gaps[i].decisions = 0;
}

/* Writes the runs; and if `with_totals`, the gaps and some of the totals. */
static void write_batch(struct journal *journal, bool with_totals, bool last)
{
    Journal__Gap *gaps[GAP_CAUSE_COUNT];
    Journal__Batch head = make_head(journal, with_totals ? gaps : NULL);
    head.last = last;
    journal->files.unwritten_decisions = batch_writer_encode(
        &journal->batch, with_totals ? &journal->tally : NULL, &head, &journal->files.unwritten);
    if (with_totals)
        forget_gaps(journal);
    write_frame(journal);
}

static bool has_totals(const struct journal *journal)
{
    return tally_size(&journal->tally) || journal->gaps[GAP_EVENTS_LOST].decisions;
}

static void write_totals(struct journal *journal)
{
    while (has_totals(journal) && takes_totals(journal))
        write_batch(journal, true, false);
}

static bool is_batch_full(const struct journal *journal)
{
    return batch_writer_size(&journal->batch) >=
           MIN(BATCH_SIZE_MAX, journal->files.segment_size / BATCHES_PER_SEGMENT_MIN);
}

/* Adds to the batch as many events as fit, starting at `at`. Returns where the rest start. */
static size_t add_events(struct journal *journal, size_t at)
{
    struct bytes_reader reader = {str_skip(buf_str(&journal->events), at), false};
    while (reader.rest.len && !is_batch_full(journal))
        batch_writer_add_event(&journal->batch, bytes_read_run(&reader));
    return journal->events.len - reader.rest.len;
}

static void forget_events(struct journal *journal, size_t before)
{
    journal->events_at = before;
    if (before >= journal->events.len - before) { /* so that moving the rest is paid for */
        buf_drop(&journal->events, before);
        journal->events_at = 0;
    }
}

/* Writes the runs, and as many events as fit beside them. */
static void write_events(struct journal *journal)
{
    forget_events(journal, add_events(journal, journal->events_at));
    write_batch(journal, false, false);
}

/* Saves what waits in memory as the held segment. It stays in memory too, unless `release`. */
static void hold(struct journal *journal, bool release)
{
    assert(!appender_is_stuck(&journal->files) && !journal->batch.decisions);
    struct buf bytes = {0};
    Journal__Gap *gaps[GAP_CAUSE_COUNT];
    Journal__Batch head = make_head(journal, gaps);
    batch_encode_tally(&journal->tally, &head, &bytes);
    size_t events_at = journal->events_at;
    while (events_at < journal->events.len && bytes.len < share_of_cap(journal, HELD_PERCENT)) {
        events_at = add_events(journal, events_at);
        head.decisions_before += batch_writer_encode(&journal->batch, NULL, &head, &bytes);
    }

    if (appender_hold(&journal->files, buf_str(&bytes)) && release &&
        appender_release(&journal->files, head.decisions_before)) {
        tally_clear(&journal->tally);
        forget_gaps(journal);
        forget_events(journal, events_at);
    }
    choose_detail(journal);
    buf_free(&bytes);
}

void journal_flush(struct journal *journal)
{
    while (journal->events.len && takes_totals(journal))
        write_events(journal);
    if (journal->batch.decisions)
        write_batch(journal, false, false);
}

static void note_gap(struct journal *journal, enum gap_cause cause, int64_t at_ms)
{
    Journal__Gap *gap = &journal->gaps[cause];
    if (!gap->decisions++)
        gap->first_ms = at_ms;
    gap->last_ms = at_ms;
    journal->gap_decisions++;
}

/* `is_gap` if the decision's client wanted a row. */
static void count(struct journal *journal, const struct record *record, bool is_gap)
{
    struct tally *tally = &journal->tally;
    struct total *total;
    uint64_t bytes_max = share_of_cap(journal, HELD_PERCENT);
    if (tally_size(tally) < JOURNAL_TOTALS_MAX && tally->bytes < bytes_max) {
        total = tally_get(tally, &record->labels, record->at_ms);
        journal->tally_full_ms = record->at_ms;
    } else if (!(total = tally_find(tally, &record->labels, record->at_ms))) {
        /* This adds no more than a total for each client and source, however long it lasts. */
        struct labels coarse = record->labels;
        coarse.caller = STR("(other)");
        total = tally_get(tally, &coarse, journal->tally_full_ms);
        is_gap = true;
    }
    total_count(total, record, 1);
    journal->decisions++;
    if (is_gap)
        note_gap(journal, appender_is_stuck(&journal->files) ? GAP_DISK_ERROR : GAP_JOURNAL_FULL,
                 record->at_ms);
    if (!record->allowed && journal->detail == DETAIL_ALL)
        tally_refuse_key(tally, total, record->key, 1);
    if (tally_size(tally) >= TOTALS_FLUSHED_AT || tally->bytes >= bytes_max)
        write_totals(journal);
}

void journal_count(struct journal *journal, const struct record *record)
{
    count(journal, record, false);
}

void journal_append(struct journal *journal, const struct record *record)
{
    if (journal->detail > (record->allowed ? DETAIL_ALLOWED : DETAIL_ALL)) {
        count(journal, record, true);
        return;
    }
    batch_writer_add(&journal->batch, record);
    journal->decisions++;
    journal->now_ms = record->at_ms;
    if (is_batch_full(journal))
        journal_flush(journal);
}

void journal_note(struct journal *journal, const struct event *event)
{
    if (journal->events.len >= JOURNAL_EVENT_BYTES_MAX) {
        note_gap(journal, GAP_EVENTS_LOST, event->at_ms);
        return;
    }
    size_t start = bytes_begin_run(&journal->events);
    batch_encode_event(event, &journal->events);
    bytes_end_run(&journal->events, start);
    journal->decisions++;
    journal->now_ms = event->at_ms;
}

static void read_progress(struct journal *journal, int64_t now_ms)
{
    appender_read_progress(&journal->files);
    if (journal->files.progress.shipped.decisions >= journal->decisions)
        journal->caught_up_ms = now_ms;
    choose_detail(journal);
}

void journal_tick(struct journal *journal, int64_t now_ms)
{
    journal->now_ms = now_ms;
    read_progress(journal, now_ms);
    if (appender_is_stuck(&journal->files))
        write_frame(journal);
    else
        appender_seal_if_shipped(&journal->files);
    journal_flush(journal);
    write_totals(journal);
    if (!appender_is_stuck(&journal->files) && (has_totals(journal) || journal->events.len))
        hold(journal, is_below(journal, APPENDED_PERCENT));
}

struct journal_status journal_status(struct journal *journal, int64_t now_ms)
{
    read_progress(journal, now_ms);
    const struct progress *progress = &journal->files.progress;
    return (struct journal_status){
        .pending = journal->decisions - MIN(progress->shipped.decisions, journal->decisions),
        .lag_ms = MAX(0, now_ms - MAX(progress->until_ms, journal->caught_up_ms)),
        .bytes = appender_size(&journal->files) + journal->files.held_size,
        .bytes_max = journal->bytes_max,
        .detail = journal->detail,
        .gap_decisions = journal->gap_decisions,
        .damaged_count = progress->damaged_count,
        .write_error = journal->files.error.message,
        .ship_error = progress->error.message,
    };
}

struct journal *journal_open(const struct journal_options *options, int64_t now_ms,
                             struct error *error)
{
    if (options->bytes_max < JOURNAL_BYTES_MIN) {
        error_field(error, "--journal-max", "must be at least %dKiB", JOURNAL_BYTES_MIN / 1024);
        return NULL;
    }
    struct journal *journal = mem_alloc(sizeof *journal);
    journal->node = options->node;
    journal->bytes_max = options->bytes_max;
    journal->now_ms = now_ms;
    tally_init(&journal->tally);
    for (size_t i = 0; i < GAP_CAUSE_COUNT; i++)
        journal__gap__init(&journal->gaps[i]);
    journal->gaps[GAP_JOURNAL_FULL].cause = (char *)"journal_full";
    journal->gaps[GAP_DISK_ERROR].cause = (char *)"disk_error";
    journal->gaps[GAP_EVENTS_LOST].cause = (char *)"events_lost";

    uint64_t segment_size = MIN(SEGMENT_SIZE_MAX, options->bytes_max / SEGMENTS_MIN);
    if (!appender_open(&journal->files, options->state_dir, segment_size, error)) {
        journal_close(journal);
        return NULL;
    }
    journal->decisions = journal->files.end.decisions;
    if (!journal->files.progress.until_ms)
        journal->caught_up_ms = now_ms;
    write_batch(journal, false, false); /* so that PostgreSQL hears of a node that is still idle */
    return journal;
}

void journal_finish(struct journal *journal, int64_t now_ms)
{
    journal->now_ms = now_ms;
    if (appender_is_stuck(&journal->files))
        write_frame(journal);
    if (journal->files.held_size)
        hold(journal, true);
    while (appender_is_ready(&journal->files) && journal->events.len)
        write_events(journal);
    while (appender_is_ready(&journal->files) && has_totals(journal))
        write_batch(journal, true, false);
    if (appender_is_ready(&journal->files))
        write_batch(journal, false, true);
    if (journal->decisions > journal->files.end.decisions)
        log_error("audit: up to %" PRIu64 " decisions are lost: %s",
                  journal->decisions - journal->files.end.decisions, journal->files.error.message);
}

void journal_close(struct journal *journal)
{
    appender_close(&journal->files);
    tally_free(&journal->tally);
    batch_writer_free(&journal->batch);
    buf_free(&journal->events);
    free(journal);
}
