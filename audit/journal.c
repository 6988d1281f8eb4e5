#include "audit/journal.h"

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
    SEGMENT_SIZE_MAX = 4 * 1024 * 1024, /* the worker ships at most one in a transaction */
    SEGMENTS_MIN = 16,
    BATCHES_PER_SEGMENT_MIN = 4,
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

static bool takes_totals(const struct journal *journal)
{
    return !is_stuck(journal) && bytes_used(journal) < journal->bytes_max;
}

static void choose_detail(struct journal *journal)
{
    static const char *const news[] = {
        [DETAIL_ALL] = "the journal has room: recording every decision again",
        [DETAIL_ALLOWED] = "the journal is nearly full: refusals are only counted",
        [DETAIL_COUNTS] = "the journal takes no more rows: all decisions are only counted",
    };
    uint64_t tenths = bytes_used(journal) / (journal->bytes_max / 10);
    enum journal_detail detail = DETAIL_ALL;
    if (is_stuck(journal) || tenths >= 9)
        detail = DETAIL_COUNTS;
    else if (tenths >= 8)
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

static void write_frame(struct journal *journal)
{
    char *problem = journal->write_error.message;
    if (write_unwritten(journal)) {
        if (*problem)
            log_info("audit: the journal can be written again");
        *problem = '\0';
    } else if (!*problem) {
        error_system(&journal->write_error, "cannot write in %s", journal->directory);
        log_error("audit: %s; keeping totals in memory", problem);
    }
    choose_detail(journal);
}

/* Writes the runs; and if `with_totals`, the gaps and some of the totals. */
static void write_batch(struct journal *journal, bool with_totals, bool last)
{
    Journal__Gap *gaps[GAP_CAUSE_COUNT];
    Journal__Batch head = JOURNAL__BATCH__INIT;
    head.node = (char *)journal->node;
    head.written_ms = journal->now_ms;
    head.decisions_before = journal->end.decisions;
    head.last = last;
    head.gaps = gaps;
    for (size_t i = 0; with_totals && i < GAP_CAUSE_COUNT; i++)
        if (journal->gaps[i].decisions)
            gaps[head.n_gaps++] = &journal->gaps[i];

    journal->unwritten_decisions = batch_writer_encode(
        &journal->batch, with_totals ? &journal->tally : NULL, &head, &journal->unwritten);
    for (size_t i = 0; i < head.n_gaps; i++)
        gaps[i]->decisions = 0;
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
    return batch_writer_size(&journal->batch) >= journal->segment_size / BATCHES_PER_SEGMENT_MIN;
}

/* Writes the runs, and as many events as fit beside them. */
static void write_events(struct journal *journal)
{
    struct buf *events = &journal->events;
    struct bytes_reader reader = {str_skip(buf_str(events), journal->events_at), false};
    while (reader.rest.len && !is_batch_full(journal))
        batch_writer_add_event(&journal->batch, bytes_read_run(&reader));
    journal->events_at = events->len - reader.rest.len;
    if (journal->events_at >= reader.rest.len) { /* so that moving the rest is paid for */
        buf_drop(events, journal->events_at);
        journal->events_at = 0;
    }
    write_batch(journal, false, false);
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
    if (tally_size(tally) < JOURNAL_TOTALS_MAX) {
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
    if (tally_size(tally) >= TOTALS_FLUSHED_AT)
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
    write_totals(journal);
}

struct journal_status journal_status(struct journal *journal, int64_t now_ms)
{
    read_progress(journal, now_ms);
    const struct progress *progress = &journal->progress;
    return (struct journal_status){
        .pending = journal->decisions - MIN(progress->shipped.decisions, journal->decisions),
        .lag_ms = MAX(0, now_ms - MAX(progress->until_ms, journal->caught_up_ms)),
        .bytes = bytes_used(journal),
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

static bool find_end(const char *directory, const struct segment *last, struct position *end,
                     struct error *error)
{
    struct buf bytes = {0};
    bool ok = segment_read(directory, last, last->start.offset, &bytes, error);
    *end = (struct position){last->start.offset + bytes.len, last->start.decisions};
    for (struct str rest = buf_str(&bytes), payload; rest.len;) {
        if (frame_take(&rest, &payload) != FRAME_WHOLE) {
            frame_skip_damage(&rest);
            continue;
        }
        Journal__Batch *batch = batch_decode(payload);
        if (batch && batch->version == BATCH_VERSION)
            end->decisions = batch->decisions_before + batch->decisions;
        journal__batch__free_unpacked(batch, NULL);
    }
    buf_free(&bytes);
    return ok;
}

/* Goes on from where the last life ended. Its torn tail, if any, is left for the worker to skip. */
static bool resume(struct journal *journal, struct error *error)
{
    struct segment_list list;
    struct position *end = &journal->end;
    bool ok =
        segment_list(journal->directory, &list, error) &&
        (!list.count || find_end(journal->directory, &list.items[list.count - 1], end, error));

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
    if (!lock_directory(journal, error) || !resume(journal, error)) {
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
    while (!is_stuck(journal) && journal->events.len)
        write_events(journal);
    while (!is_stuck(journal) && has_totals(journal))
        write_batch(journal, true, false);
    if (!is_stuck(journal))
        write_batch(journal, false, true);
    if (journal->decisions > journal->end.decisions)
        log_error("audit: %" PRIu64 " decisions are lost: %s",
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
