#include "node/parts/supervisor.h"

#include <inttypes.h>
#include <limits.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/units.h"

enum {
    RESTART_MIN_MS = 100, /* doubled each time that a worker dies young */
    RESTART_MAX_MS = 5000,
    YOUNG_MS = 1000,
    LEAVE_MS = (WORKER_STOP_SECONDS + 1) * MS_PER_SECOND,
};

enum phase {
    PHASE_RUNNING,
    PHASE_STOPPING, /* the worker has been told to */
    PHASE_LAST_RUN, /* another makes sure, as the first may have been on its way out already */
    PHASE_LEFT,
};

struct supervisor {
    uv_timer_t timer; /* to restart the worker, or to end its last moments */
    struct worker_options options;
    char program[PATH_MAX];
    uv_process_t *worker; /* NULL while there is none */
    enum phase phase;
    uint64_t started_ms, restart_ms, restarts;
};

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

static void drop_worker(struct supervisor *supervisor)
{
    uv_close((uv_handle_t *)supervisor->worker, free_handle);
    supervisor->worker = NULL;
}

/* Ours, with `setting` in place of Sentinel's variables. It borrows; free() the array alone. */
static char **make_environment(char *setting)
{
    size_t count = 0;
    while (environ[count])
        count++;
    char **variables = mem_alloc((count + 2) * sizeof *variables);
    char **next = variables;
    for (size_t i = 0; i < count; i++)
        if (!str_starts_with(str_from(environ[i]), STR("SENTINEL_")))
            *next++ = environ[i];
    *next = setting;
    return variables;
}

static void on_worker_exit(uv_process_t *worker, int64_t status, int signal_number);

static bool spawn(struct supervisor *supervisor)
{
    const struct worker_options *options = &supervisor->options;
    struct duration_text keep_decisions = units_format_duration(options->retention.decisions_ms);
    struct duration_text keep_counts = units_format_duration(options->retention.counts_ms);
    struct postgres_number parent = postgres_number(getpid());
    /* clang-format off */
    const char *arguments[] = {
        supervisor->program, "worker",
        "--state-dir", options->state_dir,
        "--keep-decisions", keep_decisions.text,
        "--keep-counts", keep_counts.text,
        "--parent", parent.text,
        supervisor->phase == PHASE_LAST_RUN ? "--once" : NULL,
        NULL,
    };
    /* clang-format on */
    struct buf url = {0}; /* not an argument, which every user of the machine could read */
    buf_printf(&url, "SENTINEL_POSTGRES=%s", options->postgres_url);
    uv_stdio_container_t streams[] = {{.flags = UV_IGNORE},
                                      {.flags = UV_IGNORE},
                                      {.flags = UV_INHERIT_FD, .data.fd = STDERR_FILENO}};
    uv_process_options_t process = {
        .exit_cb = on_worker_exit,
        .file = supervisor->program,
        .args = (char **)arguments,
        .env = make_environment(url.data),
        .stdio = streams,
        .stdio_count = COUNT_OF(streams),
    };
    supervisor->worker = mem_alloc(sizeof *supervisor->worker);
    int status = uv_spawn(supervisor->timer.loop, supervisor->worker, &process);
    supervisor->worker->data = supervisor;
    supervisor->started_ms = uv_now(supervisor->timer.loop);
    free(process.env);
    buf_free(&url);
    if (status < 0) {
        log_error("audit: cannot start %s: %s", supervisor->program, uv_strerror(status));
        drop_worker(supervisor);
    }
    return status == 0;
}

static void on_restart_due(uv_timer_t *timer);

static void restart_later(struct supervisor *supervisor)
{
    bool died_young = uv_now(supervisor->timer.loop) - supervisor->started_ms < YOUNG_MS;
    uint64_t delay_ms = died_young ? 2 * supervisor->restart_ms : 0;
    supervisor->restart_ms = MIN(MAX(delay_ms, RESTART_MIN_MS), RESTART_MAX_MS);
    uv_timer_start(&supervisor->timer, on_restart_due, supervisor->restart_ms, 0);
}

static void on_restart_due(uv_timer_t *timer)
{
    struct supervisor *supervisor = CONTAINER_OF(timer, struct supervisor, timer);
    supervisor->restarts++;
    if (!spawn(supervisor))
        restart_later(supervisor);
}

static void start_last_run(struct supervisor *supervisor)
{
    supervisor->phase = PHASE_LAST_RUN;
    if (!spawn(supervisor))
        supervisor->phase = PHASE_LEFT;
}

static void on_worker_exit(uv_process_t *worker, int64_t status, int signal_number)
{
    struct supervisor *supervisor = worker->data;
    drop_worker(supervisor);
    if (supervisor->phase == PHASE_RUNNING) {
        if (signal_number)
            log_warn("audit: the worker was ended by signal %d; restarting it", signal_number);
        else
            log_warn("audit: the worker exited with status %" PRId64 "; restarting it", status);
        restart_later(supervisor);
    } else if (supervisor->phase == PHASE_STOPPING && status == 0) {
        start_last_run(supervisor);
    } else {
        supervisor->phase = PHASE_LEFT;
    }
}

struct supervisor *supervisor_open(uv_loop_t *loop, const struct worker_options *options)
{
    struct supervisor *supervisor = mem_alloc(sizeof *supervisor);
    supervisor->options = *options;
    uv_timer_init(loop, &supervisor->timer);
    (void)uv_exepath(supervisor->program, &(size_t){sizeof supervisor->program});
    if (!spawn(supervisor))
        restart_later(supervisor);
    return supervisor;
}

int supervisor_pid(const struct supervisor *supervisor)
{
    return supervisor->worker ? uv_process_get_pid(supervisor->worker) : 0;
}

uint64_t supervisor_restarts(const struct supervisor *supervisor)
{
    return supervisor->restarts;
}

static void on_overstay(uv_timer_t *timer)
{
    struct supervisor *supervisor = CONTAINER_OF(timer, struct supervisor, timer);
    supervisor->phase = PHASE_LEFT;
    if (supervisor->worker)
        (void)uv_process_kill(supervisor->worker, SIGKILL);
}

void supervisor_leave(struct supervisor *supervisor)
{
    uv_timer_start(&supervisor->timer, on_overstay, LEAVE_MS, 0);
    supervisor->phase = PHASE_STOPPING;
    if (supervisor->worker)
        (void)uv_process_kill(supervisor->worker, SIGTERM);
    else
        start_last_run(supervisor);
}

bool supervisor_has_left(const struct supervisor *supervisor)
{
    return supervisor->phase == PHASE_LEFT;
}

static void free_supervisor(uv_handle_t *timer)
{
    free(CONTAINER_OF(timer, struct supervisor, timer));
}

void supervisor_close(struct supervisor *supervisor)
{
    if (supervisor->worker) {
        (void)uv_process_kill(supervisor->worker, SIGKILL);
        drop_worker(supervisor);
    }
    uv_close((uv_handle_t *)&supervisor->timer, free_supervisor);
}
