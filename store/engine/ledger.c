/* What the engine saves so that a restart grants no fresh quota, and the sweep that goes with it.
 *
 * A page is a version[1] and then records, each a type[1] and its fields (store/script.h has the
 * notation). A record holds the whole state of its subject, so the last one read is the truth.
 *
 *     node     epoch[8] restored[8] admitted_ms[6] offset_us[8]
 *     roster   length[4], then what roster_save() writes
 *     meter    id (a run) timing fail_closed[1]
 *     tally    of the last meter: key (a run) fullness[1] own (a run) mirrored[1],
 *              and if so: epoch[8] debt[8] seen (a run) owed (a run)
 *
 * Local spending, a fail-closed admission and a key's exhaustion are saved before their replies.
 * Anything else that was seen waits for the sweep, as Redis and the other nodes hold it too. */
#include <assert.h>

#include "base/mem.h"
#include "store/engine/state.h"

enum {
    LEDGER_VERSION = 1,
    PAGE_SIZE_GOAL = 1024 * 1024,
    SWEEP_STEP_BUCKETS = 2048, /* a fraction of a millisecond, in a full table */
    SWEEP_LAP_MS = 10000,
    REWRITE_LAP_MS = 2000,
};

enum record { RECORD_NODE = 1, RECORD_ROSTER, RECORD_METER, RECORD_TALLY };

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
    bytes_add(out, 8, engine->epoch.id);
    bytes_add(out, 8, engine->epoch.restored);
    bytes_add(out, COUNTER_FIELD_SIZE, (uint64_t)engine->epoch.admitted_ms);
    bytes_add(out, 8, (uint64_t)engine->link.offset_us);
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
    bytes_add(out, 1, tally->mirror != NULL);
    if (tally->mirror) {
        bytes_add(out, 8, tally->mirror->epoch);
        bytes_add(out, 8, tally->mirror->debt_id);
        counter_encode(&tally->mirror->seen, out);
        counter_encode(&tally->mirror->owed, out);
    }
    tally->unsaved = false;
    if (out->len >= PAGE_SIZE_GOAL)
        end_page(engine);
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
    engine->ledger.node_unsaved |= engine->epoch.id != 0;
    engine->roster.changes += engine->roster.peers.count > 0;
}

static void sweep(struct engine *engine)
{
    struct ledger *ledger = &engine->ledger;
    size_t buckets = engine->table.bucket_count;
    size_t step = engine->table.count ? SWEEP_STEP_BUCKETS : buckets;
    step = MIN(step, buckets - ledger->sweep_at);
    table_sweep(&engine->table, ledger->sweep_at, ledger->sweep_at + step, engine_moment(engine),
                visit, engine);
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
        table_sweep(&engine->table, 0, engine->table.bucket_count, engine_moment(engine), visit,
                    engine);
    note_drift(engine);
    ledger_flush(engine);
    buf_free(&engine->ledger.page);
    free(engine->ledger.urgent.items);
}

void engine_rewrite(struct engine *engine)
{
    assert(engine->host.save);
    engine->ledger.rewrite_left = engine->table.bucket_count;
    engine->ledger.sweep_due_us = 0;
    note_drift(engine);
}

bool engine_is_rewriting(const struct engine *engine)
{
    return engine->ledger.rewrite_left > 0;
}

static bool load_node(struct engine *engine, struct bytes_reader *reader)
{
    engine->roster.epoch = engine->epoch.id = bytes_read(reader, 8);
    engine->epoch.restored = bytes_read(reader, 8);
    engine->epoch.admitted_ms = (int64_t)bytes_read(reader, COUNTER_FIELD_SIZE);
    engine->link.offset_us = (int64_t)bytes_read(reader, 8);
    /* Redis may have been rewound while this node was down. */
    engine->sync.returning = true;
    return true;
}

static bool load_roster(struct engine *engine, struct bytes_reader *reader)
{
    struct str saved = {NULL, bytes_read(reader, 4)};
    if (saved.len > reader->rest.len)
        return false;
    saved.data = reader->rest.data;
    reader->rest = str_skip(reader->rest, saved.len);
    return roster_load(&engine->roster, saved);
}

static struct meter *load_meter(struct engine *engine, struct bytes_reader *reader)
{
    struct timing timing;
    struct str id = bytes_read_run(reader);
    bool sound = timing_decode(&timing, reader);
    bool fail_closed = bytes_read(reader, 1);
    if (!sound || reader->failed || !id.len)
        return NULL;
    struct meter *meter = table_meter(&engine->table, id);
    meter->timing = timing;
    meter->fail_closed = fail_closed;
    return meter;
}

static bool load_counter(struct counter *counter, struct bytes_reader *reader)
{
    struct str stored = bytes_read_run(reader);
    if (!counter_is_encoding(stored))
        return false;
    counter_decode(counter, stored);
    return true;
}

static bool load_tally(struct engine *engine, struct meter *meter, struct bytes_reader *reader)
{
    struct table *table = &engine->table;
    struct str key = bytes_read_run(reader);
    if (!meter || key.len > POLICY_KEY_MAX)
        return false;
    struct tally *tally = table_tally(table, meter, key, engine_moment(engine).node_ms);
    tally->barred = false;
    tally->fullness = (uint8_t)bytes_read(reader, 1);
    bool sound = load_counter(&tally->own, reader);
    if (bytes_read(reader, 1)) {
        struct mirror *mirror = table_mirror(table, tally);
        table->debtors -= mirror->owed.count > 0;
        mirror->epoch = bytes_read(reader, 8);
        mirror->debt_id = bytes_read(reader, 8);
        sound = sound && load_counter(&mirror->seen, reader) && load_counter(&mirror->owed, reader);
        table->debtors += mirror->owed.count > 0;
        settle_review(engine, mirror);
    }
    table_recount(table, tally);
    table_trim(table, engine_moment(engine));
    return sound;
}

bool engine_load(struct engine *engine, struct str page, int64_t now_us, struct error *error)
{
    engine->now_us = now_us;
    struct bytes_reader reader = {page, false};
    unsigned version = (unsigned)bytes_read(&reader, 1);
    if (version != LEDGER_VERSION)
        return error_set(error, "its format is version %u, and this release reads version %d",
                         version, LEDGER_VERSION);

    struct meter *meter = NULL;
    while (reader.rest.len) {
        uint64_t type = bytes_read(&reader, 1);
        bool sound = false;
        if (type == RECORD_NODE)
            sound = load_node(engine, &reader);
        else if (type == RECORD_ROSTER)
            sound = load_roster(engine, &reader);
        else if (type == RECORD_METER)
            sound = (meter = load_meter(engine, &reader)) != NULL;
        else if (type == RECORD_TALLY)
            sound = load_tally(engine, meter, &reader);
        if (!sound || reader.failed)
            return error_set(error, "a record is malformed");
    }
    /* A tally may have been read before the record of a later epoch. */
    settle_review_all(engine);
    return true;
}
