/* Errands: small jobs for Redis that each carry their own keys and fields (lua/errands.lua).
 *
 * One is answered within the timeout, like a check. If Redis has not done it by then and it is
 * worth keeping, it is deferred: saved in the ledger, and sent again once the lane has paid its
 * debts, since a refund that overtook its charge would be lost.
 *
 *     keys       the marker, then each errand's
 *     argument   each errand's
 *     reply      an item for each */
#include "base/mem.h"
#include "store/engine/state.h"

enum { ERRANDS_PER_CALL = 64 };

_Static_assert(ERRANDS_PER_CALL *POLICY_LIMITS_MAX * 3 < SCRIPT_KEYS_MAX, "reconciling them fits");

static struct errand *errand_of(struct list *link)
{
    return CONTAINER_OF(link, struct errand, link);
}

struct errand *errand_new(enum errand_kind kind)
{
    struct errand *errand = mem_alloc(sizeof *errand);
    errand->deadline_us = CLOCK_NEVER;
    bytes_add(&errand->argument, 1, kind);
    return errand;
}

void errand_add_counter(struct lane *lane, struct errand *errand, struct tally *tally,
                        uint64_t drain)
{
    size_t start = bytes_begin_run(&errand->keys);
    name_counter(lane, tally, &errand->keys);
    bytes_end_run(&errand->keys, start);
    struct timing timing = meter_timing(tally->meter, drain);
    if (timing.drain) {
        start = bytes_begin_run(&errand->keys);
        name_refunds(lane, tally, &errand->keys);
        bytes_end_run(&errand->keys, start);
    }
    timing_encode(&timing, &errand->argument);
    errand->tallies[errand->tally_count++] = tally;
    tally->mirror->pins++;
}

void errand_see(struct lane *lane, const struct errand *errand, struct bytes_reader *reply)
{
    for (size_t i = 0; i < errand->tally_count; i++) {
        struct str stored = bytes_read_run(reply);
        if (!reply->failed && counter_is_encoding(stored)) {
            reconcile_see(lane, errand->tallies[i], stored);
            ledger_note(lane->engine, errand->tallies[i], errand->fail_closed);
        }
    }
}

static void answer(struct lane *lane, struct errand *errand, const struct str *reply)
{
    if (errand->answer)
        errand->answer(lane, errand, reply);
    errand->answer = NULL;
    while (errand->tally_count)
        errand->tallies[--errand->tally_count]->mirror->pins--;
}

static void destroy(struct errand *errand)
{
    buf_free(&errand->keys);
    buf_free(&errand->argument);
    free(errand);
}

void errand_defer(struct lane *lane, struct errand *errand)
{
    struct engine *engine = lane->engine;
    if (errand->keep_until_ms <= engine_now_ms(engine)) {
        destroy(errand);
        return;
    }
    if (!errand->saved)
        ledger_save_errand(lane, errand);
    list_push(&lane->deferred[errand->fail_closed], &errand->link);
    engine->deferred_count++;
}

/* For one that was started and is in no list. */
static void put_off(struct lane *lane, struct errand *errand)
{
    lane->engine->errand_count--;
    answer(lane, errand, NULL);
    errand_defer(lane, errand);
}

static void watch_deadline(struct engine *engine, const struct errand *errand)
{
    engine->expiry_due_us = MIN(engine->expiry_due_us, errand->deadline_us);
}

void errand_start(struct lane *lane, struct errand *errand)
{
    struct engine *engine = lane->engine;
    errand->deadline_us = MIN(errand->deadline_us, engine->now_us + engine_timeout_us(engine));
    engine->errand_count++;
    watch_deadline(engine, errand);
    if (lane->link.breaker_open)
        put_off(lane, errand);
    else
        list_push(&lane->errands, &errand->link);
}

void errand_give_up(struct lane *lane)
{
    for (struct list *link; (link = list_pop(&lane->errands));)
        put_off(lane, errand_of(link));
}

void errand_free_deferred(struct lane *lane)
{
    for (size_t i = 0; i < 2; i++)
        for (struct list *link; (link = list_pop(&lane->deferred[i]));)
            destroy(errand_of(link));
}

static struct errand *take_deferred(struct lane *lane)
{
    for (size_t closed = 0; closed < 2; closed++) {
        if (list_is_empty(&lane->deferred[closed]) || !reconcile_is_done(lane, closed) ||
            (closed && sync_holds_any(lane)))
            continue;
        struct errand *errand = errand_of(list_pop(&lane->deferred[closed]));
        errand->deadline_us = lane->engine->now_us + engine_timeout_us(lane->engine);
        lane->engine->deferred_count--;
        lane->engine->errand_count++;
        return errand;
    }
    return NULL;
}

/* Moves the errands of the next call to `batch`. Their counters are reconciled first. */
static void gather(struct lane *lane, struct list *batch)
{
    bool backlog = !lane->link.in_flight[SCRIPT_ERRANDS];
    for (size_t count = 0; count < ERRANDS_PER_CALL; count++) {
        struct list *link = list_pop(&lane->errands);
        struct errand *errand = link ? errand_of(link) : backlog ? take_deferred(lane) : NULL;
        if (!errand)
            break;
        bool stale = !link && errand->keep_until_ms <= engine_now_ms(lane->engine);
        if (stale || (errand->fail_closed && sync_holds_any(lane))) {
            put_off(lane, errand);
            continue;
        }
        for (size_t i = 0; i < errand->tally_count; i++)
            reconcile_include(lane, errand->tallies[i]->mirror);
        list_push(batch, &errand->link);
    }
    reconcile_send(lane);
}

static bool send_errands(struct lane *lane)
{
    struct list batch;
    list_init(&batch);
    gather(lane, &batch);
    if (list_is_empty(&batch))
        return false;

    struct command *command = command_begin(lane);
    int64_t deadline_us = CLOCK_NEVER;
    LIST_EACH (link, &batch) {
        const struct errand *errand = errand_of(link);
        for (struct bytes_reader keys = {buf_str(&errand->keys), false}; keys.rest.len;) {
            buf_add(&command->names, bytes_read_run(&keys));
            command_end_key(command);
        }
        buf_add(&command->argument, buf_str(&errand->argument));
        deadline_us = MIN(deadline_us, errand->deadline_us);
    }
    list_push_all(&link_next_call(lane)->errands, &batch);
    link_send(lane, SCRIPT_ERRANDS, deadline_us);
    return true;
}

void errand_tick(struct lane *lane)
{
    struct list *queue = &lane->errands;
    while ((!list_is_empty(queue) || lane->engine->deferred_count) && link_has_room(lane, 2) &&
           (send_errands(lane) || !list_is_empty(queue))) {
    }
}

static bool is_overdue(struct engine *engine, const struct errand *errand)
{
    if (errand->deadline_us <= engine->now_us)
        return true;
    watch_deadline(engine, errand);
    return false;
}

/* One that was sent stays in its call, to match the reply. */
void errand_expire(struct lane *lane)
{
    for (size_t i = 0; i < lane->link.call_count; i++) {
        LIST_EACH (link, &link_call(&lane->link, i)->errands) {
            struct errand *errand = errand_of(link);
            if (!errand->answer || !is_overdue(lane->engine, errand))
                continue;
            if (errand->keep_until_ms)
                ledger_save_errand(lane, errand);
            answer(lane, errand, NULL);
        }
    }
    LIST_EACH (link, &lane->errands) {
        if (is_overdue(lane->engine, errand_of(link))) {
            list_remove(link);
            put_off(lane, errand_of(link));
        }
    }
}

bool errand_apply(struct lane *lane, struct call *call, struct outcome *outcome)
{
    size_t count = 0;
    LIST_EACH (link, &call->errands)
        count++;
    if (count != outcome->item_count)
        return false;
    for (size_t i = 0; i < count; i++) {
        struct errand *errand = errand_of(list_pop(&call->errands));
        lane->engine->errand_count--;
        answer(lane, errand, &outcome->items[i]);
        destroy(errand);
    }
    return true;
}

void errand_abandon(struct lane *lane, struct call *call, bool may_have_run)
{
    if (!may_have_run) {
        LIST_EACH (link, &call->errands)
            watch_deadline(lane->engine, errand_of(link));
        list_push_all(lane->errands.next, &call->errands);
    }
    for (struct list *link; (link = list_pop(&call->errands));)
        put_off(lane, errand_of(link));
}
