#include "audit/worker.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#include "audit/journal/segment.h"
#include "audit/schema.h"
#include "audit/worker/shipper.h"
#include "audit/worker/syncer.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/units.h"

enum {
    POSTGRES_TIMEOUT_MS = 15000,
    NICENESS = 10, /* checks come first; the journal absorbs the delay */
    /* Resting ten times as long as a shipment took makes the next one large, and so cheap. */
    REST_FACTOR = 10,
    REST_MIN_MS = 250,
    REST_MAX_MS = 2000,
    RETRY_MS = 500,
    RETENTION_INTERVAL_MS = 10 * MS_PER_MINUTE,
};

/* For the signal handlers. */
static volatile sig_atomic_t stopping;
static struct postgres *connection;

static void on_stop(int signal_number)
{
    (void)signal_number;
    if (!stopping)
        alarm(WORKER_STOP_SECONDS);
    stopping = true;
}

static void on_alarm(int signal_number)
{
    (void)signal_number;
    postgres_interrupt(connection);
}

static void handle_signals(void (*stop)(int), void (*expire)(int))
{
    struct sigaction action = {.sa_handler = stop, .sa_flags = SA_RESTART};
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
    action.sa_handler = expire;
    sigaction(SIGALRM, &action, NULL);
}

/* A signal cuts it short. */
static void rest(int64_t duration_ms)
{
    if (!stopping)
        (void)poll(NULL, 0, (int)duration_ms);
}

/* Returns when it is next due. */
static int64_t expire_old_records(const struct retention *retention)
{
    bool finished;
    struct error error;
    if (!retention_apply(connection, retention, &finished, &error)) {
        log_warn("audit: old records stay for now: %s", error.message);
        finished = true;
    }
    return finished ? clock_now_ms() + RETENTION_INTERVAL_MS : 0;
}

static bool ship(struct shipper *shipper, const struct worker_options *options, struct error *error)
{
    int64_t retention_due_ms = 0;
    for (bool failing = false;;) {
        /* Only a step that began after the signal can have seen the node's last write. */
        bool last_chance = stopping || options->once;
        int64_t started_ms = clock_now_ms();
        bool caught_up;
        bool ok = shipper_step(shipper, clock_wall_ms(), &caught_up, error);
        int64_t took_ms = clock_now_ms() - started_ms;
        if (last_chance && (caught_up || !ok))
            return ok;

        if (!ok && !failing)
            log_warn("audit: records wait in the journal: %s", error->message);
        else if (ok && failing)
            log_info("audit: shipping again");
        failing = !ok;

        if (failing) {
            rest(RETRY_MS);
        } else if (caught_up) {
            if (started_ms >= retention_due_ms && !stopping)
                retention_due_ms = expire_old_records(&options->retention);
            rest(MIN(MAX(REST_FACTOR * took_ms, REST_MIN_MS), REST_MAX_MS));
        }
    }
}

/* A node that is running holds the lock, and releases its segment itself. */
static bool release_if_abandoned(const char *directory, struct error *error)
{
    int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return true; /* the shipper reports it */
    bool ok = flock(fd, LOCK_EX | LOCK_NB) < 0 || segment_release(directory, error);
    close(fd);
    return ok;
}

bool worker_run(const struct worker_options *options, struct error *error)
{
    connection = postgres_open(
        &(struct postgres_options){options->postgres_url, POSTGRES_TIMEOUT_MS, schema_prepare},
        error);
    if (!connection)
        return false;
    (void)setpriority(PRIO_PROCESS, 0, NICENESS);
    (void)signal(SIGHUP, SIG_IGN); /* a node's signal to reload may reach its whole group */
    handle_signals(on_stop, on_alarm);

    char *directory = file_path(options->state_dir, SEGMENT_DIRECTORY);
    struct shipper *shipper = shipper_new(directory, connection);
    struct syncer *syncer = syncer_start(directory, error);
    bool ok = syncer && (!options->once || release_if_abandoned(directory, error)) &&
              ship(shipper, options, error);

    handle_signals(SIG_IGN, SIG_IGN);
    if (syncer)
        syncer_stop(syncer);
    shipper_free(shipper);
    free(directory);
    postgres_close(connection);
    return ok;
}
