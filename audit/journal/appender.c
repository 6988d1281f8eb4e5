#include "audit/journal/appender.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"

static bool lock_directory(struct appender *appender, struct error *error)
{
    const char *directory = appender->directory;
    if (mkdir(directory, 0700) < 0 && errno != EEXIST)
        return error_system(error, "cannot create %s", directory);
    appender->directory_fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (appender->directory_fd < 0 || access(directory, W_OK) < 0)
        return error_system(error, "cannot use %s", directory);
    return flock(appender->directory_fd, LOCK_EX | LOCK_NB) == 0 ||
           error_set(error, "another node is writing the journal in %s", directory);
}

/* The last life's torn tail, if any, is left for the worker to skip. */
static bool resume(struct appender *appender, struct error *error)
{
    struct segment_list list;
    struct position *end = &appender->end;
    bool ok = segment_list(appender->directory, &list, error) &&
              (!list.count ||
               segment_find_end(appender->directory, &list.items[list.count - 1], end, error));

    /* A power cut can take bytes that were shipped. The extra one orders us after an empty file. */
    struct progress *progress = &appender->progress;
    progress_read(appender->directory, progress);
    end->offset = MAX(end->offset, progress->shipped.offset) + 1;
    end->decisions = MAX(end->decisions, progress->shipped.decisions);

    struct position first = list.count ? list.items[0].start : *end;
    progress->kept_offset = first.offset;
    if (progress->shipped.offset < first.offset)
        progress->shipped = first;
    free(list.items);
    return ok;
}

bool appender_open(struct appender *appender, const char *state_dir, uint64_t segment_size,
                   struct error *error)
{
    *appender = (struct appender){
        .directory = file_path(state_dir, SEGMENT_DIRECTORY),
        .directory_fd = -1,
        .segment_size = segment_size,
        .segment_fd = -1,
    };
    randombytes_buf(&appender->segment.journal_id, sizeof appender->segment.journal_id);
    return lock_directory(appender, error) && segment_release(appender->directory, error) &&
           resume(appender, error);
}

void appender_close(struct appender *appender)
{
    if (appender->segment_fd >= 0)
        close(appender->segment_fd);
    if (appender->directory_fd >= 0)
        close(appender->directory_fd);
    buf_free(&appender->unwritten);
    free(appender->directory);
}

/* Seals the last segment. On failure errno is set, and the next write tries again. */
static bool start_segment(struct appender *appender)
{
    if (appender->segment_fd >= 0)
        close(appender->segment_fd);
    appender->segment.start = appender->end;
    char *path = segment_path(appender->directory, &appender->segment);
    appender->segment_fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    free(path);
    return appender->segment_fd >= 0;
}

/* Returns `ok`. */
static bool note_outcome(struct appender *appender, bool ok, const struct error *error)
{
    char *problem = appender->error.message;
    if (ok && *problem) {
        log_info("audit: the journal can be written again");
        *problem = '\0';
    } else if (!ok && !*problem) {
        appender->error = *error;
        log_error("audit: %s; keeping totals in memory", problem);
    }
    return ok;
}

static bool write_unwritten(struct appender *appender)
{
    struct buf *unwritten = &appender->unwritten;
    if (appender->segment_fd < 0 && !start_segment(appender))
        return false;
    while (unwritten->len) {
        ssize_t written = write(appender->segment_fd, unwritten->data, unwritten->len);
        if (written < 0)
            return false;
        buf_drop(unwritten, (size_t)written);
        appender->end.offset += (uint64_t)written;
    }
    appender->end.decisions += appender->unwritten_decisions;
    if (appender->end.offset - appender->segment.start.offset >= appender->segment_size)
        (void)start_segment(appender);
    return true;
}

void appender_write(struct appender *appender)
{
    struct error error;
    bool ok = write_unwritten(appender) ||
              error_system(&error, "cannot write in %s", appender->directory);
    note_outcome(appender, ok, &error);
}

bool appender_hold(struct appender *appender, struct str frames)
{
    struct error error;
    struct segment held = {appender->end, appender->segment.journal_id};
    bool ok = segment_hold(appender->directory, &held, frames, &error);
    if (ok)
        appender->held_size = frames.len;
    return note_outcome(appender, ok, &error);
}

bool appender_release(struct appender *appender, uint64_t decisions)
{
    struct error error;
    bool ok = segment_release(appender->directory, &error);
    if (ok) {
        appender->end = (struct position){appender->end.offset + appender->held_size, decisions};
        appender->held_size = 0;
        (void)start_segment(appender);
    }
    return note_outcome(appender, ok, &error);
}

void appender_read_progress(struct appender *appender)
{
    struct progress *known = &appender->progress;
    struct progress note = *known;
    progress_read(appender->directory, &note);
    /* A worker may be behind another, or may not have learnt the position yet. */
    if (note.shipped.offset < known->shipped.offset || note.shipped.offset > appender->end.offset)
        note.shipped = known->shipped;
    note.kept_offset = MIN(MAX(note.kept_offset, known->kept_offset), appender->end.offset);
    *known = note;
}

void appender_seal_if_shipped(struct appender *appender)
{
    uint64_t end = appender->end.offset;
    if (appender->progress.shipped.offset == end && end > appender->segment.start.offset)
        (void)start_segment(appender);
}
