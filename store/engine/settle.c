/* Tells Redis what only this node knows: what it saw in an earlier epoch, and what it spent in
 * fallback. lua/settle.lua explains why a call whose outcome is unknown can simply be sent again.
 *
 * The work goes one small call at a time, between checks. A counter that a check needs is settled
 * just ahead of that check, so shared counting need not wait for the rest.
 *
 *     keys       the marker; each counter with its base and its receipt; then keys to delete
 *     argument   one moment on the node's clock[6] and on Redis's[6], count[2], timings,
 *                then for each counter: timing[2] seen (a run) owed (a run)
 *     reply      an item for each counter, as it now is */
#include "base/log.h"
#include "store/engine/state.h"

enum { BACKGROUND_COUNTERS = 128 }; /* about a millisecond of Redis's time */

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

static bool needs_restoring(const struct engine *engine, const struct mirror *mirror)
{
    return mirror->seen.count && mirror->epoch != engine->epoch.id;
}

/* A stretched counter is settled only to be written again, with its new expiry. */
static bool needs_settling(const struct engine *engine, const struct mirror *mirror)
{
    return mirror->owed.count || needs_restoring(engine, mirror) ||
           (mirror->seen.count && mirror->stretch != mirror->tally->meter->stretch);
}

static void file_under(struct list lists[2], struct mirror *mirror)
{
    list_remove(&mirror->link);
    list_push(&lists[mirror->tally->meter->fail_closed], &mirror->link);
}

void settle_review(struct engine *engine, struct mirror *mirror)
{
    struct settlement *settlement = &engine->settlement;
    if (!mirror->settling)
        file_under(needs_settling(engine, mirror) ? settlement->unsettled : settlement->settled,
                   mirror);
}

void settle_review_all(struct engine *engine)
{
    for (size_t i = 0; i < 2; i++)
        list_push_all(&engine->settlement.unsettled[i], &engine->settlement.settled[i]);
}

bool settle_is_done(const struct engine *engine, bool fail_closed)
{
    return list_is_empty(&engine->settlement.unsettled[fail_closed]) &&
           list_is_empty(&engine->settlement.settling[fail_closed]);
}

void settle_include(struct engine *engine, struct mirror *mirror)
{
    if (mirror->settling || !needs_settling(engine, mirror))
        return;
    file_under(engine->settlement.settling, mirror);
    mirror->settling = true;
    mirror->owes_more = false;
    mirror->pins++;
    tallies_push(&link_next_call(engine)->tallies, mirror->tally);
}

void settle_send(struct engine *engine)
{
    struct settlement *settlement = &engine->settlement;
    struct command *command = &engine->command;
    const struct tallies *tallies = &link_next_call(engine)->tallies;
    if (!tallies->count && !settlement->trash_is_urgent)
        return;
    /* A debt must be on disk before it is paid, and its end before its receipt is deleted. */
    ledger_flush(engine);

    command_begin(command);
    bytes_add(&command->argument, COUNTER_FIELD_SIZE, (uint64_t)engine_moment(engine).node_ms);
    bytes_add(&command->argument, COUNTER_FIELD_SIZE, (uint64_t)engine_moment(engine).redis_ms);
    bytes_add(&command->argument, 2, tallies->count);
    for (size_t i = 0; i < tallies->count; i++) {
        const struct tally *tally = tallies->items[i];
        const struct mirror *mirror = tally->mirror;
        command_add_counter(command, tally);
        command_add_base(command, tally);
        command_add_receipt(command, tally);
        bytes_add(&command->items, 2, command_timing(command, tally->meter));
        counter_encode(needs_restoring(engine, mirror) ? &mirror->seen : &(struct counter){0},
                       &command->items);
        counter_encode(&mirror->owed, &command->items);
    }

    struct bytes_reader trash = {buf_str(&settlement->trash), false};
    while (trash.rest.len && command->key_count < SCRIPT_KEYS_MAX)
        command_add_key(command, bytes_read_run(&trash));
    buf_drop(&settlement->trash, settlement->trash.len - trash.rest.len);
    settlement->trash_is_urgent &= settlement->trash.len > 0;
    link_send(engine, SCRIPT_SETTLE, engine->now_us + link_timeout_us(engine));
}

int64_t settle_tick(struct engine *engine)
{
    struct settlement *settlement = &engine->settlement;
    if (!link_has_room(engine, 1) ||
        (engine->link.in_flight[SCRIPT_SETTLE] && !settlement->trash_is_urgent))
        return CLOCK_NEVER;

    for (size_t i = 0; i < BACKGROUND_COUNTERS; i++) {
        struct list *list = &settlement->unsettled[!list_is_empty(&settlement->unsettled[1])];
        if (list_is_empty(list)) {
            settlement->trash_is_urgent |= settlement->trash.len > 0; /* no call to ride on */
            break;
        }
        struct mirror *mirror = mirror_of(list->next);
        settle_include(engine, mirror);
        settle_review(engine, mirror);
    }
    settle_send(engine);

    bool done = settle_is_done(engine, false) && settle_is_done(engine, true);
    if (done && settlement->restoring) {
        log_info("this node has restored all that it saw");
        settlement->restoring = false;
    }
    return done || engine->link.in_flight[SCRIPT_SETTLE] ? CLOCK_NEVER : engine->now_us;
}

bool settle_see(struct engine *engine, const struct call *call, const struct outcome *outcome)
{
    if (outcome->item_count != call->tallies.count)
        return false;
    for (size_t i = 0; i < outcome->item_count; i++)
        if (!counter_is_encoding(outcome->items[i]))
            return false;

    for (size_t i = 0; i < outcome->item_count; i++) {
        struct tally *tally = call->tallies.items[i];
        counter_decode(&tally->mirror->seen, outcome->items[i]);
        tally->mirror->seen_at_ms = engine->now_us / US_PER_MS;
        tally->mirror->epoch = engine->epoch.id;
        tally->barred = false;
        table_recount(&engine->table, tally);
        ledger_note(engine, tally, false);
    }
    return true;
}

static void throw_away(struct engine *engine, const struct tally *tally,
                       void (*name)(const struct command *, const struct tally *, struct buf *))
{
    struct buf *trash = &engine->settlement.trash;
    size_t start = bytes_begin_run(trash);
    name(&engine->command, tally, trash);
    bytes_end_run(trash, start);
}

void settle_delete_counter(struct engine *engine, const struct tally *tally)
{
    throw_away(engine, tally, command_name_counter);
    engine->settlement.trash_is_urgent = true;
}

void settle_abandon(struct engine *engine, struct call *call)
{
    for (size_t i = 0; i < call->tallies.count; i++) {
        struct mirror *mirror = call->tallies.items[i]->mirror;
        mirror->settling = false;
        mirror->pins--;
        settle_review(engine, mirror);
    }
}

bool settle_apply(struct engine *engine, struct call *call, struct outcome *outcome)
{
    if (!settle_see(engine, call, outcome))
        return false;
    for (size_t i = 0; i < call->tallies.count; i++) {
        struct tally *tally = call->tallies.items[i];
        struct mirror *mirror = tally->mirror;
        mirror->stretch = tally->meter->stretch;
        /* A debt that grew meanwhile goes again, whole, and its receipt discounts this part. */
        if (mirror->owed.count && !mirror->owes_more) {
            throw_away(engine, tally, command_name_receipt);
            counter_clear(&mirror->owed);
            engine->table.debtors--;
            table_recount(&engine->table, tally);
            ledger_note(engine, tally, true);
        }
    }
    settle_abandon(engine, call);
    return true;
}
