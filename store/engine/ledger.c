/* What the engine saves so that a restart grants no fresh quota, and the sweep that goes with it.
 *
 * A page is a version[1] and then records, each a type[1] and its fields (store/script.h has the
 * notation). A record holds the whole state of its subject, so the last one read is the truth.
 *
 *     node     count[1] of ticket keys[32],
 *              count[1] of lanes: epoch[8] restored[8] admitted_ms[6] offset_us[8]
 *     roster   length[4], then what roster_save() writes
 *     meter    id (a run) timing fail_closed[1]
 *     tally    of the last meter: key (a run) fullness[1] own (a run), for a bucket own_drain[6],
 *              mirrored[1], and if so: lane[1] epoch[8] debt[8], for a bucket drain[6],
 *              seen (a run) owed (a run)
 *     pause    until_ms[6] subject (a run)
 *     errand   lane[1] fail_closed[1] keep_until_ms[6] keys (a run) argument (a run); one that was
 *              done since is simply done again
 *
 * Local spending, a fail-closed admission and a key's exhaustion are saved before their replies.
 * Anything else that was seen waits for the sweep, as Redis and the other nodes hold it too. */
#include <assert.h>

#include "base/mem.h"
#include "store/engine/state.h"

enum {
    PAGE_SIZE_GOAL = 1024 * 1024,
    SWEEP_STEP_BUCKETS = 2048, /* a fraction of a millisecond, in a full table */
    SWEEP_LAP_MS = 10000,
    REWRITE_LAP_MS = 2000,
};

static struct buf *begin_record(struct ledger *ledger, enum record type)
{
    if (!ledger->page.len)
        bytes_add(&ledger->page, 1, LEDGER_VERSION);
    bytes_add(&ledger->page, 1, type);
    return &ledger->page;
}

static void end_page(struct engine *engine)
{
    struct ledger *ledger = &engine->ledger;
    if (ledger->page.len)
        engine->host.save(engine->host.context, buf_str(&ledger->page));
    ledger->page.len = 0;
    ledger->page_meter = NULL;
}

static void save_node(struct engine *engine)
{
    struct buf *out = begin_record(&engine->ledger, RECORD_NODE);
    const struct ticket_key_list *keys = &engine->ticket_keys.agreed;
    bytes_add(out, 1, keys->count);
    buf_add(out, (struct str){(const char *)keys->keys, keys->count * TICKET_KEY_SIZE});
    bytes_add(out, 1, engine->host.lane_count);
    EACH_LANE (lane, engine) {
        bytes_add(out, 8, lane->epoch.id);
        bytes_add(out, 8, lane->epoch.restored);
        bytes_add(out, COUNTER_FIELD_SIZE, (uint64_t)lane->epoch.admitted_ms);
        bytes_add(out, 8, (uint64_t)lane->link.offset_us);
    }
    engine->ledger.node_unsaved = false;
}

static void save_roster(struct engine *engine)
{
    struct buf *out = begin_record(&engine->ledger, RECORD_ROSTER);
    size_t start = out->len;
    bytes_add(out, 4, 0);
    roster_save(&engine->roster, out);
    bytes_put(out->data + start, 4, out->len - start - 4);
    engine->ledger.roster_saved = engine->roster.changes;
}

static size_t saved_lane(const struct engine *engine, size_t lane)
{
    return engine->host.lane_count > 1 ? lane : LEDGER_ONLY_LANE;
}

static void end_record(struct engine *engine)
{
    if (engine->ledger.page.len >= PAGE_SIZE_GOAL)
        end_page(engine);
}

void ledger_save_pause(struct engine *engine, struct str subject, int64_t until_ms)
{
    if (!engine->host.save)
        return;
    struct buf *out = begin_record(&engine->ledger, RECORD_PAUSE);
    bytes_add(out, COUNTER_FIELD_SIZE, (uint64_t)until_ms);
    bytes_add_run(out, subject);
    end_record(engine);
}

void ledger_save_errand(struct lane *lane, struct errand *errand)
{
    struct engine *engine = lane->engine;
    if (!engine->host.save)
        return;
    struct buf *out = begin_record(&engine->ledger, RECORD_ERRAND);
    bytes_add(out, 1, saved_lane(engine, lane->index));
    bytes_add(out, 1, errand->fail_closed);
    bytes_add(out, COUNTER_FIELD_SIZE, (uint64_t)errand->keep_until_ms);
    bytes_add_run(out, buf_str(&errand->keys));
    bytes_add_run(out, buf_str(&errand->argument));
    errand->saved = true;
    end_record(engine);
}

static void save_tally(struct engine *engine, struct tally *tally)
{
    struct ledger *ledger = &engine->ledger;
    if (ledger->page_meter != tally->meter) {
        struct buf *out = begin_record(ledger, RECORD_METER);
        bytes_add_run(out, tally->meter->id);
        timing_encode(&tally->meter->timing, out);
        bytes_add(out, 1, tally->meter->fail_closed);
        ledger->page_meter = tally->meter;
    }
    struct buf *out = begin_record(ledger, RECORD_TALLY);
    bytes_add_run(out, tally_key(tally));
    bytes_add(out, 1, tally->fullness);
    counter_encode(&tally->own, out);
    bool is_bucket = tally->meter->timing.period_ms;
    if (is_bucket)
        bytes_add(out, COUNTER_FIELD_SIZE, tally->own_drain);
    bytes_add(out, 1, tally->mirror != NULL);
    if (tally->mirror) {
        bytes_add(out, 1, saved_lane(engine, tally->mirror->lane));
        bytes_add(out, 8, tally->mirror->epoch);
        bytes_add(out, 8, tally->mirror->debt_id);
        if (is_bucket)
            bytes_add(out, COUNTER_FIELD_SIZE, tally->mirror->drain);
        counter_encode(&tally->mirror->seen, out);
        counter_encode(&tally->mirror->owed, out);
    }
    tally->unsaved = false;
    end_record(engine);
}

void ledger_note(struct engine *engine, struct tally *tally, bool urgent)
{
    if (!engine->host.save)
        return;
    tally->unsaved = true;
    if (urgent && !tally->urgent) {
        tally->urgent = true;
        tallies_push(&engine->ledger.urgent, tally);
    }
}

void ledger_flush(struct engine *engine)
{
    struct ledger *ledger = &engine->ledger;
    if (!engine->host.save)
        return;
    if (ledger->node_unsaved)
        save_node(engine);
    if (ledger->roster_saved != engine->roster.changes)
        save_roster(engine);
    for (size_t i = 0; i < ledger->urgent.count; i++) {
        save_tally(engine, ledger->urgent.items[i]);
        ledger->urgent.items[i]->urgent = false;
    }
    ledger->urgent.count = 0;
    end_page(engine);
}

static void visit(void *context, struct tally *tally)
{
    struct engine *engine = context;
    if (tally->unsaved || engine->ledger.rewrite_left)
        save_tally(engine, tally);
}

/* The clock's offset and the peers' silences change too often to be saved each time. */
static void note_drift(struct engine *engine)
{
    engine->ledger.node_unsaved |= engine->host.lane_count > 0;
    engine->roster.changes += engine->roster.peers.count > 0;
}

static void sweep(struct engine *engine)
{
    struct ledger *ledger = &engine->ledger;
    size_t buckets = engine->table.bucket_count;
    size_t step = engine->table.count ? SWEEP_STEP_BUCKETS : buckets;
    step = MIN(step, buckets - ledger->sweep_at);
    table_sweep(&engine->table, ledger->sweep_at, ledger->sweep_at + step,
                engine_moment(engine, NULL), visit, engine);
    ledger->sweep_at = (ledger->sweep_at + step) % buckets;
    ledger->rewrite_left -= MIN(step, ledger->rewrite_left);
    if (!ledger->sweep_at)
        note_drift(engine);

    size_t lap_us = (size_t)(ledger->rewrite_left ? REWRITE_LAP_MS : SWEEP_LAP_MS) * US_PER_MS;
    ledger->sweep_due_us = engine->now_us + (int64_t)(lap_us * step / buckets);
}

int64_t ledger_tick(struct engine *engine)
{
    if (engine->now_us >= engine->ledger.sweep_due_us)
        sweep(engine);
    ledger_flush(engine);
    return engine->ledger.sweep_due_us;
}

void ledger_close(struct engine *engine)
{
    if (engine->host.save)
        table_sweep(&engine->table, 0, engine->table.bucket_count, engine_moment(engine, NULL),
                    visit, engine);
    note_drift(engine);
    ledger_flush(engine);
    buf_free(&engine->ledger.page);
    free(engine->ledger.urgent.items);
}

/* Those that were deferred may be on their way to Redis again. */
static void save_errands_again(struct lane *lane, struct list *errands)
{
    LIST_EACH (link, errands) {
        struct errand *errand = CONTAINER_OF(link, struct errand, link);
        if (errand->saved)
            ledger_save_errand(lane, errand);
    }
}

void engine_rewrite(struct engine *engine)
{
    assert(engine->host.save);
    engine->ledger.rewrite_left = engine->table.bucket_count;
    engine->ledger.sweep_due_us = 0;
    engine->ledger.node_unsaved = true;
    note_drift(engine);
    pauses_save(engine);
    EACH_LANE (lane, engine) {
        for (size_t i = 0; i < lane->link.call_count; i++)
            save_errands_again(lane, &link_call(&lane->link, i)->errands);
        save_errands_again(lane, &lane->errands);
        for (size_t i = 0; i < COUNT_OF(lane->deferred); i++)
            save_errands_again(lane, &lane->deferred[i]);
    }
}

bool engine_is_rewriting(const struct engine *engine)
{
    return engine->ledger.rewrite_left > 0;
}
