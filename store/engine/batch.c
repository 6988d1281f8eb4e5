/* Checks that wait for Redis, and the call that decides them.
 *
 * While a call is in flight, the next gathers until it is worth sending; no timer holds it back.
 * Checks in a row that ask the same form a run, which the script decides in one step.
 *
 *     keys       the marker, then each distinct counter
 *     argument   pauses known[6] wary[1] timings, then for each limit of each run:
 *                key number[2] timing[2] size[6] cost[6] checks[2] spends[1] alike[2]
 *                where `checks` is 0 on all but the run's last limit, and `alike` more items
 *                follow that differ only in having the next key number
 *     reply      for each run not wholly admitted: run[2] admitted[2];
 *                then an item for each counter, as it was before the call
 *
 * From those the engine works out again what each check left, which spares Redis the work. */
#include "base/mem.h"
#include "store/engine/state.h"

enum {
    /* About a millisecond of Redis's time, which all nodes share. */
    BATCH_CHARGES_MAX = 512,
    /* A call costs Redis as much as ten checks, so larger batches than this save little, and they
     * leave the node idle while Redis works, and Redis idle while the node does. */
    BATCH_GOAL = 128,
    SECOND_BATCH_MIN = 16, /* worth sending behind a call in flight, for the same reason */
    /* A check that has used this fraction of its time goes without waiting for the call before it,
     * so that a slow Redis gets nearly the whole timeout. */
    PATIENCE_DIVISOR = 8,
    /* A distant Redis is idle for most of a round trip, so small calls may follow one another: this
     * far apart at least, and this many to a trip at most. */
    DISTANT_GAP_US = 250,
    DISTANT_CALLS_MAX = 8,
    SPARE_CHECKS_MAX = 4096,
    REFUSAL_SIZE = 4,
    ITEM_SIZE = 21,
};

/* The size that an advisory charge is held to, and the count of pauses that lets any pass. */
#define ADVISORY_SIZE (COUNTER_AMOUNT_MAX - RULE_LIMIT_MAX)
#define ANY_PAUSES COUNTER_FIELD_MAX

static struct str keep(struct buf *storage, struct str bytes)
{
    struct str kept = {storage->data + storage->len, bytes.len};
    buf_add(storage, bytes);
    return kept;
}

void batch_add(struct lane *lane, const struct check *check)
{
    struct engine *engine = lane->engine;
    struct list *spare = list_pop(&engine->spare_checks);
    struct check *copy = spare ? check_of(spare) : mem_alloc(sizeof *copy);
    engine->spare_count -= spare != NULL;
    memcpy(copy, check, offsetof(struct check, storage));

    struct buf *storage = &copy->storage;
    struct str charges = {(const char *)check->charges,
                          check->charge_count * sizeof(struct charge)};
    storage->len = 0;
    copy->charges = (void *)buf_reserve(storage, charges.len + check->key.len + check->caller.len +
                                                     check->request_id.len);
    keep(storage, charges);
    copy->key = keep(storage, check->key);
    copy->caller = keep(storage, check->caller);
    copy->request_id = keep(storage, check->request_id);
    client_retain(copy->client);
    for (size_t i = 0; i < copy->charge_count; i++)
        copy->charges[i].tally->mirror->pins++;

    list_push(&lane->waiting, &copy->link);
    lane->waiting_count++;
    engine->pending_count++;
    engine->expiry_due_us = MIN(engine->expiry_due_us, copy->deadline_us);
}

static void free_check(struct check *check)
{
    buf_free(&check->storage);
    free(check);
}

/* Ends a check that is in no list, answering it without Redis if nothing else has. */
static void finish(struct lane *lane, struct check *check)
{
    if (check->done)
        decide_without_redis(lane->engine, check);
    for (size_t i = 0; i < check->charge_count; i++)
        check->charges[i].tally->mirror->pins--;
    client_release(check->client);
    lane->engine->pending_count--;
    if (lane->engine->spare_count == SPARE_CHECKS_MAX) {
        free_check(check);
    } else {
        list_push(lane->engine->spare_checks.next, &check->link);
        lane->engine->spare_count++;
    }
}

static struct check *take_waiting(struct lane *lane, struct list *link)
{
    list_remove(link);
    lane->waiting_count--;
    return check_of(link);
}

void batch_give_up(struct lane *lane)
{
    while (lane->waiting_count)
        finish(lane, take_waiting(lane, lane->waiting.next));
}

void batch_free_spares(struct engine *engine)
{
    for (struct list *link; (link = list_pop(&engine->spare_checks));)
        free_check(check_of(link));
}

static bool is_held_for_restore(const struct lane *lane, const struct check *check)
{
    for (size_t i = 0; check->client->fail_closed && i < check->charge_count; i++)
        if (sync_holds(lane, check->charges[i].tally->meter->lifetime_ms))
            return true;
    return false;
}

/* Moves the checks of the next call to `batch`. Their counters are reconciled first. */
static void gather(struct lane *lane, struct list *batch)
{
    size_t charges = 0;
    size_t most = MIN(MAX(lane->waiting_count / 4, BATCH_GOAL), BATCH_CHARGES_MAX);
    int64_t synced_us = lane->sync.sent_us;
    bool waited = check_of(lane->waiting.next)->arrived_us < synced_us;
    LIST_EACH (link, &lane->waiting) {
        /* Those that have waited through a sync go by themselves: see send_batch(). */
        if (charges >= most || (waited && check_of(link)->arrived_us >= synced_us))
            break;
        struct check *check = take_waiting(lane, link);
        if (decide_if_barred(lane->engine, check) || is_held_for_restore(lane, check)) {
            finish(lane, check);
            continue;
        }
        for (size_t i = 0; i < check->charge_count; i++)
            reconcile_include(lane, check->charges[i].tally->mirror);
        charges += check->charge_count;
        list_push(batch, &check->link);
    }
    reconcile_send(lane);
}

static bool asks_the_same(const struct check *a, const struct check *b)
{
    return a->charge_count == b->charge_count && !a->peek && !b->peek &&
           memcmp(a->charges, b->charges, a->charge_count * sizeof *a->charges) == 0;
}

/* Folds the last item into the one before, if that spares the script a parse. */
static void fold_item(struct buf *items)
{
    enum { TERMS_AT = 2, ALIKE_AT = 19 };
    if (items->len < 2 * ITEM_SIZE)
        return;
    const char *item = items->data + items->len - ITEM_SIZE;
    char *before = items->data + items->len - 2 * ITEM_SIZE;
    uint64_t alike = bytes_get(before + ALIKE_AT, 2) + 1;
    if (bytes_get(item, 2) == bytes_get(before, 2) + alike &&
        memcmp(item + TERMS_AT, before + TERMS_AT, ALIKE_AT - TERMS_AT) == 0) {
        bytes_put(before + ALIKE_AT, 2, alike);
        items->len -= ITEM_SIZE;
    }
}

static void add_run(struct lane *lane, struct call *call, const struct check *check, size_t length)
{
    struct command *command = &lane->engine->command;
    for (size_t i = 0; i < check->charge_count; i++) {
        const struct charge *charge = &check->charges[i];
        struct mirror *mirror = charge->tally->mirror;
        if (mirror->call_serial != command->serial) {
            name_counter(lane, charge->tally, &command->names);
            command_end_key(command);
            tallies_push(&call->tallies, charge->tally);
            mirror->call_serial = command->serial;
            mirror->call_index = (uint16_t)command->key_count;
        }
        bytes_add(&command->items, 2, mirror->call_index);
        bytes_add(&command->items, 2, command_timing(command, charge->tally->meter, charge->drain));
        bytes_add(&command->items, COUNTER_FIELD_SIZE,
                  charge->advisory ? ADVISORY_SIZE : charge->size);
        bytes_add(&command->items, COUNTER_FIELD_SIZE, charge->cost);
        bytes_add(&command->items, 2, i + 1 == check->charge_count ? length : 0);
        bytes_add(&command->items, 1, !check->peek);
        bytes_add(&command->items, 2, 0);
        fold_item(&command->items);
    }
}

/* A calendar's timing is wrong once its period has ended, so the call must come back unrun. */
static int64_t latest_us(struct lane *lane, const struct check *check)
{
    int64_t latest_us = check->deadline_us;
    for (size_t i = 0; i < check->charge_count; i++) {
        struct meter *meter = check->charges[i].tally->meter;
        if (meter->until_ms == CLOCK_NEVER)
            continue;
        if (lane_moment(lane).redis_ms >= meter->until_ms)
            meter->timing = timing_of(&meter->rule, lane_moment(lane).redis_ms, &meter->until_ms);
        latest_us = MIN(latest_us, (meter->until_ms - 1) * US_PER_MS - lane->link.offset_us);
    }
    return latest_us;
}

static void send_batch(struct lane *lane)
{
    struct list batch;
    list_init(&batch);
    gather(lane, &batch);
    if (list_is_empty(&batch))
        return;

    struct call *call = link_next_call(lane);
    list_push_all(&call->checks, &batch);
    struct command *command = command_begin(lane);
    int64_t deadline_us = CLOCK_NEVER;
    bool any_closed = false;
    uint16_t run = 0;
    size_t length = 0;
    LIST_EACH (link, &call->checks) {
        struct check *check = check_of(link);
        int64_t check_us = latest_us(lane, check);
        deadline_us = MIN(deadline_us, check_us);
        any_closed |= check->client->fail_closed;
        check->run = run;
        length++;
        if (link->next == &call->checks || !asks_the_same(check, check_of(link->next))) {
            add_run(lane, call, check, length);
            run++;
            length = 0;
        }
    }
    /* A check need not obey a pause that came after it. Were it to, a stream of pauses could turn
     * it back for ever. So a batch that has waited through a whole sync goes regardless. */
    bool waited = check_of(call->checks.prev)->arrived_us < lane->sync.sent_us;
    bytes_add(&command->argument, COUNTER_FIELD_SIZE, waited ? ANY_PAUSES : lane->sync.pauses_read);
    /* An eviction leaves the marker in place. Waiting for the next sync to find it would be too
     * late for a fail-closed client, so the script looks for itself. */
    bytes_add(&command->argument, 1, any_closed && lane->sync.evicts);
    link_send(lane, SCRIPT_CHECK, deadline_us);
}

bool batch_apply(struct lane *lane, struct call *call, struct outcome *outcome)
{
    struct str refusals = outcome->heading.rest;
    if (refusals.len % REFUSAL_SIZE || !reconcile_see_all(lane, call, outcome))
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
        decide_shared(lane->engine, check, admissions > 0, outcome->redis_ms);
        admissions -= admissions > 0;
        finish(lane, check);
    }
    return true;
}

void batch_abandon(struct lane *lane, struct call *call, bool may_have_run)
{
    struct list *place = lane->waiting.next;
    for (struct list *link; (link = list_pop(&call->checks));) {
        struct check *check = check_of(link);
        if (may_have_run || !check->done) {
            finish(lane, check); /* sent again, it could be charged twice */
            continue;
        }
        while (place != &lane->waiting && check_of(place)->arrived_us < check->arrived_us)
            place = place->next;
        list_push(place, link);
        lane->waiting_count++;
    }
}

static bool is_overdue(struct engine *engine, const struct check *check)
{
    if (check->deadline_us <= engine->now_us)
        return true;
    engine->expiry_due_us = MIN(engine->expiry_due_us, check->deadline_us);
    return false;
}

/* One that was sent stays in its call, to match the reply. */
void batch_expire(struct engine *engine)
{
    engine->expiry_due_us = CLOCK_NEVER;
    EACH_LANE (lane, engine) {
        for (size_t i = 0; i < lane->link.call_count; i++) {
            LIST_EACH (link, &link_call(&lane->link, i)->checks) {
                if (check_of(link)->done && is_overdue(engine, check_of(link)))
                    decide_without_redis(engine, check_of(link));
            }
        }
        LIST_EACH (link, &lane->waiting) {
            if (is_overdue(engine, check_of(link)))
                finish(lane, take_waiting(lane, link));
        }
    }
}

static int64_t send_due_us(struct lane *lane)
{
    struct link *link = &lane->link;
    if (!lane->waiting_count || !link_has_room(lane, 2))
        return CLOCK_NEVER;
    size_t in_flight = link->in_flight[SCRIPT_CHECK];
    if (!in_flight || lane->waiting_count >= (in_flight == 1 ? SECOND_BATCH_MIN : BATCH_GOAL))
        return lane->engine->now_us;

    const struct check *oldest = check_of(lane->waiting.next);
    int64_t patience_us = (oldest->deadline_us - oldest->arrived_us) / PATIENCE_DIVISOR;
    int64_t calls = MIN(link->trip_us / DISTANT_GAP_US, DISTANT_CALLS_MAX);
    if ((int64_t)in_flight >= calls)
        return oldest->arrived_us + patience_us;
    int64_t last_sent_us = link_call(link, link->call_count - 1)->sent_us;
    return MIN(oldest->arrived_us + patience_us, last_sent_us + link->trip_us / calls);
}

int64_t batch_tick(struct lane *lane)
{
    while (send_due_us(lane) <= lane->engine->now_us)
        send_batch(lane);
    return send_due_us(lane);
}
