/* A lane's connection to Redis, the calls in flight on it, and the circuit breaker.
 *
 * Any failure ends the connection, so a late reply can never be taken for another call's. The next
 * attempt follows at once, until three in a row have failed. Then the breaker opens: checks stop
 * waiting, and an attempt begins every PROBE_INTERVAL_MS. */
#include <assert.h>
#include <stdio.h>

#include "base/log.h"
#include "base/mem.h"
#include "store/engine/state.h"

enum { FAILURES_TO_OPEN = 3 };

#define PROBE_INTERVAL_US ((int64_t)PROBE_INTERVAL_MS * US_PER_MS)

void link_init(struct lane *lane)
{
    for (size_t i = 0; i < CALLS_MAX; i++) {
        list_init(&lane->link.calls[i].checks);
        list_init(&lane->link.calls[i].errands);
    }
}

bool link_has_room(const struct lane *lane, size_t count)
{
    const struct link *link = &lane->link;
    return link->state == LINK_UP && !link->resume_us && link->call_count + count < CALLS_MAX;
}

struct call *link_next_call(struct lane *lane)
{
    struct link *link = &lane->link;
    assert(link->call_count < CALLS_MAX);
    return link_call(link, link->call_count);
}

void link_send(struct lane *lane, enum script_operation operation, int64_t deadline_us)
{
    struct engine *engine = lane->engine;
    struct link *link = &lane->link;
    struct call *call = link_next_call(lane);
    call->operation = operation;
    call->sent_us = engine->now_us;
    link->call_count++;
    link->in_flight[operation]++;
    engine->calls++;

    int64_t deadline_ms = (deadline_us + link->offset_us) / US_PER_MS;
    struct script_call sent =
        command_finish(&engine->command, operation, deadline_ms, lane->epoch.id);
    engine->host.send(engine->host.context, lane->index, &sent);
}

static void retire_oldest(struct link *link)
{
    struct call *call = &link->calls[link->oldest_call];
    assert(list_is_empty(&call->checks) && list_is_empty(&call->errands));
    call->tallies.count = call->trash.len = 0;
    link->in_flight[call->operation]--;
    link->oldest_call = (link->oldest_call + 1) % CALLS_MAX;
    link->call_count--;
}

static void abandon_oldest(struct lane *lane, bool may_have_run)
{
    struct call *call = &lane->link.calls[lane->link.oldest_call];
    if (call->operation == SCRIPT_CHECK)
        batch_abandon(lane, call, may_have_run);
    else if (call->operation == SCRIPT_RECONCILE)
        reconcile_abandon(lane, call, may_have_run);
    else if (call->operation == SCRIPT_ERRANDS)
        errand_abandon(lane, call, may_have_run);
    else
        lane->sync.due_us = lane->sync.read_due_us = 0;
    retire_oldest(&lane->link);
}

static void hang_up(struct lane *lane)
{
    if (lane->link.state != LINK_DOWN)
        lane->engine->host.disconnect(lane->engine->host.context, lane->index);
    lane->link.state = LINK_DOWN;
    lane->link.resume_us = 0;
    while (lane->link.call_count)
        abandon_oldest(lane, true);
}

static void set_breaker(struct lane *lane, bool open)
{
    struct engine *engine = lane->engine;
    lane->link.breaker_open = open;
    lane->link.failures_in_a_row = 0;
    engine->lanes_open = open ? engine->lanes_open + 1 : engine->lanes_open - 1;
    if (engine->lanes_open == open)
        engine->mode_since_ms = engine_now_ms(engine);
    if (open) {
        batch_give_up(lane);
        errand_give_up(lane);
    }
}

void link_free(struct lane *lane)
{
    hang_up(lane);
    set_breaker(lane, true);
    for (size_t i = 0; i < CALLS_MAX; i++) {
        free(lane->link.calls[i].tallies.items);
        buf_free(&lane->link.calls[i].trash);
    }
}

static struct lane *enter(struct engine *engine, size_t lane_index, int64_t now_us)
{
    assert(lane_index < engine->host.lane_count);
    engine->now_us = MAX(engine->now_us, now_us);
    return &engine->lanes[lane_index];
}

void engine_failed(struct engine *engine, size_t lane_index, const char *why, int64_t now_us)
{
    struct lane *lane = enter(engine, lane_index, now_us);
    struct link *link = &lane->link;
    uint64_t why_hash = hash_stable(str_from(why));
    (void)snprintf(engine->last_error, sizeof engine->last_error, "%s", why);
    engine->failures++;
    hang_up(lane);
    lane->sync.returning = true;

    if (link->breaker_open) {
        if (why_hash != link->why_hash)
            log_warn("%s is still unavailable: %s", lane->label, engine->last_error);
    } else if (++link->failures_in_a_row == FAILURES_TO_OPEN) {
        log_warn("%s is unavailable, so the breaker is open and the mode is fallback: %s",
                 lane->label, engine->last_error);
        engine->breaker_trips++;
        roster_lose_redis(&engine->roster, lane_index);
        set_breaker(lane, true);
    }
    link->why_hash = why_hash;
    link->due_us = link->breaker_open ? link->dialed_us + PROBE_INTERVAL_US : engine->now_us;
}

void engine_connected(struct engine *engine, size_t lane_index, int64_t now_us)
{
    struct link *link = &enter(engine, lane_index, now_us)->link;
    assert(link->state == LINK_DIALING);
    link->state = LINK_GREETING;
    link->trip_us = CLOCK_NEVER;
}

void engine_skipped(struct engine *engine, size_t lane_index, int64_t resume_us)
{
    struct lane *lane = enter(engine, lane_index, 0);
    assert(lane->link.call_count);
    abandon_oldest(lane, false);
    lane->link.resume_us = MAX(lane->link.resume_us, MAX(resume_us, 1));
}

void engine_moved(struct engine *engine, size_t lane_index, int64_t resume_us)
{
    engine_skipped(engine, lane_index, resume_us);
    engine->lanes[lane_index].link.state = LINK_GREETING;
    engine->lanes[lane_index].sync.returning = true;
}

enum breaker_state engine_lane_breaker(const struct engine *engine, size_t lane_index)
{
    const struct link *link = &engine->lanes[lane_index].link;
    if (!link->breaker_open)
        return BREAKER_CLOSED;
    return link->state == LINK_DOWN ? BREAKER_OPEN : BREAKER_HALF_OPEN;
}

/* Redis read its clock between the sending and now, which bounds the offset on both sides. The
 * highest lower bound is the best estimate, until drift or a step puts it out of bounds. */
static void learn_offset(struct link *link, int64_t redis_us, int64_t sent_us, int64_t now_us)
{
    int64_t low_us = redis_us - now_us;
    if (link->offset_us < low_us || link->offset_us > redis_us - sent_us)
        link->offset_us = low_us;
}

static bool apply(struct lane *lane, struct call *call, struct outcome *outcome)
{
    struct link *link = &lane->link;
    bool sound = call->operation == SCRIPT_CHECK       ? batch_apply(lane, call, outcome)
                 : call->operation == SCRIPT_RECONCILE ? reconcile_apply(lane, call, outcome)
                 : call->operation == SCRIPT_ERRANDS   ? errand_apply(lane, call, outcome)
                                                       : sync_apply(lane, outcome);
    if (!sound)
        return false;

    if (link->state == LINK_UP) {
        /* A greeting does not count: a Redis that greets and then fails must trip the breaker. */
        link->failures_in_a_row = 0;
    } else if (call->operation == SCRIPT_SYNC) {
        link->state = LINK_UP;
        if (link->breaker_open) {
            log_info("%s is back, so the breaker is closed and the mode is shared", lane->label);
            set_breaker(lane, false);
        }
    }
    retire_oldest(link);
    return true;
}

void engine_replied(struct engine *engine, size_t lane_index, struct script_reply reply,
                    int64_t now_us)
{
    struct lane *lane = enter(engine, lane_index, now_us);
    struct link *link = &lane->link;
    struct call *call = &link->calls[link->oldest_call];

    struct outcome outcome = {.heading = {reply.count ? reply.items[0] : STR(""), false}};
    uint64_t status = bytes_read(&outcome.heading, 1);
    uint64_t redis_us = bytes_read(&outcome.heading, 8);
    bool sound = link->call_count && !outcome.heading.failed && status <= SCRIPT_STALE &&
                 redis_us < (uint64_t)1 << 53;
    if (sound) {
        learn_offset(link, (int64_t)redis_us, call->sent_us, engine->now_us);
        link->trip_us = MIN(link->trip_us, engine->now_us - call->sent_us);
        outcome.sent_us = call->sent_us;
        outcome.redis_ms = (int64_t)redis_us / US_PER_MS;
        outcome.items = reply.items + 1;
        outcome.item_count = reply.count - 1;
        if (status == SCRIPT_DONE)
            sound = apply(lane, call, &outcome);
        else
            abandon_oldest(lane, false);
    }
    if (!sound)
        engine_failed(engine, lane_index, "its reply is malformed", now_us);
    else if (status == SCRIPT_STALE)
        link->state = LINK_GREETING;
}

static void dial(struct lane *lane)
{
    /* No check waits for a probe, so it may take longer; and so may the first attempt, which fills
     * the resolver's cache. */
    struct engine *engine = lane->engine;
    struct link *link = &lane->link;
    bool patient = link->breaker_open || !link->dialed_us;
    link->state = LINK_DIALING;
    link->dialed_us = engine->now_us;
    link->due_us = engine->now_us + (patient ? PROBE_INTERVAL_US
                                             : MIN(engine_timeout_us(engine), PROBE_INTERVAL_US));
    engine->host.connect(engine->host.context, lane->index);
}

int64_t link_due_us(const struct lane *lane)
{
    const struct link *link = &lane->link;
    if (link->state <= LINK_DIALING)
        return link->due_us;
    if (link->call_count)
        return link->calls[link->oldest_call].sent_us + engine_timeout_us(lane->engine);
    return link->resume_us ? link->resume_us : CLOCK_NEVER;
}

void link_tick(struct lane *lane)
{
    struct link *link = &lane->link;
    int64_t now_us = lane->engine->now_us;
    if (now_us < link_due_us(lane))
        return;
    if (link->state == LINK_DIALING)
        engine_failed(lane->engine, lane->index, "connecting to it timed out", now_us);
    else if (link->call_count)
        engine_failed(lane->engine, lane->index, "it did not answer within the timeout", now_us);
    link->resume_us = 0;
    if (link->state == LINK_DOWN && now_us >= link->due_us)
        dial(lane);
}
