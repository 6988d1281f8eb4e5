/* The connection to Redis, the calls in flight on it, and the circuit breaker.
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

void link_init(struct engine *engine)
{
    struct link *link = &engine->link;
    link->state = engine->host.connect ? LINK_DOWN : LINK_ABSENT;
    link->breaker_since_ms = engine_moment(engine).node_ms;
    for (size_t i = 0; i < CALLS_MAX; i++)
        list_init(&link->calls[i].checks);
}

int64_t link_timeout_us(const struct engine *engine)
{
    return engine->options.redis_timeout_ms * US_PER_MS;
}

bool link_has_room(const struct engine *engine, size_t count)
{
    /* One place is kept for the sync. */
    return engine->link.state == LINK_UP && engine->link.call_count + count < CALLS_MAX;
}

struct call *link_next_call(struct engine *engine)
{
    struct link *link = &engine->link;
    assert(link->call_count < CALLS_MAX);
    return &link->calls[(link->oldest_call + link->call_count) % CALLS_MAX];
}

void link_send(struct engine *engine, enum script_operation operation, int64_t deadline_us)
{
    struct link *link = &engine->link;
    struct call *call = link_next_call(engine);
    call->operation = operation;
    call->sent_us = engine->now_us;
    link->call_count++;
    link->in_flight[operation]++;
    link->calls_sent++;

    int64_t deadline_ms = (deadline_us + link->offset_us) / US_PER_MS;
    struct script_call sent =
        command_finish(&engine->command, operation, deadline_ms, engine->epoch.id);
    engine->host.send(engine->host.context, &sent);
}

static void retire_oldest(struct link *link)
{
    struct call *call = &link->calls[link->oldest_call];
    assert(list_is_empty(&call->checks));
    call->tallies.count = 0;
    link->in_flight[call->operation]--;
    link->oldest_call = (link->oldest_call + 1) % CALLS_MAX;
    link->call_count--;
}

static void abandon_oldest(struct engine *engine, bool may_have_run)
{
    struct call *call = &engine->link.calls[engine->link.oldest_call];
    if (call->operation == SCRIPT_CHECK)
        batch_abandon(engine, call, may_have_run);
    else if (call->operation == SCRIPT_SETTLE)
        settle_abandon(engine, call);
    else
        engine->sync.due_us = engine->sync.read_due_us = 0;
    retire_oldest(&engine->link);
}

static void hang_up(struct engine *engine)
{
    if (engine->link.state > LINK_DOWN) {
        engine->host.disconnect(engine->host.context);
        engine->link.state = LINK_DOWN;
    }
    while (engine->link.call_count)
        abandon_oldest(engine, true);
}

void link_free(struct engine *engine)
{
    hang_up(engine);
    for (size_t i = 0; i < CALLS_MAX; i++)
        free(engine->link.calls[i].tallies.items);
}

static void set_breaker(struct engine *engine, bool open)
{
    engine->link.breaker_open = open;
    engine->link.breaker_since_ms = engine_moment(engine).node_ms;
    engine->link.failures_in_a_row = 0;
}

void engine_failed(struct engine *engine, const char *why, int64_t now_us)
{
    struct link *link = &engine->link;
    engine->now_us = now_us;
    bool is_news = strncmp(link->last_error, why, sizeof link->last_error - 1) != 0;
    (void)snprintf(link->last_error, sizeof link->last_error, "%s", why);
    link->failures++;
    hang_up(engine);
    engine->sync.returning = true;

    if (link->breaker_open) {
        if (is_news)
            log_warn("Redis is still unavailable: %s", link->last_error);
        link->due_us = link->dialed_us + PROBE_INTERVAL_US;
    } else if (++link->failures_in_a_row < FAILURES_TO_OPEN) {
        link->due_us = now_us;
    } else {
        log_warn("Redis is unavailable, so the breaker is open and the mode is fallback: %s",
                 link->last_error);
        set_breaker(engine, true);
        link->trips++;
        link->due_us = link->dialed_us + PROBE_INTERVAL_US;
        roster_lose_redis(&engine->roster);
        batch_give_up(engine);
    }
}

void engine_connected(struct engine *engine, int64_t now_us)
{
    assert(engine->link.state == LINK_DIALING);
    engine->now_us = now_us;
    engine->link.state = LINK_GREETING;
}

void engine_skipped(struct engine *engine)
{
    assert(engine->link.call_count);
    abandon_oldest(engine, false);
}

/* Redis read its clock between the sending and now, which bounds the offset on both sides. The
 * highest lower bound is the best estimate, until drift or a step puts it out of bounds. */
static void learn_offset(struct link *link, int64_t redis_us, int64_t sent_us, int64_t now_us)
{
    int64_t low_us = redis_us - now_us;
    if (link->offset_us < low_us || link->offset_us > redis_us - sent_us)
        link->offset_us = low_us;
}

static bool apply(struct engine *engine, struct call *call, struct outcome *outcome)
{
    struct link *link = &engine->link;
    if (call->operation == SCRIPT_CHECK && !batch_apply(engine, call, outcome))
        return false;
    if (call->operation == SCRIPT_SETTLE && !settle_apply(engine, call, outcome))
        return false;
    if (call->operation == SCRIPT_SYNC && !sync_apply(engine, outcome))
        return false;

    if (link->state == LINK_UP) {
        /* A greeting does not count: a Redis that greets and then fails must trip the breaker. */
        link->failures_in_a_row = 0;
    } else if (call->operation == SCRIPT_SYNC) {
        link->state = LINK_UP;
        if (link->breaker_open) {
            log_info("Redis is back, so the breaker is closed and the mode is shared");
            set_breaker(engine, false);
        }
    }
    retire_oldest(link);
    return true;
}

void engine_replied(struct engine *engine, struct script_reply reply, int64_t now_us)
{
    struct link *link = &engine->link;
    struct call *call = &link->calls[link->oldest_call];
    engine->now_us = now_us;

    struct outcome outcome = {.heading = {reply.count ? reply.items[0] : STR(""), false}};
    uint64_t status = bytes_read(&outcome.heading, 1);
    uint64_t redis_us = bytes_read(&outcome.heading, 8);
    bool sound = link->call_count && !outcome.heading.failed && status <= SCRIPT_STALE &&
                 redis_us < (uint64_t)1 << 53;
    if (sound) {
        learn_offset(link, (int64_t)redis_us, call->sent_us, now_us);
        outcome.redis_ms = (int64_t)redis_us / US_PER_MS;
        outcome.items = reply.items + 1;
        outcome.item_count = reply.count - 1;
        if (status == SCRIPT_DONE)
            sound = apply(engine, call, &outcome);
        else
            abandon_oldest(engine, false);
    }
    if (!sound)
        engine_failed(engine, "its reply is malformed", now_us);
    else if (status == SCRIPT_STALE)
        link->state = LINK_GREETING;
}

static void dial(struct engine *engine)
{
    /* No check waits for a probe, so it may take longer; and so may the first attempt, which fills
     * the resolver's cache. */
    struct link *link = &engine->link;
    bool patient = link->breaker_open || !link->dialed_us;
    link->state = LINK_DIALING;
    link->dialed_us = engine->now_us;
    link->due_us = engine->now_us +
                   (patient ? PROBE_INTERVAL_US : MIN(link_timeout_us(engine), PROBE_INTERVAL_US));
    engine->host.connect(engine->host.context);
}

int64_t link_due_us(const struct engine *engine)
{
    const struct link *link = &engine->link;
    if (link->state == LINK_DOWN || link->state == LINK_DIALING)
        return link->due_us;
    if (link->call_count)
        return link->calls[link->oldest_call].sent_us + link_timeout_us(engine);
    return CLOCK_NEVER;
}

void link_tick(struct engine *engine)
{
    struct link *link = &engine->link;
    if (link->state > LINK_DOWN && engine->now_us >= link_due_us(engine))
        engine_failed(engine,
                      link->state == LINK_DIALING ? "connecting to it timed out"
                                                  : "it did not answer within the timeout",
                      engine->now_us);
    if (link->state == LINK_DOWN && engine->now_us >= link->due_us)
        dial(engine);
}
