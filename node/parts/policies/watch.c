#include "node/parts/policies/watch.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "store/envoy/config.h"

enum {
    /* Half of a file is often a valid file, so it must stay the same between two looks. */
    LOOK_EVERY_MS = 250,
    /* A writer may never close it, and NFS reports a writer where there is none. */
    WRITER_PATIENCE_MS = 30000,
    /* Loading can fail for reasons that pass, such as a lack of descriptors. */
    RETRY_MS = 5000,
};

/* The policy file, or Envoy's files. Texts are as fileset_read() gives them. */
struct watched {
    struct fileset files;
    json_t *good;  /* the texts in force */
    json_t *draft; /* those read since, if they are not in force */
    bool failing;  /* what is on disk cannot be read or is refused, and `error` says why */
    struct error error;

    bool forced;
    uint64_t tried, seen; /* fingerprints */
    int64_t seen_since_ms, retry_at_ms;
};

struct watch {
    uv_timer_t timer;
    watch_fn *loaded;
    void *context;
    bool busy, closing, reload_wanted;
    bool is_reload; /* the present look was asked for, so even an old fault is logged */
    char *fault;

    /* The rest belongs to the worker thread while `busy`. */
    uv_work_t work;
    struct watched own, envoy;
    bool has_redis;
    struct policy_file file; /* has `clients` if there is one to deliver */
};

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
static uint64_t take_fingerprint(const struct fileset *files, struct error *error)
{
    uint64_t print = 0;
    return fileset_each(files, add_to_fingerprint, &print, error) ? print : 0;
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

static bool is_due(struct watched *watched, uint64_t print, int64_t now_ms)
{
    if (print != watched->seen) {
        watched->seen = print;
        watched->seen_since_ms = now_ms;
    }
    int64_t rested_ms = now_ms - watched->seen_since_ms;
    bool is_news = print != watched->tried || (watched->failing && now_ms >= watched->retry_at_ms);
    return (watched->forced || (is_news && rested_ms >= LOOK_EVERY_MS / 2)) &&
           (!print || rested_ms >= WRITER_PATIENCE_MS ||
            fileset_each(&watched->files, has_no_writer, NULL, &(struct error){0}));
}

/* Reads the files if they are due. True if that gave a new draft. */
static bool refresh(struct watched *watched)
{
    struct error error = {0};
    uint64_t print = take_fingerprint(&watched->files, &error);
    if (!watched->files.path || !is_due(watched, print, clock_now_ms()))
        return false;
    json_t *texts = print ? fileset_read(&watched->files, &error) : NULL;
    if (print != take_fingerprint(&watched->files, &(struct error){0})) {
        json_decref(texts);
        return false;
    }
    json_decref(watched->draft);
    watched->draft = texts;
    watched->failing = true; /* until the draft is accepted */
    watched->error = error;
    watched->forced = false;
    watched->tried = print;
    watched->retry_at_ms = clock_now_ms() + RETRY_MS;
    return texts != NULL;
}

static void accept_draft(struct watched *watched)
{
    json_decref(watched->good);
    watched->good = watched->draft;
    watched->draft = NULL;
    watched->failing = false;
}

/* Puts in force the drafts that are asked for, beside the good texts of the other. */
static bool try_drafts(struct watch *watch, bool own, bool envoy, struct error *error)
{
    /* While Envoy's files are stuck, settings may be for a domain that is only in the new ones. */
    const char *folder = envoy || !watch->envoy.failing ? watch->envoy.files.path : NULL;
    if (!policy_file_assemble(&watch->file, own ? watch->own.draft : watch->own.good,
                              envoy ? watch->envoy.draft : watch->envoy.good, watch->has_redis,
                              error) ||
        (folder && !envoy_config_check_settings(&watch->file, folder, error))) {
        policy_file_free(&watch->file);
        return false;
    }
    if (own)
        accept_draft(&watch->own);
    if (envoy)
        accept_draft(&watch->envoy);
    return true;
}

/* Two drafts may need each other, as when a domain is renamed. Failing that, one may do alone. */
static void look(uv_work_t *work)
{
    struct watch *watch = CONTAINER_OF(work, struct watch, work);
    struct watched *own = &watch->own;
    struct watched *envoy = &watch->envoy;
    bool has_news = refresh(own);
    has_news |= refresh(envoy);
    if (!has_news || (own->draft && envoy->draft && try_drafts(watch, true, true, &own->error)))
        return;
    /* Envoy's goes first. If it passes, the pair has already failed for the policy file's sake. */
    if (!(envoy->draft && try_drafts(watch, false, true, &envoy->error)) && own->draft)
        try_drafts(watch, true, false, &own->error);
}

static void note_fault(struct watch *watch)
{
    struct buf fault = {0};
    if (watch->own.failing)
        buf_printf(&fault, "%s", watch->own.error.message);
    if (watch->envoy.failing)
        buf_printf(&fault, "%s%s", fault.len ? "; " : "", watch->envoy.error.message);
    if (fault.len && (watch->is_reload || !watch->fault || strcmp(fault.data, watch->fault) != 0))
        log_error("keeping the last good policies: %s", fault.data);
    free(watch->fault);
    watch->fault = fault.data;
}

static void deliver(struct watch *watch)
{
    if (watch->file.clients)
        watch->loaded(watch->context, &watch->file);
    watch->file = (struct policy_file){0};
}

static void free_watch(uv_handle_t *timer)
{
    struct watch *watch = CONTAINER_OF(timer, struct watch, timer);
    json_t *texts[] = {watch->own.good, watch->own.draft, watch->envoy.good, watch->envoy.draft};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        json_decref(texts[i]);
    policy_file_free(&watch->file);
    free(watch->fault);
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
    note_fault(watch);
    deliver(watch);
}

static void start_look(uv_timer_t *timer)
{
    struct watch *watch = CONTAINER_OF(timer, struct watch, timer);
    watch->busy = true;
    watch->is_reload = watch->reload_wanted;
    watch->own.forced |= watch->is_reload;
    watch->envoy.forced |= watch->is_reload;
    watch->reload_wanted = false;
    uv_queue_work(timer->loop, &watch->work, look, finish_look);
}

static bool read_first(struct watched *watched, struct error *error)
{
    watched->tried = take_fingerprint(&watched->files, &(struct error){0});
    watched->draft = fileset_read(&watched->files, error);
    return watched->draft != NULL;
}

struct watch *watch_open(uv_loop_t *loop, const struct policy_sources *sources, watch_fn *loaded,
                         void *context, struct error *error)
{
    struct watch *watch = mem_alloc(sizeof *watch);
    *watch = (struct watch){
        .loaded = loaded,
        .context = context,
        .own.files = {.path = sources->file},
        .envoy.files = {.path = sources->envoy_config, .may_be_folder = true},
        .has_redis = sources->has_redis,
    };
    uv_timer_init(loop, &watch->timer);
    if (!read_first(&watch->own, error) || !read_first(&watch->envoy, error) ||
        !try_drafts(watch, true, true, error)) {
        watch_close(watch);
        return NULL;
    }
    uv_timer_start(&watch->timer, start_look, LOOK_EVERY_MS, 0);
    deliver(watch);
    return watch;
}

const char *watch_fault(const struct watch *watch)
{
    return watch->fault;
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
