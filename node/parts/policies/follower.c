#include "node/parts/policies/follower.h"

#include "base/log.h"
#include "base/mem.h"
#include "base/postgres_pool.h"
#include "store/policy/tables.h"

enum {
    POLL_MS = 20,
    CONFIRMING_POLL_MS = 2, /* while a write waits */
    RETRY_MS = 250,
    REPORT_EVERY_MS = 1000,
    LEAVE_MS = 500,
    TIMEOUT_MS = 5000,
};

/* One visit to PostgreSQL. It belongs to the pool's thread while the follower is busy. */
struct round {
    struct postgres_job job;
    bool signs_off, reports, drops_silent, lists_nodes;
    struct tables_position position;
    struct entries entries;
    json_t *nodes;
};

struct follower {
    struct follower_options options;
    struct postgres_pool *pool;
    uv_timer_t poll, expiry;
    size_t open_timers;
    struct round round;
    uint64_t rounds; /* started */
    bool busy, closing;

    struct tables_position position; /* applied */
    int64_t refused_version;
    uint64_t report_at_ms;
    uint64_t drop_silent_at_ms; /* 0 while PostgreSQL is away */
    uint64_t leave_by_ms;       /* 0 until it leaves */
    bool has_left;
    bool failing;
    struct error error;

    struct list confirmations; /* oldest first */
};

static uint64_t now_ms(const struct follower *follower)
{
    return uv_now(follower->poll.loop);
}

static void add_unreported(json_t *names, const json_t *reports, struct engine *engine)
{
    bool redis_is_up = engine_status(engine).mode == MODE_SHARED;
    struct roster_entry peer;
    for (size_t cursor = 0; roster_next(engine_roster(engine), &cursor, &peer);)
        if ((peer.live || (peer.registered && redis_is_up)) && !json_object_get(reports, peer.name))
            json_array_append_new(names, json_string(peer.name));
}

json_t *follower_alone(struct engine *engine, const char *node)
{
    json_t *unconfirmed = json_array();
    add_unreported(unconfirmed, NULL, engine);
    return json_pack("{s[s]so}", "applied", node, "unconfirmed", unconfirmed);
}

static json_t *tally(const struct follower *follower, const struct confirmation *confirmation)
{
    int64_t version = confirmation->version;
    json_t *reports = json_copy(confirmation->reports);
    json_object_set_new(reports, follower->options.node,
                        json_pack("[II]", (json_int_t)follower->position.version,
                                  (json_int_t)follower->refused_version));
    json_t *applied = json_array();
    json_t *unconfirmed = json_array();
    const char *name;
    json_t *report;
    json_object_foreach (reports, name, report) {
        bool applies = json_integer_value(json_array_get(report, 0)) >= version &&
                       json_integer_value(json_array_get(report, 1)) < version;
        json_array_append_new(applies ? applied : unconfirmed, json_string(name));
    }
    add_unreported(unconfirmed, reports, follower->options.engine);
    json_decref(reports);
    return json_pack("{soso}", "applied", applied, "unconfirmed", unconfirmed);
}

static void on_expiry(uv_timer_t *expiry);

/* Ends the waits that are over. `reports` is what the latest round found, or NULL. They count for a
 * write only if that round began after it. */
static void settle(struct follower *follower, json_t *reports)
{
    uint64_t next_ms = UINT64_MAX;
    LIST_EACH (link, &follower->confirmations) {
        struct confirmation *confirmation = CONTAINER_OF(link, struct confirmation, link);
        bool is_fresh = reports && follower->rounds > confirmation->after_round;
        if (is_fresh) {
            json_decref(confirmation->reports);
            confirmation->reports = json_incref(reports);
        }
        json_t *nodes = tally(follower, confirmation);
        bool complete = is_fresh && json_array_size(json_object_get(nodes, "unconfirmed")) == 0;
        if (complete || follower->closing || now_ms(follower) >= confirmation->deadline_ms) {
            list_remove(link);
            json_decref(confirmation->reports);
            confirmation->done(confirmation, nodes);
        } else {
            json_decref(nodes);
            next_ms = MIN(next_ms, confirmation->deadline_ms);
        }
    }
    if (next_ms != UINT64_MAX)
        uv_timer_start(&follower->expiry, on_expiry, next_ms - now_ms(follower), 0);
}

static void on_expiry(uv_timer_t *expiry)
{
    settle(CONTAINER_OF(expiry, struct follower, expiry), NULL);
}

/* A node reports before it reads. So a write either finds it in the table and waits for it, or is
 * committed in time for that read. */
static bool run_round(struct postgres_job *job, struct postgres *postgres, struct error *error)
{
    struct round *round = CONTAINER_OF(job, struct round, job);
    const struct follower *follower = CONTAINER_OF(round, struct follower, round);
    const char *node = follower->options.node;
    if (round->signs_off)
        return tables_sign_off(postgres, node, error);
    if (round->reports &&
        !tables_report(postgres, node, &round->position, follower->refused_version, error))
        return false;
    if (round->drops_silent && !tables_drop_silent(postgres, error))
        return false;
    if (round->lists_nodes && !(round->nodes = tables_nodes(postgres, error)))
        return false;
    return tables_read(postgres, node, &round->position, &round->entries, error);
}

static void note_health(struct follower *follower, const struct error *error)
{
    if (error && !follower->failing)
        log_warn("cannot read policies, so the last good ones stay: %s", error->message);
    else if (!error && follower->failing)
        log_info("reading policies from PostgreSQL again");
    follower->failing = error != NULL;
    if (error) {
        follower->error = *error;
        follower->report_at_ms = 0;
        follower->drop_silent_at_ms = 0;
    } else if (!follower->drop_silent_at_ms) {
        follower->drop_silent_at_ms = now_ms(follower) + TABLES_SILENCE_MS;
    }
}

static void absorb(struct follower *follower, struct round *round)
{
    if (strcmp(round->position.stamp, follower->position.stamp) != 0) {
        follower->position = round->position;
        follower->report_at_ms = 0;
        if (round->entries.whole)
            follower->refused_version = -1;
        if (!follower->options.apply(follower->options.context, round->position.version,
                                     &round->entries))
            follower->refused_version = round->position.version;
    }
    if (round->nodes)
        settle(follower, round->nodes);
}

static void start_round(uv_timer_t *poll);

static void schedule(struct follower *follower)
{
    uint64_t wait_ms = POLL_MS;
    if (follower->failing && !follower->leave_by_ms)
        wait_ms = RETRY_MS;
    else if (!follower->report_at_ms || follower->leave_by_ms)
        wait_ms = 0;
    else if (!list_is_empty(&follower->confirmations))
        wait_ms = CONFIRMING_POLL_MS;
    if (!follower->busy && !follower->has_left && !follower->closing)
        uv_timer_start(&follower->poll, start_round, wait_ms, 0);
}

static void finish_round(struct postgres_job *job, const struct error *error)
{
    struct round *round = CONTAINER_OF(job, struct round, job);
    struct follower *follower = CONTAINER_OF(round, struct follower, round);
    if (round->signs_off) {
        follower->has_left = true;
    } else if (!follower->closing) {
        note_health(follower, error);
        if (!error)
            absorb(follower, round);
    }
    entries_free(&round->entries);
    json_decref(round->nodes);
    follower->busy = false;
    schedule(follower);
}

static void start_round(uv_timer_t *poll)
{
    struct follower *follower = CONTAINER_OF(poll, struct follower, poll);
    uint64_t now = now_ms(follower);
    struct round *round = &follower->round;
    *round = (struct round){
        .job = {.run = run_round, .done = finish_round},
        .signs_off = follower->leave_by_ms != 0,
        .reports = now >= follower->report_at_ms,
        .drops_silent = follower->drop_silent_at_ms && now >= follower->drop_silent_at_ms,
        .lists_nodes = !list_is_empty(&follower->confirmations),
        .position = follower->position,
    };
    if (round->reports)
        follower->report_at_ms = now + REPORT_EVERY_MS;
    if (round->drops_silent)
        follower->drop_silent_at_ms = now + REPORT_EVERY_MS;
    follower->busy = true;
    follower->rounds++;
    struct error error;
    if (!postgres_pool_submit(follower->pool, &round->job, &error))
        abort(); /* it is open, and this is its only job */
}

struct follower *follower_open(uv_loop_t *loop, const struct follower_options *options,
                               struct error *error)
{
    struct postgres_options connection = {options->url, TIMEOUT_MS, tables_migrate};
    struct postgres_pool *pool = postgres_pool_open(loop, &connection, 1, error);
    if (!pool)
        return NULL;
    struct follower *follower = mem_alloc(sizeof *follower);
    follower->options = *options;
    follower->pool = pool;
    follower->refused_version = -1;
    list_init(&follower->confirmations);
    uv_timer_init(loop, &follower->poll);
    uv_timer_init(loop, &follower->expiry);
    follower->poll.data = follower->expiry.data = follower;
    follower->open_timers = 2;
    schedule(follower);
    return follower;
}

void follower_confirm(struct follower *follower, struct confirmation *confirmation)
{
    confirmation->after_round = follower->rounds;
    confirmation->deadline_ms = now_ms(follower) + FOLLOWER_CONFIRM_MS;
    list_push(&follower->confirmations, &confirmation->link);
    settle(follower, NULL);
    schedule(follower);
}

void follower_leave(struct follower *follower)
{
    follower->leave_by_ms = now_ms(follower) + LEAVE_MS;
    follower->has_left = follower->failing;
    if (!uv_is_active((uv_handle_t *)&follower->expiry))
        uv_timer_start(&follower->expiry, on_expiry, LEAVE_MS, 0); /* only to wake the loop */
    schedule(follower);
}

bool follower_has_left(const struct follower *follower)
{
    return follower->has_left || now_ms(follower) >= follower->leave_by_ms;
}

const char *follower_error(const struct follower *follower)
{
    return follower->failing ? follower->error.message : NULL;
}

static void on_timer_closed(uv_handle_t *timer)
{
    struct follower *follower = timer->data;
    if (--follower->open_timers == 0)
        free(follower);
}

void follower_close(struct follower *follower)
{
    follower->closing = true;
    postgres_pool_close(follower->pool);
    settle(follower, NULL);
    uv_close((uv_handle_t *)&follower->poll, on_timer_closed);
    uv_close((uv_handle_t *)&follower->expiry, on_timer_closed);
}
