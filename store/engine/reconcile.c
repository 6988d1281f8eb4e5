/* Tells Redis what only this node knows: what it saw in an earlier epoch, and what it spent in
 * fallback. lua/reconcile.lua explains why a call whose outcome is unknown can simply be sent
 * again.
 *
 * The work goes one small call at a time, between checks. A counter that a check needs is
 * reconciled just ahead of that check, so shared counting need not wait for the rest.
 *
 *     keys       the marker; each counter with its base and its receipt; then keys to delete
 *     argument   one moment on the node's clock[6] and on Redis's[6], count[2], timings,
 *                then for each counter: timing[2] own_drain[6] seen (a run) owed (a run)
 *     reply      an item for each counter, as it now is */
#include "base/log.h"
#include "store/engine/state.h"

enum { BACKGROUND_COUNTERS = 128 }; /* about a millisecond of Redis's time */

typedef void namer_fn(const struct lane *lane, const struct tally *tally, struct buf *out);

static struct mirror *mirror_of(struct list *link)
{
    return CONTAINER_OF(link, struct mirror, link);
}

void reconcile_init(struct reconciler *reconciler)
{
    for (size_t i = 0; i < 2; i++) {
        list_init(&reconciler->in_step[i]);
        list_init(&reconciler->due[i]);
        list_init(&reconciler->sent[i]);
    }
}

static bool needs_restoring(const struct lane *lane, const struct mirror *mirror)
{
    return mirror->seen.count && mirror->epoch != lane->epoch.id;
}

/* A retimed counter is reconciled only to be written again, with its new expiry. */
static bool needs_reconciling(const struct lane *lane, const struct mirror *mirror)
{
    return mirror->owed.count || needs_restoring(lane, mirror) ||
           (mirror->seen.count && mirror->retimings != mirror->tally->meter->retimings);
}

static void file_under(struct list lists[2], struct mirror *mirror)
{
    list_remove(&mirror->link);
    list_push(&lists[mirror->tally->meter->fail_closed], &mirror->link);
}

void reconcile_review(struct lane *lane, struct mirror *mirror)
{
    struct reconciler *reconciler = &lane->reconciler;
    if (!mirror->reconciling)
        file_under(needs_reconciling(lane, mirror) ? reconciler->due : reconciler->in_step, mirror);
}

void reconcile_review_all(struct lane *lane)
{
    for (size_t i = 0; i < 2; i++)
        list_push_all(&lane->reconciler.due[i], &lane->reconciler.in_step[i]);
}

bool reconcile_is_done(const struct lane *lane, bool fail_closed)
{
    return list_is_empty(&lane->reconciler.due[fail_closed]) &&
           list_is_empty(&lane->reconciler.sent[fail_closed]);
}

void reconcile_include(struct lane *lane, struct mirror *mirror)
{
    if (mirror->reconciling || !needs_reconciling(lane, mirror))
        return;
    file_under(lane->reconciler.sent, mirror);
    mirror->reconciling = true;
    mirror->owes_more = false;
    mirror->pins++;
    tallies_push(&link_next_call(lane)->tallies, mirror->tally);
}

/* Moves as many of the keys to delete as fit into the call being assembled. */
static void take_trash(struct reconciler *reconciler, struct command *command, struct call *call)
{
    struct bytes_reader trash = {buf_str(&reconciler->trash), false};
    while (trash.rest.len && command->key_count < SCRIPT_KEYS_MAX) {
        struct str name = bytes_read_run(&trash);
        bytes_add_run(&call->trash, name);
        buf_add(&command->names, name);
        command_end_key(command);
    }
    buf_drop(&reconciler->trash, call->trash.len);
    reconciler->trash_is_urgent &= reconciler->trash.len > 0;
}

void reconcile_send(struct lane *lane)
{
    static namer_fn *const namers[] = {name_counter, name_base, name_receipt};
    struct reconciler *reconciler = &lane->reconciler;
    const struct tallies *tallies = &link_next_call(lane)->tallies;
    if (!tallies->count && !reconciler->trash_is_urgent)
        return;
    /* A debt must be on disk before it is paid, and its end before its receipt is deleted. */
    ledger_flush(lane->engine);

    struct command *command = command_begin(lane);
    bytes_add(&command->argument, COUNTER_FIELD_SIZE, (uint64_t)lane_moment(lane).node_ms);
    bytes_add(&command->argument, COUNTER_FIELD_SIZE, (uint64_t)lane_moment(lane).redis_ms);
    bytes_add(&command->argument, 2, tallies->count);
    for (size_t i = 0; i < tallies->count; i++) {
        const struct tally *tally = tallies->items[i];
        const struct mirror *mirror = tally->mirror;
        for (size_t key = 0; key < COUNT_OF(namers); key++) {
            namers[key](lane, tally, &command->names);
            command_end_key(command);
        }
        bytes_add(&command->items, 2, command_timing(command, tally->meter, mirror->drain));
        bytes_add(&command->items, COUNTER_FIELD_SIZE, tally->own_drain);
        counter_encode(needs_restoring(lane, mirror) ? &mirror->seen : &(struct counter){0},
                       &command->items);
        counter_encode(&mirror->owed, &command->items);
    }
    take_trash(reconciler, command, link_next_call(lane));
    link_send(lane, SCRIPT_RECONCILE, lane->engine->now_us + engine_timeout_us(lane->engine));
}

int64_t reconcile_tick(struct lane *lane)
{
    struct reconciler *reconciler = &lane->reconciler;
    if (!link_has_room(lane, 1) ||
        (lane->link.in_flight[SCRIPT_RECONCILE] && !reconciler->trash_is_urgent))
        return CLOCK_NEVER;

    for (size_t i = 0; i < BACKGROUND_COUNTERS; i++) {
        struct list *list = &reconciler->due[!list_is_empty(&reconciler->due[1])];
        if (list_is_empty(list)) {
            reconciler->trash_is_urgent |= reconciler->trash.len > 0; /* no call to ride on */
            break;
        }
        struct mirror *mirror = mirror_of(list->next);
        reconcile_include(lane, mirror);
        reconcile_review(lane, mirror);
    }
    reconcile_send(lane);

    bool done = reconcile_is_done(lane, false) && reconcile_is_done(lane, true);
    if (done && reconciler->restoring) {
        log_info("%s: this node has restored all that it saw", lane->label);
        reconciler->restoring = false;
    }
    return done || lane->link.in_flight[SCRIPT_RECONCILE] ? CLOCK_NEVER : lane->engine->now_us;
}

static void see(struct lane *lane, struct tally *tally, struct str stored)
{
    counter_decode(&tally->mirror->seen, stored);
    tally->mirror->seen_at_ms = engine_now_ms(lane->engine);
    tally->mirror->epoch = lane->epoch.id;
    tally->barred = false;
    table_recount(&lane->engine->table, tally);
    ledger_note(lane->engine, tally, false);
}

/* A call can run although the one ahead of it, which was to restore its counters, was skipped. */
void reconcile_see(struct lane *lane, struct tally *tally, struct str stored)
{
    if (!needs_restoring(lane, tally->mirror))
        see(lane, tally, stored);
}

bool reconcile_see_all(struct lane *lane, const struct call *call, const struct outcome *outcome)
{
    if (outcome->item_count != call->tallies.count)
        return false;
    for (size_t i = 0; i < outcome->item_count; i++)
        if (!counter_is_encoding(outcome->items[i]))
            return false;

    for (size_t i = 0; i < outcome->item_count; i++) {
        if (call->operation == SCRIPT_RECONCILE)
            see(lane, call->tallies.items[i], outcome->items[i]);
        else
            reconcile_see(lane, call->tallies.items[i], outcome->items[i]);
    }
    return true;
}

static void throw_away(struct lane *lane, const struct tally *tally, namer_fn *name)
{
    struct buf *trash = &lane->reconciler.trash;
    size_t start = bytes_begin_run(trash);
    name(lane, tally, trash);
    bytes_end_run(trash, start);
}

void reconcile_delete_counter(struct lane *lane, const struct tally *tally)
{
    throw_away(lane, tally, name_counter);
    lane->reconciler.trash_is_urgent = true;
}

void reconcile_abandon(struct lane *lane, struct call *call, bool may_have_run)
{
    /* A reset that ran twice would forgive what was spent in between. Receipts expire anyway. */
    if (!may_have_run && call->trash.len) {
        buf_add(&lane->reconciler.trash, buf_str(&call->trash));
        lane->reconciler.trash_is_urgent = true;
    }
    for (size_t i = 0; i < call->tallies.count; i++) {
        struct mirror *mirror = call->tallies.items[i]->mirror;
        mirror->reconciling = false;
        mirror->pins--;
        reconcile_review(&lane->engine->lanes[mirror->lane], mirror);
    }
}

bool reconcile_apply(struct lane *lane, struct call *call, struct outcome *outcome)
{
    if (!reconcile_see_all(lane, call, outcome))
        return false;
    for (size_t i = 0; i < call->tallies.count; i++) {
        struct tally *tally = call->tallies.items[i];
        struct mirror *mirror = tally->mirror;
        mirror->retimings = tally->meter->retimings;
        /* A debt that grew meanwhile goes again, whole, and its receipt discounts this part. */
        if (mirror->owed.count && !mirror->owes_more) {
            throw_away(lane, tally, name_receipt);
            counter_clear(&mirror->owed);
            lane->engine->table.debtors--;
            table_recount(&lane->engine->table, tally);
            ledger_note(lane->engine, tally, true);
        }
    }
    reconcile_abandon(lane, call, true);
    return true;
}
