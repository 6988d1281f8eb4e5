#include "store/ledger_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/frame.h"
#include "base/log.h"
#include "base/mem.h"

enum { CHORES_INTERVAL_MS = 1000, REWRITE_SIZE_MIN = 16 * 1024 * 1024 };

/* Runs on a pool thread with copies of what it needs, so that it can outlive the file. */
struct sync_job {
    uv_work_t work;
    struct ledger_file *file; /* NULL once that is closed */
    int fd;
    char *obsolete_path; /* to delete after the sync; may be NULL */
    int failure;         /* an errno, or 0 */
};

static bool replay_frames(struct engine *engine, const char *path, struct str rest,
                          struct error *error)
{
    size_t skipped = 0;
    while (rest.len) {
        struct str page;
        size_t before = rest.len;
        if (frame_take(&rest, &page) != FRAME_WHOLE) {
            frame_skip_damage(&rest);
            skipped += before - rest.len;
        } else if (!engine_load(engine, page, clock_now_us(), error)) {
            return error_wrap(error, "cannot load %s", path);
        }
    }
    if (skipped)
        log_warn("skipped %zu torn or damaged bytes of %s", skipped, path);
    return true;
}

static bool replay(struct engine *engine, const char *path, size_t *size, struct error *error)
{
    struct stat facts;
    *size = 0;
    if (stat(path, &facts) != 0)
        return errno == ENOENT || error_system(error, "cannot open %s", path);
    if (!facts.st_size)
        return true;

    *size = (size_t)facts.st_size;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    void *bytes = fd < 0 ? MAP_FAILED : mmap(NULL, *size, PROT_READ, MAP_PRIVATE, fd, 0);
    bool ok = bytes == MAP_FAILED ? error_system(error, "cannot read %s", path)
                                  : replay_frames(engine, path, (struct str){bytes, *size}, error);
    if (bytes != MAP_FAILED)
        munmap(bytes, *size);
    if (fd >= 0)
        close(fd);
    return ok;
}

static void note_failure(struct ledger_file *file)
{
    error_system(&file->error, "cannot write %s", file->path);
    if (!file->failing)
        log_error("%s; local spending may not survive a restart", file->error.message);
    file->failing = true;
    file->rewriting = false;
}

static void open_current(struct ledger_file *file)
{
    file->fd = open(file->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (file->fd < 0)
        note_failure(file);
}

bool ledger_file_open(struct ledger_file *file, uv_loop_t *loop, struct engine *engine,
                      const char *state_dir, struct error *error)
{
    *file = (struct ledger_file){
        .loop = loop,
        .engine = engine,
        .path = file_path(state_dir, "ledger"),
        .old_path = file_path(state_dir, "ledger.old"),
        .fd = -1,
    };
    size_t old_size;
    if (!replay(engine, file->old_path, &old_size, error) ||
        !replay(engine, file->path, &file->size, error))
        return false;
    file->has_old = old_size > 0;
    open_current(file);
    return true;
}

void ledger_file_append(struct ledger_file *file, struct str page)
{
    if (file->fd < 0)
        return;
    file->frame.len = 0;
    size_t start = frame_begin(&file->frame);
    buf_add(&file->frame, page);
    frame_end(&file->frame, start);
    if (file_write_all(file->fd, buf_str(&file->frame)))
        file->size += file->frame.len;
    else
        note_failure(file);
    file->unsynced = true;
}

static void run_sync(uv_work_t *work)
{
    struct sync_job *job = CONTAINER_OF(work, struct sync_job, work);
    job->failure = fdatasync(job->fd) == 0 ? 0 : errno;
    close(job->fd);
    if (!job->failure && job->obsolete_path)
        unlink(job->obsolete_path);
}

static void end_sync(uv_work_t *work, int status)
{
    (void)status;
    struct sync_job *job = CONTAINER_OF(work, struct sync_job, work);
    if (job->file) {
        job->file->job = NULL;
        errno = job->failure;
        if (job->failure)
            note_failure(job->file);
        else if (job->obsolete_path)
            job->file->has_old = false;
    }
    free(job->obsolete_path);
    free(job);
}

static void start_sync(struct ledger_file *file, bool drop_old)
{
    struct sync_job *job = mem_alloc(sizeof *job);
    job->file = file;
    job->fd = fcntl(file->fd, F_DUPFD_CLOEXEC, 0);
    job->obsolete_path = drop_old ? str_copy(str_from(file->old_path)) : NULL;
    file->job = job;
    file->unsynced = false;
    uv_queue_work(file->loop, &job->work, run_sync, end_sync);
}

/* A rewrite into a fresh file where it can, or else on the end of the current one. */
static void start_rewrite(struct ledger_file *file)
{
    if (!file->has_old && file->fd >= 0 && rename(file->path, file->old_path) == 0) {
        close(file->fd);
        file->fd = -1;
        file->size = 0;
        file->has_old = true;
    }
    file->rewriting = true;
    if (file->fd < 0)
        open_current(file);
    engine_rewrite(file->engine);
}

/* A counter can take more room on disk than in the table, so that is no measure by itself. */
static bool has_grown(const struct ledger_file *file)
{
    return file->size > MAX(2 * file->whole_size, REWRITE_SIZE_MIN) &&
           file->size > engine_status(file->engine).table.bytes;
}

void ledger_file_turn(struct ledger_file *file, int64_t now_ms)
{
    if (now_ms < file->chores_due_ms || file->job)
        return;
    file->chores_due_ms = now_ms + CHORES_INTERVAL_MS;

    bool idle = !engine_is_rewriting(file->engine);
    bool rewritten = idle && file->rewriting;
    if (rewritten) {
        if (file->failing)
            log_info("%s is being written again", file->path);
        file->rewriting = file->failing = false;
        file->whole_size = file->size;
    } else if (idle && (file->has_old || file->failing || has_grown(file))) {
        start_rewrite(file);
    }
    if (file->fd >= 0 && (file->unsynced || rewritten))
        start_sync(file, rewritten && file->has_old);
}

void ledger_file_close(struct ledger_file *file)
{
    if (file->job)
        file->job->file = NULL;
    if (file->fd >= 0) {
        fdatasync(file->fd);
        close(file->fd);
    }
    buf_free(&file->frame);
    free(file->path);
    free(file->old_path);
}
