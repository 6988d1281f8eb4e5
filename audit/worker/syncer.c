#include "audit/worker/syncer.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#include "audit/journal/segment.h"
#include "base/log.h"
#include "base/mem.h"

#define INTERVAL_NS UINT64_C(500000000)

struct syncer {
    const char *directory;
    uv_thread_t thread;
    uv_mutex_t mutex;
    uv_cond_t stopped;
    bool stopping;

    uint64_t segment_offset; /* of the last segment that was synced */
    uint64_t synced_offset;
    bool failing;
};

/* Syncs the file if it has more than `*size` bytes, and then updates that. */
static bool sync_file(const char *path, uint64_t *size, struct error *error)
{
    struct stat status;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT || error_system(error, "cannot open %s", path);
    bool ok = fstat(fd, &status) == 0 && ((uint64_t)status.st_size <= *size || fsync(fd) == 0);
    if (ok)
        *size = (uint64_t)status.st_size;
    else
        error_system(error, "cannot sync %s", path);
    close(fd);
    return ok;
}

static bool sync_segment(struct syncer *syncer, const struct segment *segment, struct error *error)
{
    uint64_t start = segment->start.offset;
    if (start < syncer->segment_offset)
        return true;
    if (start > syncer->segment_offset) {
        if (!sync_file(syncer->directory, &(uint64_t){0}, error))
            return false;
        syncer->segment_offset = syncer->synced_offset = start;
    }
    char *path = segment_path(syncer->directory, segment);
    uint64_t size = syncer->synced_offset - start;
    bool ok = sync_file(path, &size, error);
    syncer->synced_offset = start + size;
    free(path);
    return ok;
}

static void sync_journal(struct syncer *syncer)
{
    struct segment_list list;
    struct error error;
    if (!segment_list(syncer->directory, &list, &error))
        return; /* the shipper reports it */
    bool ok = true;
    for (size_t i = 0; ok && i < list.count; i++)
        ok = sync_segment(syncer, &list.items[i], &error);
    if (ok && list.has_held) {
        char *path = segment_held_path(syncer->directory, &list.held);
        ok = sync_file(path, &(uint64_t){0}, &error) &&
             sync_file(syncer->directory, &(uint64_t){0}, &error);
        free(path);
    }
    if (!ok && !syncer->failing)
        log_error("audit: %s", error.message);
    syncer->failing = !ok;
    free(list.items);
}

static void run(void *context)
{
    struct syncer *syncer = context;
    for (bool stopping = false; !stopping;) {
        uv_mutex_lock(&syncer->mutex);
        if (!syncer->stopping)
            (void)uv_cond_timedwait(&syncer->stopped, &syncer->mutex, INTERVAL_NS);
        stopping = syncer->stopping;
        uv_mutex_unlock(&syncer->mutex);
        sync_journal(syncer);
    }
}

struct syncer *syncer_start(const char *directory, struct error *error)
{
    struct syncer *syncer = mem_alloc(sizeof *syncer);
    syncer->directory = directory;
    if (uv_mutex_init(&syncer->mutex) || uv_cond_init(&syncer->stopped) ||
        uv_thread_create(&syncer->thread, run, syncer)) {
        error_set(error, "cannot start a thread");
        free(syncer);
        return NULL;
    }
    return syncer;
}

void syncer_stop(struct syncer *syncer)
{
    uv_mutex_lock(&syncer->mutex);
    syncer->stopping = true;
    uv_cond_signal(&syncer->stopped);
    uv_mutex_unlock(&syncer->mutex);
    uv_thread_join(&syncer->thread);
    uv_cond_destroy(&syncer->stopped);
    uv_mutex_destroy(&syncer->mutex);
    free(syncer);
}
