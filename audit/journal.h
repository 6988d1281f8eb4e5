/* The node's end of the journal. It never waits for the worker, and nothing here fails a check.
 *
 * A decision is written in full, or only counted; counts are written at the next tick. At 80% of
 * the cap refusals are only counted, and at 90% all decisions. From 92%, counts are added up in
 * memory and saved at each tick as the held segment, which does not grow with time. While the disk
 * takes nothing, they are in memory alone. Each loss of detail is written down as a gap. */
#pragma once

#include "audit/record.h"
#include "base/error.h"

enum {
    JOURNAL_BYTES_MIN = 64 * 1024,
    JOURNAL_TICK_MS = 1000,
    /* Past this many totals in memory, or a fiftieth of the cap, decisions are counted without
     * caller and minute. */
    JOURNAL_TOTALS_MAX = 100000,
    /* Events cannot be summed. Past this many bytes of them in memory, they are lost. */
    JOURNAL_EVENT_BYTES_MAX = 64 * 1024 * 1024,
};

struct journal;

struct journal_options {
    const char *state_dir;
    const char *node; /* borrowed */
    uint64_t bytes_max;
};

/* Fails if another process writes this journal. */
struct journal *journal_open(const struct journal_options *options, int64_t now_ms,
                             struct error *error);
/* Writes all that is in memory, past the cap if need be. Record nothing afterwards. */
void journal_finish(struct journal *journal, int64_t now_ms);
void journal_close(struct journal *journal);

/* Records a decision in full, if there is room. */
void journal_append(struct journal *journal, const struct record *record);
/* Only counts it. */
void journal_count(struct journal *journal, const struct record *record);
/* Records an event. Near the cap, events are saved with the counts as far as there is room. */
void journal_note(struct journal *journal, const struct event *event);
/* Hands what was appended to the kernel, in one write. From then on it survives the process. */
void journal_flush(struct journal *journal);
/* Every JOURNAL_TICK_MS: writes counts, tries a failed write again, and takes back freed space. */
void journal_tick(struct journal *journal, int64_t now_ms);

enum journal_detail { DETAIL_ALL, DETAIL_ALLOWED, DETAIL_COUNTS };

struct journal_status {
    uint64_t pending; /* decisions not yet in PostgreSQL, on disk or in memory */
    int64_t lag_ms;   /* about how long the oldest of them has waited */
    uint64_t bytes, bytes_max;
    enum journal_detail detail; /* which decisions are now written in full */
    uint64_t gap_decisions;     /* recorded in less detail, since the start */
    uint32_t damaged_count;
    const char *write_error, *ship_error; /* empty if none; they last until the next call */
};

struct journal_status journal_status(struct journal *journal, int64_t now_ms);
