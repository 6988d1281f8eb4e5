#include <assert.h>
#include <stdio.h>

#include "base/mem.h"
#include "store/engine/visit.h"

enum { LEAVE_TIMEOUT_MS = 3000, STALL_US = 3000, GRACE_US = 1000 };

struct moment lane_moment(const struct lane *lane)
{
    int64_t now_us = lane->engine->now_us;
    return (struct moment){now_us / US_PER_MS, (now_us + lane->link.offset_us) / US_PER_MS};
}

struct moment engine_moment(const struct engine *engine, const struct lane *lane)
{
    if (!lane) {
        EACH_LANE (each, engine)
            if (!lane || each->link.offset_us < lane->link.offset_us)
                lane = each;
    }
    return lane ? lane_moment(lane) : (struct moment){engine_now_ms(engine), engine_now_ms(engine)};
}

static void init_lane(struct engine *engine, struct lane *lane)
{
    lane->engine = engine;
    lane->index = (size_t)(lane - engine->lanes);
    (void)snprintf(lane->label, sizeof lane->label,
                   engine->host.lane_count > 1 ? "Redis (keys tagged {%.2s})" : "Redis",
                   script_tags[lane->index]);
    list_init(&lane->waiting);
    list_init(&lane->errands);
    list_init(&lane->deferred[0]);
    list_init(&lane->deferred[1]);
    link_init(lane);
    reconcile_init(&lane->reconciler);
}

struct engine *engine_create(const struct engine_options *options, const struct engine_host *host,
                             int64_t now_us)
{
    assert(host->lane_count <= 1 || host->lane_count == SCRIPT_TAGS);
    struct engine *engine = mem_alloc(sizeof *engine + host->lane_count * sizeof(struct lane));
    engine->options = *options;
    engine->host = *host;
    engine->now_us = now_us;
    engine->mode_since_ms = engine_now_ms(engine);
    engine->rng.state = host->seed;
    engine->expiry_due_us = CLOCK_NEVER;

    /* The version and variant of a UUID. */
    for (size_t i = 0; i < sizeof engine->id_prefix; i++)
        engine->id_prefix[i] = (uint8_t)rng_next(&engine->rng);
    engine->id_prefix[6] = (engine->id_prefix[6] & 0x0f) | 0x40;
    engine->id_prefix[8] = (engine->id_prefix[8] & 0x3f) | 0x80;

    list_init(&engine->spare_checks);
    table_init(&engine->table, options->memory_max, host->secret);
    roster_init(&engine->roster, options, host->lane_count, engine_now_ms(engine));
    command_init(&engine->command, options->cluster);
    pauses_init(&engine->pauses, host->secret);
    visits_init(&engine->visits, host->secret);
    ticket_keys_adopt(&engine->ticket_keys.agreed, host->ticket_key);
    engine->ledger.node_unsaved = true;
    memo_init(&engine->tickets, host->secret);
    memo_init(&engine->answers, host->secret);
    EACH_LANE (lane, engine)
        init_lane(engine, lane);
    return engine;
}

void engine_destroy(struct engine *engine, int64_t now_us)
{
    engine->now_us = MAX(engine->now_us, now_us);
    engine_stop_waiting(engine);
    EACH_LANE (lane, engine)
        link_free(lane);
    visits_free(engine);
    pauses_free(engine);
    assert(!engine->pending_count && !engine->errand_count);
    ledger_close(engine);

    EACH_LANE (lane, engine) {
        errand_free_deferred(lane);
        buf_free(&lane->reconciler.trash);
    }
    batch_free_spares(engine);
    memo_free(&engine->answers);
    memo_free(&engine->tickets);
    buf_free(&engine->ticket_text);
    alarms_free(&engine->alarms);
    command_free(&engine->command);
    roster_free(&engine->roster);
    table_free(&engine->table);
    free(engine);
}

void engine_observe(struct engine *engine, decision_fn *observer, void *context)
{
    engine->observer = observer;
    engine->observer_context = context;
}

void engine_observe_amendments(struct engine *engine, amendment_fn *observer, void *context)
{
    engine->amendment_observer = observer;
    engine->amendment_context = context;
}

void engine_set_ticket_secrets(struct engine *engine, const struct str *secrets, size_t count)
{
    ticket_keys_derive(&engine->ticket_keys.given, secrets, count);
}

void engine_set_clock_step(struct engine *engine, int64_t step_ms)
{
    engine->clock_step_ms = step_ms;
}

struct roster *engine_roster(struct engine *engine)
{
    return &engine->roster;
}

void engine_leave(struct engine *engine, int64_t now_us)
{
    if (!engine->leave_by_us)
        engine->leave_by_us = now_us + (int64_t)LEAVE_TIMEOUT_MS * US_PER_MS;
}

bool engine_has_left(const struct engine *engine)
{
    EACH_LANE (lane, engine)
        if (!lane->sync.signed_off && !lane->link.breaker_open &&
            engine->now_us < engine->leave_by_us)
            return false;
    return engine->leave_by_us != 0;
}

static int64_t age_roster(struct engine *engine)
{
    if (engine_now_ms(engine) >= engine->roster.aged_ms + HEARTBEAT_MS) {
        bool witnessed = !engine->host.lane_count;
        EACH_LANE (lane, engine)
            witnessed |= lane->link.state == LINK_UP;
        struct moment now = engine_moment(engine, NULL);
        roster_tick(&engine->roster, now.node_ms, now.redis_ms, witnessed,
                    engine->closed_lifetime_ms);
    }
    return (engine->roster.aged_ms + HEARTBEAT_MS) * US_PER_MS;
}

static int64_t earlier(int64_t a_us, int64_t b_us)
{
    return MIN(a_us, b_us);
}

static int64_t next_deadline_us(const struct engine *engine)
{
    int64_t due_us = engine->expiry_due_us;
    EACH_LANE (lane, engine)
        due_us = earlier(due_us, link_due_us(lane));
    return due_us;
}

/* A deadline that is long past was missed by this node, which stalled, and Redis's reply may be
 * waiting unread. So the host gets a moment to deliver it, before Redis is blamed. */
static bool is_in_grace(struct engine *engine)
{
    bool awaits_redis = engine->pending_count > 0;
    EACH_LANE (lane, engine)
        awaits_redis |= lane->link.call_count || lane->link.state == LINK_DIALING;
    if (engine->grace_until_us && engine->now_us >= engine->grace_until_us)
        engine->grace_until_us = 0;
    else if (!engine->grace_until_us && awaits_redis &&
             engine->now_us - STALL_US > next_deadline_us(engine))
        engine->grace_until_us = engine->now_us + GRACE_US;
    return engine->grace_until_us != 0;
}

/* Calls run in the order that they are sent, and each may rely on those before it. */
static int64_t send_calls(struct lane *lane)
{
    int64_t due_us = sync_tick(lane);
    due_us = earlier(due_us, reconcile_tick(lane));
    errand_tick(lane);
    return earlier(due_us, batch_tick(lane));
}

int64_t engine_tick(struct engine *engine, int64_t now_us)
{
    engine->now_us = MAX(engine->now_us, now_us);
    bool in_grace = is_in_grace(engine);
    EACH_LANE (lane, engine)
        if (!in_grace)
            link_tick(lane);
    alarms_ring(&engine->alarms, engine, engine->now_us);
    if (!in_grace && engine->now_us >= engine->expiry_due_us) {
        batch_expire(engine);
        EACH_LANE (lane, engine)
            errand_expire(lane);
    }

    int64_t due_us = engine->leave_by_us > now_us ? engine->leave_by_us : CLOCK_NEVER;
    EACH_LANE (lane, engine)
        due_us = earlier(due_us, send_calls(lane));
    due_us = earlier(due_us, pauses_tick(engine));
    due_us = earlier(due_us, age_roster(engine));
    due_us = earlier(due_us, ledger_tick(engine));
    due_us = earlier(due_us, alarms_due_us(&engine->alarms));
    return earlier(due_us, in_grace ? engine->grace_until_us : next_deadline_us(engine));
}

static void add_lane_status(struct engine_status *status, const struct lane *lane)
{
    if (lane->link.breaker_open && status->redis.breaker != BREAKER_OPEN)
        status->redis.breaker = engine_lane_breaker(lane->engine, lane->index);
    status->redis.connected &= lane->link.state == LINK_UP;
    if (lane->sync.evicts)
        status->redis.eviction_policy = lane->sync.eviction_policy;
    status->recovery.restoring |= lane->reconciler.restoring;
    /* A Redis that is away must not keep the node from being ready. */
    status->recovery.starting |= !lane->engine->failures && sync_is_starting(lane);
    status->recovery.holding_closed |= sync_holds_any(lane);
    /* Its peers will look for it in every lane's register. */
    status->recovery.guards &= lane->epoch.id != 0;
}

struct engine_status engine_status(const struct engine *engine)
{
    size_t lanes = engine->host.lane_count;
    struct engine_status status = {
        .mode = !lanes               ? MODE_LOCAL
                : engine->lanes_open ? MODE_FALLBACK
                                     : MODE_SHARED,
        .mode_since_ms = engine->mode_since_ms,
        .cluster = engine->roster.count,
        .waiting = engine->pending_count,
        .held = engine->visits.count,
        .pauses = engine->pauses.by_subject.count,
        .redis.lanes = lanes,
        .redis.connected = lanes > 0,
        .redis.lanes_open = engine->lanes_open,
        .redis.last_error = engine->last_error,
        .redis.eviction_policy = "",
        .redis.clock_offset_ms = lanes ? engine->lanes[0].link.offset_us / US_PER_MS : 0,
        .redis.calls = engine->calls,
        .redis.failures = engine->failures,
        .redis.breaker_trips = engine->breaker_trips,
        .redis.state_losses = engine->state_losses,
        .recovery.owed = engine->table.debtors,
        .recovery.deferred = engine->deferred_count,
        .recovery.guards = lanes && engine->closed_lifetime_ms,
        .table = {engine->table.count, engine->table.bytes, engine->table.bytes_max,
                  engine->table.evictions},
    };
    EACH_LANE (lane, engine)
        add_lane_status(&status, lane);
    return status;
}

const char *engine_mode_name(enum engine_mode mode)
{
    static const char *const names[] = {"shared", "fallback", "local"};
    return names[mode];
}

const char *breaker_state_name(enum breaker_state state)
{
    static const char *const names[] = {"closed", "open", "half_open"};
    return names[state];
}
