/* Reads back the pages that ledger.c describes. They may be from a run with other lanes, or none.
 */
#include "store/engine/state.h"

static bool load_node(struct engine *engine, struct bytes_reader *reader)
{
    struct ticket_key_list *keys = &engine->ticket_keys.agreed;
    size_t key_count = bytes_read(reader, 1);
    if (!key_count || key_count > TICKET_KEYS_MAX)
        return false;
    keys->count = key_count;
    bytes_read_into(reader, keys->keys, key_count * TICKET_KEY_SIZE);

    size_t saved_count = bytes_read(reader, 1);
    for (size_t saved = 0; saved < saved_count; saved++) {
        struct epoch epoch = {0};
        epoch.id = bytes_read(reader, 8);
        epoch.restored = bytes_read(reader, 8);
        epoch.admitted_ms = (int64_t)bytes_read(reader, COUNTER_FIELD_SIZE);
        int64_t offset_us = (int64_t)bytes_read(reader, 8);
        if (offset_us < -engine->now_us || offset_us > engine->now_us)
            return false;
        for (size_t i = saved; i < engine->host.lane_count; i += saved_count) {
            struct lane *lane = &engine->lanes[i];
            lane->epoch = epoch;
            lane->link.offset_us = offset_us;
            lane->sync.returning = true;
            engine->roster.lanes[i].epoch = epoch.id;
        }
    }
    return true;
}

static bool load_roster(struct engine *engine, struct bytes_reader *reader)
{
    size_t len = bytes_read(reader, 4);
    return roster_load(&engine->roster, bytes_read_some(reader, len));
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
    meter->lifetime_ms = timing_lifetime_ms(&timing);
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

static uint64_t load_drain(const struct tally *tally, struct bytes_reader *reader)
{
    return tally->meter->timing.period_ms ? bytes_read(reader, COUNTER_FIELD_SIZE) : 0;
}

static bool load_mirror(struct engine *engine, struct tally *tally, struct bytes_reader *reader)
{
    struct table *table = &engine->table;
    struct mirror *mirror = table_mirror(table, tally);
    size_t lane_count = engine->host.lane_count;
    size_t saved_lane = bytes_read(reader, 1);
    mirror->lane = (uint8_t)(lane_count <= 1           ? 0
                             : saved_lane < lane_count ? saved_lane
                                                       : tally->meter->tag);
    mirror->epoch = bytes_read(reader, 8);
    mirror->debt_id = bytes_read(reader, 8);
    mirror->drain = load_drain(tally, reader);
    table->debtors -= mirror->owed.count > 0;
    bool sound = load_counter(&mirror->seen, reader) && load_counter(&mirror->owed, reader);
    table->debtors += mirror->owed.count > 0;
    if (lane_count)
        reconcile_review(&engine->lanes[mirror->lane], mirror);
    return sound;
}

static bool load_tally(struct engine *engine, struct meter *meter, struct bytes_reader *reader)
{
    struct table *table = &engine->table;
    struct str key = bytes_read_run(reader);
    if (!meter || key.len > POLICY_KEY_MAX)
        return false;
    struct tally *tally = table_tally(table, table_spot(table, meter, key), engine_now_ms(engine));
    tally->barred = false;
    tally->fullness = (uint8_t)bytes_read(reader, 1);
    bool sound = load_counter(&tally->own, reader);
    tally->own_drain = load_drain(tally, reader) & COUNTER_FIELD_MAX;
    sound = sound && (!bytes_read(reader, 1) || load_mirror(engine, tally, reader));
    table_recount(table, tally);
    table_trim(table, engine_moment(engine, NULL));
    return sound;
}

static bool load_pause(struct engine *engine, struct bytes_reader *reader)
{
    int64_t until_ms = (int64_t)bytes_read(reader, COUNTER_FIELD_SIZE);
    pause_learn(engine, bytes_read_run(reader), until_ms, false);
    engine->pauses.own_serial = engine->pauses.serial;
    return true;
}

/* A rewrite that is cut short leaves an errand in the ledger twice, and the next would save both.
 */
static bool is_repeat(struct engine *engine, struct str keys, struct str argument)
{
    uint8_t id[MEMO_ID_SIZE];
    memo_name(&engine->tickets, keys, argument, id);
    bool is_known = memo_get(&engine->tickets, id, engine_now_ms(engine)).len > 0;
    memo_put(&engine->tickets, id, STR("E"), engine_now_ms(engine), MS_PER_MINUTE);
    return is_known;
}

static bool load_errand(struct engine *engine, struct bytes_reader *reader)
{
    size_t lane = bytes_read(reader, 1);
    bool fail_closed = bytes_read(reader, 1);
    int64_t keep_until_ms = (int64_t)bytes_read(reader, COUNTER_FIELD_SIZE);
    struct str keys = bytes_read_run(reader);
    struct str argument = bytes_read_run(reader);
    struct bytes_reader names = {keys, false};
    for (size_t count = 0; names.rest.len && !names.failed; count++)
        names.failed = !bytes_read_run(&names).len || count > 2 * (size_t)POLICY_LIMITS_MAX;
    if (!argument.len || names.failed)
        return false;

    /* Its keys are named for the lanes that it was made under. */
    size_t lane_count = engine->host.lane_count;
    if (lane == LEDGER_ONLY_LANE ? lane_count != 1 : lane_count == 1 || lane >= lane_count)
        return true;
    if (is_repeat(engine, keys, argument))
        return true;
    struct errand *errand = errand_new((enum errand_kind)argument.data[0]);
    buf_add(&errand->argument, str_skip(argument, 1));
    buf_add(&errand->keys, keys);
    errand->fail_closed = fail_closed;
    errand->keep_until_ms = keep_until_ms;
    errand->saved = true;
    errand_defer(&engine->lanes[lane == LEDGER_ONLY_LANE ? 0 : lane], errand);
    return true;
}

bool engine_load(struct engine *engine, struct str page, int64_t now_us, struct error *error)
{
    engine->now_us = MAX(engine->now_us, now_us);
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
        else if (type == RECORD_PAUSE)
            sound = load_pause(engine, &reader);
        else if (type == RECORD_ERRAND)
            sound = load_errand(engine, &reader);
        if (!sound || reader.failed)
            return error_set(error, "a record is malformed");
    }
    /* A tally may have been read before the record of a later epoch. */
    EACH_LANE (lane, engine)
        reconcile_review_all(lane);
    return true;
}
