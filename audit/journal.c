#include "audit/journal.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sodium.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/batch.h"
#include "audit/events.h"
#include "base/bytes.h"
#include "base/file.h"
#include "base/frame.h"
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
    char *directory;
    int directory_fd; /* holds the lock */
    uint64_t bytes_max, segment_size;
    int64_t now_ms;

    struct segment segment; /* the last */
    int segment_fd;         /* -1 until the next write starts a segment */
    struct position end;
    /* What the disk has not yet taken of one frame. Finishing it later keeps files append-only. */
    struct buf unwritten;
    uint64_t unwritten_decisions;
    size_t held_size; /* while there is a held segment, nothing is appended */
    struct error write_error;

    enum journal_detail detail;
    struct batch_writer batch;
    struct buf events; /* encoded, each a run; those before `events_at` have been written */
    size_t events_at;
    struct tally tally;
    int64_t tally_full_ms; /* when it last had room */
    Journal__Gap gaps[GAP_CAUSE_COUNT];
    uint64_t decisions, gap_decisions; /* all that were recorded, written or not */

    struct progress progress;
    int64_t caught_up_ms;
};

static bool is_stuck(const struct journal *journal)
{
    return journal->unwritten.len > 0;
}

static uint64_t bytes_used(const struct journal *journal)
{
    return journal->end.offset - journal->progress.kept_offset;
}

static uint64_t share_of_cap(const struct journal *journal, uint64_t percent)
{
    return journal->bytes_max / 100 * percent;
}

static bool is_below(const struct journal *journal, uint64_t percent)
{
    return bytes_used(journal) < share_of_cap(journal, percent);
}

static bool can_append(const struct journal *journal)
{
    return !is_stuck(journal) && !journal->held_size;
}

static bool takes_totals(const struct journal *journal)
{
    return can_append(journal) && is_below(journal, APPENDED_PERCENT);
}

static void choose_detail(struct journal *journal)
{
    static const char *const news[] = {
        [DETAIL_ALL] = "the journal has room: recording every decision again",
        [DETAIL_ALLOWED] = "the journal is nearly full: refusals are only counted",
        [DETAIL_COUNTS] = "the journal takes no more rows: all decisions are only counted",
    };
    enum journal_detail detail = DETAIL_ALL;
    if (!can_append(journal) || !is_below(journal, ROWS_PERCENT))
        detail = DETAIL_COUNTS;
    else if (!is_below(journal, REFUSED_ROWS_PERCENT))
        detail = DETAIL_ALLOWED;
    if (detail != journal->detail)
        log_write(detail == DETAIL_ALL ? LOG_LEVEL_INFO : LOG_LEVEL_WARN, "audit: %s",
                  news[detail]);
    journal->detail = detail;
}

/* Seals the last segment, so that the worker can remove it. On failure errno is set. */
static bool start_segment(struct journal *journal)
{
    if (journal->segment_fd >= 0)
        close(journal->segment_fd);
    journal->segment.start = journal->end;
    char *path = segment_path(journal->directory, &journal->segment);
    journal->segment_fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    free(path);
    return journal->segment_fd >= 0;
}

static bool write_unwritten(struct journal *journal)
{
    if (journal->segment_fd < 0 && !start_segment(journal))
        return false;
    while (journal->unwritten.len) {
        ssize_t written =
            write(journal->segment_fd, journal->unwritten.data, journal->unwritten.len);
        if (written < 0)
            return false;
        buf_drop(&journal->unwritten, (size_t)written);
        journal->end.offset += (uint64_t)written;
    }
    journal->end.decisions += journal->unwritten_decisions;
    if (journal->end.offset - journal->segment.start.offset >= journal->segment_size)
        (void)start_segment(journal); /* the next write tries again */
    return true;
}

/* `failure` is NULL after a write that worked. */
static void note_write(struct journal *journal, const struct error *failure)
{
    char *problem = journal->write_error.message;
    if (!failure) {
        if (*problem)
            log_info("audit: the journal can be written again");
        *problem = '\0';
    } else if (!*problem) {
        journal->write_error = *failure;
        log_error("audit: %s; keeping totals in memory", problem);
    }
    choose_detail(journal);
}

static void write_frame(struct journal *journal)
{
    struct error error;
    bool ok =
        write_unwritten(journal) || error_system(&error, "cannot write in %s", journal->directory);
    note_write(journal, ok ? NULL : &error);
}

/* The head of the next batch. It has the gaps if it is given room for them. */
static Journal__Batch make_head(struct journal *journal, Journal__Gap **gaps)
{
    Journal__Batch head = JOURNAL__BATCH__INIT;
    head.node = (char *)journal->node;
    head.written_ms = journal->now_ms;
    head.decisions_before = journal->end.decisions;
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
    journal->unwritten_decisions = batch_writer_encode(
        &journal->batch, with_totals ? &journal->tally : NULL, &head, &journal->unwritten);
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
           MIN(BATCH_SIZE_MAX, journal->segment_size / BATCHES_PER_SEGMENT_MIN);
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
    assert(!is_stuck(journal) && !journal->batch.decisions);
    struct buf bytes = {0};
    Journal__Gap *gaps[GAP_CAUSE_COUNT];
    Journal__Batch head = make_head(journal, gaps);
    batch_encode_tally(&journal->tally, &head, &bytes);
    size_t events_at = journal->events_at;
    while (events_at < journal->events.len && bytes.len < share_of_cap(journal, HELD_PERCENT)) {
        events_at = add_events(journal, events_at);
        head.decisions_before += batch_writer_encode(&journal->batch, NULL, &head, &bytes);
    }

    struct error error;
    struct segment held = {journal->end, journal->segment.journal_id};
    bool ok = segment_hold(journal->directory, &held, buf_str(&bytes), &error);
    if (ok)
        journal->held_size = bytes.len;
    if (ok && release && (ok = segment_release(journal->directory, &error))) {
        journal->held_size = 0;
        journal->end = (struct position){held.start.offset + bytes.len, head.decisions_before};
        tally_clear(&journal->tally);
        forget_gaps(journal);
        forget_events(journal, events_at);
        (void)start_segment(journal); /* the next write tries again */
    }
    note_write(journal, ok ? NULL : &error);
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
        note_gap(journal, is_stuck(journal) ? GAP_DISK_ERROR : GAP_JOURNAL_FULL, record->at_ms);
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
    event_encode(event, &journal->events);
    bytes_end_run(&journal->events, start);
    journal->decisions++;
    journal->now_ms = event->at_ms;
}

static void read_progress(struct journal *journal, int64_t now_ms)
{
    struct progress *known = &journal->progress;
    struct progress note = *known;
    progress_read(journal->directory, &note);
    /* A worker may be behind another, or may not have learnt the position yet. */
    if (note.shipped.offset < known->shipped.offset || note.shipped.offset > journal->end.offset)
        note.shipped = known->shipped;
    note.kept_offset = MIN(MAX(note.kept_offset, known->kept_offset), journal->end.offset);
    *known = note;
    if (known->shipped.decisions >= journal->decisions)
        journal->caught_up_ms = now_ms;
    choose_detail(journal);
}

void journal_tick(struct journal *journal, int64_t now_ms)
{
    journal->now_ms = now_ms;
    read_progress(journal, now_ms);
    if (is_stuck(journal))
        write_frame(journal);
    else if (journal->progress.shipped.offset == journal->end.offset &&
             journal->end.offset > journal->segment.start.offset)
        (void)start_segment(journal);
    journal_flush(journal);
    write_totals(journal);
    if (!is_stuck(journal) && (has_totals(journal) || journal->events.len))
        hold(journal, is_below(journal, APPENDED_PERCENT));
}

struct journal_status journal_status(struct journal *journal, int64_t now_ms)
{
    read_progress(journal, now_ms);
    const struct progress *progress = &journal->progress;
    return (struct journal_status){
        .pending = journal->decisions - MIN(progress->shipped.decisions, journal->decisions),
        .lag_ms = MAX(0, now_ms - MAX(progress->until_ms, journal->caught_up_ms)),
        .bytes = bytes_used(journal) + journal->held_size,
        .bytes_max = journal->bytes_max,
        .detail = journal->detail,
        .gap_decisions = journal->gap_decisions,
        .damaged_count = progress->damaged_count,
        .write_error = journal->write_error.message,
        .ship_error = progress->error.message,
    };
}

static bool lock_directory(struct journal *journal, struct error *error)
{
    if (mkdir(journal->directory, 0700) < 0 && errno != EEXIST)
        return error_system(error, "cannot create %s", journal->directory);
    journal->directory_fd = open(journal->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (journal->directory_fd < 0 || access(journal->directory, W_OK) < 0)
        return error_system(error, "cannot use %s", journal->directory);
    return flock(journal->directory_fd, LOCK_EX | LOCK_NB) == 0 ||
           error_set(error, "another node is writing the journal in %s", journal->directory);
}

/* Goes on from where the last life ended. Its torn tail, if any, is left for the worker to skip. */
static bool resume(struct journal *journal, struct error *error)
{
    struct segment_list list;
    struct position *end = &journal->end;
    bool ok = segment_list(journal->directory, &list, error) &&
              (!list.count ||
               segment_find_end(journal->directory, &list.items[list.count - 1], end, error));

    /* A power cut can take bytes that were shipped. The extra one orders us after an empty file. */
    struct progress *progress = &journal->progress;
    progress_read(journal->directory, progress);
    end->offset = MAX(end->offset, progress->shipped.offset) + 1;
    end->decisions = journal->decisions = MAX(end->decisions, progress->shipped.decisions);

    struct position first = list.count ? list.items[0].start : *end;
    progress->kept_offset = first.offset;
    if (progress->shipped.offset < first.offset)
        progress->shipped = first;
    free(list.items);
    return ok;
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
    journal->directory = file_path(options->state_dir, SEGMENT_DIRECTORY);
    journal->directory_fd = journal->segment_fd = -1;
    journal->bytes_max = options->bytes_max;
    journal->segment_size = MIN(SEGMENT_SIZE_MAX, options->bytes_max / SEGMENTS_MIN);
    journal->now_ms = now_ms;
    tally_init(&journal->tally);
    randombytes_buf(&journal->segment.journal_id, sizeof journal->segment.journal_id);
    for (size_t i = 0; i < GAP_CAUSE_COUNT; i++)
        journal__gap__init(&journal->gaps[i]);
    journal->gaps[GAP_JOURNAL_FULL].cause = (char *)"journal_full";
    journal->gaps[GAP_DISK_ERROR].cause = (char *)"disk_error";
    journal->gaps[GAP_EVENTS_LOST].cause = (char *)"events_lost";
    if (!lock_directory(journal, error) || !segment_release(journal->directory, error) ||
        !resume(journal, error)) {
        journal_close(journal);
        return NULL;
    }
    if (!journal->progress.until_ms)
        journal->caught_up_ms = now_ms;
    write_batch(journal, false, false); /* so that PostgreSQL hears of a node that is still idle */
    return journal;
}

void journal_finish(struct journal *journal, int64_t now_ms)
{
    journal->now_ms = now_ms;
    if (is_stuck(journal))
        write_frame(journal);
    if (journal->held_size)
        hold(journal, true);
    while (can_append(journal) && journal->events.len)
        write_events(journal);
    while (can_append(journal) && has_totals(journal))
        write_batch(journal, true, false);
    if (can_append(journal))
        write_batch(journal, false, true);
    if (journal->decisions > journal->end.decisions)
        log_error("audit: up to %" PRIu64 " decisions are lost: %s",
                  journal->decisions - journal->end.decisions, journal->write_error.message);
}

void journal_close(struct journal *journal)
{
    if (journal->segment_fd >= 0)
        close(journal->segment_fd);
    if (journal->directory_fd >= 0)
        close(journal->directory_fd);
    tally_free(&journal->tally);
    batch_writer_free(&journal->batch);
    buf_free(&journal->events);
    buf_free(&journal->unwritten);
    free(journal->directory);
    free(journal);
}
