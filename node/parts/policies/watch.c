#include "node/parts/policies/watch.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mem.h"
#include "store/envoy/config.h"

enum {
    /* Half of a file is often a valid file, so one that changed must stay the same for this long.
     */
    LOOK_EVERY_MS = 250,
    /* A writer may never close it, and NFS reports a writer where there is none. */
    WRITER_PATIENCE_MS = 30000,
    /* Reading can fail for reasons that pass, such as a lack of descriptors. */
    RETRY_MS = 5000,
};

struct watch {
    uv_timer_t timer;
    watch_fn *loaded;
    void *context;
    bool busy, closing, reload_wanted;

    /* The rest belongs to the worker thread while `busy`. */
    uv_work_t work;
    struct policy_sources sources;
    bool forced;
    uint64_t tried, seen; /* fingerprints */
    int64_t seen_since_ms, retry_at_ms;
    enum { NO_NEWS, LOADED, FAILED } outcome;
    struct policy_file file;
    struct error error;
};

/* False if a file is missing or a visit fails. */
static bool each_file(const struct policy_sources *sources, envoy_file_fn *visit, void *context,
                      struct error *error)
{
    return (!sources->file || visit(context, sources->file, error)) &&
           (!sources->envoy_config ||
            envoy_config_each_file(sources->envoy_config, visit, context, error));
}

static bool add_to_fingerprint(void *context, const char *path, struct error *error)
{
    uint64_t *print = context;
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return error_set(error, "%s is missing, or is not a file", path);
    const uint64_t parts[] = {*print,
                              status.st_dev,
                              status.st_ino,
                              (uint64_t)status.st_size,
                              (uint64_t)status.st_ctim.tv_sec,
                              (uint64_t)status.st_ctim.tv_nsec};
    *print = hash_stable((struct str){(const char *)parts, sizeof parts});
    return true;
}

/* Changes whenever the contents do. 0, with the error, while a file is missing. */
static uint64_t take_fingerprint(const struct policy_sources *sources, struct error *error)
{
    uint64_t print = 0;
    return each_file(sources, add_to_fingerprint, &print, error) ? print : 0;
}

/* Catches a generator that pauses in the middle: Linux refuses a read lease on a file that is open
 * for writing. It tells only the file's owner, and root. */
static bool has_no_writer(void *context, const char *path, struct error *error)
{
    (void)context;
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return true;
    /* Should a writer arrive while we hold the lease, the default signal would kill us. */
    bool found =
        fcntl(fd, F_SETSIG, SIGURG) == 0 && fcntl(fd, F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
    close(fd);
    return !found || error_set(error, "%s is being written", path);
}

static bool is_due(struct watch *watch, uint64_t print, int64_t now_ms)
{
    if (print != watch->seen) {
        watch->seen = print;
        watch->seen_since_ms = now_ms;
    }
    int64_t rested_ms = now_ms - watch->seen_since_ms;
    bool is_news = print != watch->tried || now_ms >= watch->retry_at_ms;
    return (watch->forced || (is_news && rested_ms >= LOOK_EVERY_MS / 2)) &&
           (!print || rested_ms >= WRITER_PATIENCE_MS ||
            each_file(&watch->sources, has_no_writer, NULL, &watch->error));
}

static void look(uv_work_t *work)
{
    struct watch *watch = CONTAINER_OF(work, struct watch, work);
    uint64_t print = take_fingerprint(&watch->sources, &watch->error);
    watch->outcome = NO_NEWS;
    if (!is_due(watch, print, clock_now_ms()))
        return;

    bool loaded = print && policy_file_load(&watch->file, &watch->sources, &watch->error);
    if (print != take_fingerprint(&watch->sources, &(struct error){0})) {
        policy_file_free(&watch->file);
        return;
    }
    if (loaded)
        watch->outcome = LOADED;
    else if (watch->forced || print != watch->tried)
        watch->outcome = FAILED;
    watch->tried = print;
    watch->forced = false;
    watch->retry_at_ms = loaded ? CLOCK_NEVER : clock_now_ms() + RETRY_MS;
}

static void deliver(struct watch *watch)
{
    watch->loaded(watch->context, watch->outcome == LOADED ? &watch->file : NULL, &watch->error);
    watch->file = (struct policy_file){0};
}

static void free_watch(uv_handle_t *timer)
{
    struct watch *watch = CONTAINER_OF(timer, struct watch, timer);
    policy_file_free(&watch->file);
    free(watch);
}

static void start_look(uv_timer_t *timer);

static void finish_look(uv_work_t *work, int status)
{
    (void)status;
    struct watch *watch = CONTAINER_OF(work, struct watch, work);
    watch->busy = false;
    if (watch->closing) {
        uv_close((uv_handle_t *)&watch->timer, free_watch);
        return;
    }
    uv_timer_start(&watch->timer, start_look, watch->reload_wanted ? 0 : LOOK_EVERY_MS, 0);
    if (watch->outcome != NO_NEWS)
        deliver(watch);
}

static void start_look(uv_timer_t *timer)
{
    struct watch *watch = CONTAINER_OF(timer, struct watch, timer);
    watch->busy = true;
    watch->forced |= watch->reload_wanted;
    watch->reload_wanted = false;
    uv_queue_work(timer->loop, &watch->work, look, finish_look);
}

struct watch *watch_open(uv_loop_t *loop, const struct policy_sources *sources, watch_fn *loaded,
                         void *context, struct error *error)
{
    uint64_t before = take_fingerprint(sources, error);
    struct policy_file file;
    if (!policy_file_load(&file, sources, error))
        return NULL;
    struct watch *watch = mem_alloc(sizeof *watch);
    *watch = (struct watch){
        .loaded = loaded,
        .context = context,
        .sources = *sources,
        .tried = before,
        .retry_at_ms = CLOCK_NEVER,
        .outcome = LOADED,
        .file = file,
    };
    uv_timer_init(loop, &watch->timer);
    uv_timer_start(&watch->timer, start_look, LOOK_EVERY_MS, 0);
    deliver(watch);
    return watch;
}

void watch_reload(struct watch *watch)
{
    watch->reload_wanted = true;
    if (!watch->busy)
        uv_timer_start(&watch->timer, start_look, 0, 0);
}

void watch_close(struct watch *watch)
{
    watch->closing = true;
    if (!watch->busy)
        uv_close((uv_handle_t *)&watch->timer, free_watch);
}
