/* Checks that wait for Redis, and the call that decides them.
 *
 * While one call is in flight, the next gathers; no timer holds it back. Checks in a row that ask
 * the same form a run, which the script decides in one step.
 *
 *     keys       the marker, then each distinct counter
 *     argument   wary[1] timings, then for each limit of each run:
 *                key number[2] timing[2] size[6] cost[6] checks[2] spends[1]
 *                where `checks` is 0 on all but the run's last limit
 *     reply      for each run not wholly admitted: run[2] admitted[2];
 *                then an item for each counter, as it was before the call
 *
 * From those the engine works out again what each check left, which spares Redis the work. */
#include "base/mem.h"
#include "store/engine/state.h"

enum {
    /* About a millisecond of Redis's time, which all nodes share. */
    BATCH_CHARGES_MAX = 512,
    /* A check that has used this fraction of its time goes without waiting for the call before it,
     * so that a slow Redis gets nearly the whole timeout. */
    PATIENCE_DIVISOR = 8,
    SPARE_CHECKS_MAX = 4096,
    REFUSAL_SIZE = 4,
};

static struct str keep(struct buf *text, struct str string)
{
    struct str kept = {text->data + text->len, string.len};
    buf_add(text, string);
    return kept;
}

void batch_add(struct engine *engine, const struct check *check)
{
    struct list *spare = list_pop(&engine->spare);
    struct check *copy = spare ? check_of(spare) : mem_alloc(sizeof *copy);
    engine->spare_count -= spare != NULL;
    memcpy(copy, check,
           offsetof(struct check, charges) + check->charge_count * sizeof *check->charges);

    copy->text.len = 0;
    buf_reserve(&copy->text, check->key.len + check->caller.len + check->request_id.len);
    copy->key = keep(&copy->text, check->key);
    copy->caller = keep(&copy->text, check->caller);
    copy->request_id = keep(&copy->text, check->request_id);
    client_retain(copy->client);
    for (size_t i = 0; i < copy->charge_count; i++)
        copy->charges[i].tally->mirror->pins++;

    list_push(&engine->waiting, &copy->link);
    engine->waiting_count++;
    engine->pending_count++;
    engine->expiry_due_us = MIN(engine->expiry_due_us, copy->deadline_us);
}

static void free_check(struct check *check)
{
    buf_free(&check->text);
    free(check);
}

/* Ends a check that is in no list, answering it without Redis if nothing else has. */
static void finish(struct engine *engine, struct check *check)
{
    if (check->done)
        decide_without_redis(engine, check);
    for (size_t i = 0; i < check->charge_count; i++)
        check->charges[i].tally->mirror->pins--;
    client_release(check->client);
    engine->pending_count--;
    if (engine->spare_count == SPARE_CHECKS_MAX) {
        free_check(check);
    } else {
        list_push(engine->spare.next, &check->link);
        engine->spare_count++;
    }
}

static struct check *take_waiting(struct engine *engine, struct list *link)
{
    list_remove(link);
    engine->waiting_count--;
    return check_of(link);
}

void batch_give_up(struct engine *engine)
{
    while (engine->waiting_count)
        finish(engine, take_waiting(engine, engine->waiting.next));
}

void batch_free(struct engine *engine)
{
    batch_give_up(engine);
    for (struct list *link; (link = list_pop(&engine->spare));)
        free_check(check_of(link));
}

static bool is_held_for_restore(const struct engine *engine, const struct check *check)
{
    for (size_t i = 0; check->client->fail_closed && i < check->charge_count; i++)
        if (sync_holds(engine, timing_lifetime_ms(&check->charges[i].tally->meter->timing)))
            return true;
    return false;
}

/* Moves the checks of the next call to `batch`. Their counters are settled first. */
static void gather(struct engine *engine, struct list *batch)
{
    size_t charges = 0;
    while (engine->waiting_count && charges < BATCH_CHARGES_MAX) {
        struct check *check = take_waiting(engine, engine->waiting.next);
        if (is_held_for_restore(engine, check)) {
            finish(engine, check);
            continue;
        }
        for (size_t i = 0; i < check->charge_count; i++)
            settle_include(engine, check->charges[i].tally->mirror);
        charges += check->charge_count;
        list_push(batch, &check->link);
    }
    settle_send(engine);
}

static bool asks_the_same(const struct check *a, const struct check *b)
{
    return a->charge_count == b->charge_count && !a->peek && !b->peek &&
           memcmp(a->charges, b->charges, a->charge_count * sizeof *a->charges) == 0;
}

static void add_run(struct command *command, struct call *call, const struct check *check,
                    size_t length)
{
    for (size_t i = 0; i < check->charge_count; i++) {
        const struct charge *charge = &check->charges[i];
        struct mirror *mirror = charge->tally->mirror;
        if (mirror->call_serial != command->serial) {
            command_add_counter(command, charge->tally);
            tallies_push(&call->tallies, charge->tally);
            mirror->call_serial = command->serial;
            mirror->call_index = (uint16_t)command->key_count;
        }
        bytes_add(&command->items, 2, mirror->call_index);
        bytes_add(&command->items, 2, command_timing(command, charge->tally->meter));
        bytes_add(&command->items, COUNTER_FIELD_SIZE, charge->size);
        bytes_add(&command->items, COUNTER_FIELD_SIZE, charge->cost);
        bytes_add(&command->items, 2, i + 1 == check->charge_count ? length : 0);
        bytes_add(&command->items, 1, !check->peek);
    }
}

static void send_batch(struct engine *engine)
{
    struct list batch;
    list_init(&batch);
    gather(engine, &batch);
    if (list_is_empty(&batch))
        return;

    struct call *call = link_next_call(engine);
    list_push_all(&call->checks, &batch);
    command_begin(&engine->command);
    int64_t deadline_us = CLOCK_NEVER;
    bool any_closed = false;
    uint16_t run = 0;
    size_t length = 0;
    LIST_EACH (link, &call->checks) {
        struct check *check = check_of(link);
        deadline_us = MIN(deadline_us, check->deadline_us);
        any_closed |= check->client->fail_closed;
        check->run = run;
        length++;
        if (link->next == &call->checks || !asks_the_same(check, check_of(link->next))) {
            add_run(&engine->command, call, check, length);
            run++;
            length = 0;
        }
    }
    /* An eviction leaves the marker in place. Waiting for the next sync to find it would be too
     * late for a fail-closed client, so the script looks for itself. */
    bytes_add(&engine->command.argument, 1, any_closed && engine->sync.evicts);
    link_send(engine, SCRIPT_CHECK, deadline_us);
}

bool batch_apply(struct engine *engine, struct call *call, struct outcome *outcome)
{
    struct str refusals = outcome->heading.rest;
    if (refusals.len % REFUSAL_SIZE || !settle_see(engine, call, outcome))
        return false;

    size_t run = SIZE_MAX;
    size_t admissions = 0;
    for (struct list *link; (link = list_pop(&call->checks));) {
        struct check *check = check_of(link);
        if (check->run != run) {
            run = check->run;
            bool cut_short = refusals.len && bytes_get(refusals.data, 2) == run;
            admissions = cut_short ? bytes_take(&refusals, REFUSAL_SIZE) >> 16 : SIZE_MAX;
        }
        decide_shared(engine, check, admissions > 0, outcome->redis_ms);
        admissions -= admissions > 0;
        finish(engine, check);
    }
    return true;
}

void batch_abandon(struct engine *engine, struct call *call, bool may_have_run)
{
    struct list *place = engine->waiting.next;
    for (struct list *link; (link = list_pop(&call->checks));) {
        struct check *check = check_of(link);
        if (may_have_run || !check->done) {
            finish(engine, check); /* sent again, it could be charged twice */
            continue;
        }
        while (place != &engine->waiting && check_of(place)->arrived_us < check->arrived_us)
            place = place->next;
        list_push(place, link);
        engine->waiting_count++;
    }
}

static bool is_overdue(struct engine *engine, const struct check *check)
{
    if (check->deadline_us <= engine->now_us)
        return true;
    engine->expiry_due_us = MIN(engine->expiry_due_us, check->deadline_us);
    return false;
}

/* Answers the checks whose time is up. One that was sent stays in its call, to match the reply. */
static void expire(struct engine *engine)
{
    const struct link *redis = &engine->link;
    engine->expiry_due_us = CLOCK_NEVER;
    for (size_t i = 0; i < redis->call_count; i++) {
        LIST_EACH (link, &redis->calls[(redis->oldest_call + i) % CALLS_MAX].checks) {
            if (check_of(link)->done && is_overdue(engine, check_of(link)))
                decide_without_redis(engine, check_of(link));
        }
    }
    LIST_EACH (link, &engine->waiting) {
        if (is_overdue(engine, check_of(link)))
            finish(engine, take_waiting(engine, link));
    }
}

static int64_t send_due_us(struct engine *engine)
{
    if (!engine->waiting_count || !link_has_room(engine, 2))
        return CLOCK_NEVER;
    if (!engine->link.in_flight[SCRIPT_CHECK] || engine->waiting_count >= BATCH_CHARGES_MAX)
        return engine->now_us;
    const struct check *oldest = check_of(engine->waiting.next);
    return oldest->arrived_us + (oldest->deadline_us - oldest->arrived_us) / PATIENCE_DIVISOR;
}

int64_t batch_tick(struct engine *engine)
{
    if (engine->now_us >= engine->expiry_due_us)
        expire(engine);
    while (send_due_us(engine) <= engine->now_us)
        send_batch(engine);
    int64_t due_us = send_due_us(engine);
    return MIN(due_us, engine->expiry_due_us);
}
