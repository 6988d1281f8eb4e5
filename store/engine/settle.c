/* Tells Redis what only this node knows: what it saw in an earlier epoch, and what it spent in
 * fallback. lua/settle.lua explains why a call whose outcome is unknown can simply be sent again.
 *
 * The work goes one small call at a time, between checks. A counter that a check needs is settled
 * just ahead of that check, so shared counting need not wait for the rest.
 *
 *     keys       the marker; each counter with its base and its receipt; then keys to delete
 *     argument   one moment on the node's clock[6] and on Redis's[6], count[2], timings,
 *                then for each counter: timing[2] owed_drain[6] seen (a run) owed (a run)
 *     reply      an item for each counter, as it now is */
#include "base/log.h"
#include "store/engine/state.h"

enum { BACKGROUND_COUNTERS = 128 }; /* about a millisecond of Redis's time */

typedef void namer_fn(const struct lane *lane, const struct tally *tally, struct buf *out);

static struct mirror *mirror_of(struct list *link)
{
    return CONTAINER_OF(link, struct mirror, link);
}

void settle_init(struct settlement *settlement)
{
    for (size_t i = 0; i < 2; i++) {
        list_init(&settlement->settled[i]);
        list_init(&settlement->unsettled[i]);
        list_init(&settlement->settling[i]);
    }
}

static bool needs_restoring(const struct lane *lane, const struct mirror *mirror)
{
    return mirror->seen.count && mirror->epoch != lane->epoch.id;
}

/* A retimed counter is settled only to be written again, with its new expiry. */
static bool needs_settling(const struct lane *lane, const struct mirror *mirror)
{
    return mirror->owed.count || needs_restoring(lane, mirror) ||
           (mirror->seen.count && mirror->retimings != mirror->tally->meter->retimings);
}

static void file_under(struct list lists[2], struct mirror *mirror)
{
    list_remove(&mirror->link);
    list_push(&lists[mirror->tally->meter->fail_closed], &mirror->link);
}

void settle_review(struct lane *lane, struct mirror *mirror)
{
    struct settlement *settlement = &lane->settlement;
    if (!mirror->settling)
        file_under(needs_settling(lane, mirror) ? settlement->unsettled : settlement->settled,
                   mirror);
}

void settle_review_all(struct lane *lane)
{
    for (size_t i = 0; i < 2; i++)
        list_push_all(&lane->settlement.unsettled[i], &lane->settlement.settled[i]);
}

bool settle_is_done(const struct lane *lane, bool fail_closed)
{
    return list_is_empty(&lane->settlement.unsettled[fail_closed]) &&
           list_is_empty(&lane->settlement.settling[fail_closed]);
}

void settle_include(struct lane *lane, struct mirror *mirror)
{
    if (mirror->settling || !needs_settling(lane, mirror))
        return;
    file_under(lane->settlement.settling, mirror);
    mirror->settling = true;
    mirror->owes_more = false;
    mirror->pins++;
    tallies_push(&link_next_call(lane)->tallies, mirror->tally);
}

/* Moves as many of the keys to delete as fit into the call being assembled. */
static void take_trash(struct settlement *settlement, struct command *command, struct call *call)
{
    struct bytes_reader trash = {buf_str(&settlement->trash), false};
    while (trash.rest.len && command->key_count < SCRIPT_KEYS_MAX) {
        struct str name = bytes_read_run(&trash);
        bytes_add_run(&call->trash, name);
        buf_add(&command->names, name);
        command_end_key(command);
    }
    buf_drop(&settlement->trash, call->trash.len);
    settlement->trash_is_urgent &= settlement->trash.len > 0;
}

void settle_send(struct lane *lane)
{
    static namer_fn *const namers[] = {name_counter, name_base, name_receipt};
    struct settlement *settlement = &lane->settlement;
    const struct tallies *tallies = &link_next_call(lane)->tallies;
    if (!tallies->count && !settlement->trash_is_urgent)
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
        bytes_add(&command->items, COUNTER_FIELD_SIZE, mirror->owed_drain);
        counter_encode(needs_restoring(lane, mirror) ? &mirror->seen : &(struct counter){0},
                       &command->items);
        counter_encode(&mirror->owed, &command->items);
    }
    take_trash(settlement, command, link_next_call(lane));
    link_send(lane, SCRIPT_SETTLE, lane->engine->now_us + engine_timeout_us(lane->engine));
}

int64_t settle_tick(struct lane *lane)
{
    struct settlement *settlement = &lane->settlement;
    if (!link_has_room(lane, 1) ||
        (lane->link.in_flight[SCRIPT_SETTLE] && !settlement->trash_is_urgent))
        return CLOCK_NEVER;

    for (size_t i = 0; i < BACKGROUND_COUNTERS; i++) {
        struct list *list = &settlement->unsettled[!list_is_empty(&settlement->unsettled[1])];
        if (list_is_empty(list)) {
            settlement->trash_is_urgent |= settlement->trash.len > 0; /* no call to ride on */
            break;
        }
        struct mirror *mirror = mirror_of(list->next);
        settle_include(lane, mirror);
        settle_review(lane, mirror);
    }
    settle_send(lane);

    bool done = settle_is_done(lane, false) && settle_is_done(lane, true);
    if (done && settlement->restoring) {
        log_info("%s: this node has restored all that it saw", lane->label);
        settlement->restoring = false;
    }
    return done || lane->link.in_flight[SCRIPT_SETTLE] ? CLOCK_NEVER : lane->engine->now_us;
}

void settle_see(struct lane *lane, struct tally *tally, struct str stored)
{
    counter_decode(&tally->mirror->seen, stored);
    tally->mirror->seen_at_ms = engine_now_ms(lane->engine);
    tally->mirror->epoch = lane->epoch.id;
    tally->barred = false;
    table_recount(&lane->engine->table, tally);
    ledger_note(lane->engine, tally, false);
}

bool settle_see_all(struct lane *lane, const struct call *call, const struct outcome *outcome)
{
    if (outcome->item_count != call->tallies.count)
        return false;
    for (size_t i = 0; i < outcome->item_count; i++)
        if (!counter_is_encoding(outcome->items[i]))
            return false;

    for (size_t i = 0; i < outcome->item_count; i++)
        settle_see(lane, call->tallies.items[i], outcome->items[i]);
    return true;
}

static void throw_away(struct lane *lane, const struct tally *tally, namer_fn *name)
{
    struct buf *trash = &lane->settlement.trash;
    size_t start = bytes_begin_run(trash);
    name(lane, tally, trash);
    bytes_end_run(trash, start);
}

void settle_delete_counter(struct lane *lane, const struct tally *tally)
{
    throw_away(lane, tally, name_counter);
    lane->settlement.trash_is_urgent = true;
}

void settle_abandon(struct lane *lane, struct call *call, bool may_have_run)
{
    /* A reset that ran twice would forgive what was spent in between. Receipts expire anyway. */
    if (!may_have_run && call->trash.len) {
        buf_add(&lane->settlement.trash, buf_str(&call->trash));
        lane->settlement.trash_is_urgent = true;
    }
    for (size_t i = 0; i < call->tallies.count; i++) {
        struct mirror *mirror = call->tallies.items[i]->mirror;
        mirror->settling = false;
        mirror->pins--;
        settle_review(&lane->engine->lanes[mirror->lane], mirror);
    }
}

bool settle_apply(struct lane *lane, struct call *call, struct outcome *outcome)
{
    if (!settle_see_all(lane, call, outcome))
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
    settle_abandon(lane, call, true);
    return true;
}
