/* The journal's files as their one writer sees them: where they end, and how much of them is left.
 *
 * Files are only appended to, so a frame that the disk cut short is finished before any other is
 * begun. A failure is logged once, and stays in `error` until a write works. */
#pragma once

#include "audit/journal/progress.h"

struct appender {
    char *directory;
    int directory_fd; /* holds the lock */
    uint64_t segment_size;

    struct segment segment; /* the last */
    int segment_fd;         /* -1 until the next write starts a segment */
    struct position end;
    struct buf unwritten; /* what the disk has not yet taken of one frame */
    uint64_t unwritten_decisions;
    size_t held_size; /* of the held segment; 0 if there is none */
    struct error error;

    struct progress progress; /* as last read */
};

/* Goes on from where the last life ended, under a new journal id. Fails if another process writes
 * this journal. Close it either way. */
bool appender_open(struct appender *appender, const char *state_dir, uint64_t segment_size,
                   struct error *error);
void appender_close(struct appender *appender);

static inline bool appender_is_stuck(const struct appender *appender)
{
    return appender->unwritten.len > 0;
}

/* Whether a frame may be put in `unwritten`. */
static inline bool appender_is_ready(const struct appender *appender)
{
    return !appender_is_stuck(appender) && !appender->held_size;
}

/* Of the segments that the worker has not removed, without the held one. */
static inline uint64_t appender_size(const struct appender *appender)
{
    return appender->end.offset - appender->progress.kept_offset;
}

/* Writes as much of `unwritten` as the disk takes. */
void appender_write(struct appender *appender);
/* Makes these frames the held segment, in place of any earlier one. */
bool appender_hold(struct appender *appender, struct str frames);
/* Makes the held segment part of the journal, which then holds `decisions` in all. */
bool appender_release(struct appender *appender, uint64_t decisions);

void appender_read_progress(struct appender *appender);
/* Lets the worker remove the last segment, if it has shipped all of it. */
void appender_seal_if_shipped(struct appender *appender);
