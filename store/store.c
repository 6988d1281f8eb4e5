#include "store/store.h"

#include <sodium.h>

#include "base/clock.h"
#include "base/mem.h"
#include "store/ledger_file.h"

struct store {
    struct engine *engine;
    struct redis *redis; /* NULL if there is none */
    bool has_ledger;
    struct ledger_file ledger;
    uv_timer_t alarm;
    int64_t alarm_us; /* when it rings */
    uv_idle_t awake;
};

static void hook_connect(void *context, size_t lane)
{
    redis_connect(((struct store *)context)->redis, lane);
}

static void hook_send(void *context, size_t lane, const struct script_call *call)
{
    redis_send(((struct store *)context)->redis, lane, call);
}

static void hook_disconnect(void *context, size_t lane)
{
    redis_disconnect(((struct store *)context)->redis, lane);
}

static void hook_save(void *context, struct str page)
{
    ledger_file_append(&((struct store *)context)->ledger, page);
}

static void on_idle(uv_idle_t *idle)
{
    (void)idle;
}

/* Timers run before the poll, and the turn must come after it, having read what Redis has sent. So
 * the alarm does no work: it only keeps the poll from sleeping. */
static void on_alarm(uv_timer_t *alarm)
{
    struct store *store = CONTAINER_OF(alarm, struct store, alarm);
    store->alarm_us = CLOCK_NEVER;
    uv_idle_start(&store->awake, on_idle);
}

static void set_alarm(struct store *store, int64_t due_us, int64_t now_us)
{
    if (due_us >= store->alarm_us)
        return;
    store->alarm_us = due_us;
    uv_timer_start(&store->alarm, on_alarm, (uint64_t)(MAX(due_us - now_us, 0) + 999) / 1000, 0);
}

static bool open_redis(struct store *store, uv_loop_t *loop, const struct store_options *options,
                       struct engine_host *host, struct error *error)
{
    store->redis = redis_open(loop, &options->redis, options->engine.cluster, error);
    if (!store->redis)
        return false;
    host->lane_count = redis_lane_count(store->redis);
    host->connect = hook_connect;
    host->send = hook_send;
    host->disconnect = hook_disconnect;
    return true;
}

struct store *store_open(uv_loop_t *loop, const struct store_options *options, struct error *error)
{
    struct store *store = mem_alloc(sizeof *store);
    uv_timer_init(loop, &store->alarm);
    uv_idle_init(loop, &store->awake);
    store->alarm_us = CLOCK_NEVER;

    struct engine_host host = {.context = store, .save = options->state_dir ? hook_save : NULL};
    randombytes_buf(&host.seed, sizeof host.seed);
    randombytes_buf(&host.secret, sizeof host.secret);
    randombytes_buf(host.ticket_key, sizeof host.ticket_key);
    bool ok = !options->redis.url || open_redis(store, loop, options, &host, error);
    if (ok) {
        store->engine = engine_create(&options->engine, &host, clock_now_us());
        if (store->redis)
            redis_set_engine(store->redis, store->engine);
        store->has_ledger = options->state_dir;
        ok = !store->has_ledger ||
             ledger_file_open(&store->ledger, loop, store->engine, options->state_dir, error);
    }
    if (!ok) {
        store_close(store);
        return NULL;
    }
    set_alarm(store, 0, 0);
    return store;
}

struct engine *store_engine(struct store *store)
{
    return store->engine;
}

const struct redis *store_redis(const struct store *store)
{
    return store->redis;
}

void store_turn(struct store *store)
{
    int64_t now_us = clock_now_us();
    uv_idle_stop(&store->awake);
    engine_set_clock_step(store->engine, clock_step_ms());
    if (store->has_ledger)
        ledger_file_turn(&store->ledger, now_us / 1000);
    int64_t due_us = engine_tick(store->engine, now_us);
    if (store->redis) {
        while (redis_advance(store->redis))
            due_us = engine_tick(store->engine, now_us);
        redis_flush(store->redis);
    }
    set_alarm(store, due_us, now_us);
}

const char *store_ledger_error(const struct store *store)
{
    return store->ledger.failing ? store->ledger.error.message : NULL;
}

void store_leave(struct store *store)
{
    engine_leave(store->engine, clock_now_us());
    set_alarm(store, 0, 0);
}

bool store_has_left(const struct store *store)
{
    return engine_has_left(store->engine);
}

static void on_awake_closed(uv_handle_t *awake)
{
    free(CONTAINER_OF(awake, struct store, awake));
}

static void on_alarm_closed(uv_handle_t *alarm)
{
    uv_close((uv_handle_t *)&CONTAINER_OF(alarm, struct store, alarm)->awake, on_awake_closed);
}

void store_close(struct store *store)
{
    if (store->engine)
        engine_destroy(store->engine, clock_now_us());
    if (store->has_ledger)
        ledger_file_close(&store->ledger);
    if (store->redis)
        redis_close(store->redis);
    uv_close((uv_handle_t *)&store->alarm, on_alarm_closed);
}
