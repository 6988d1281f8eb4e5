#include "audit/worker/shipment.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/units.h"

/* Either takes PostgreSQL a second or so. */
enum { ROW_BYTES_MAX = 80 * 1024 * 1024, UPSERTS_MAX = 60000 };

static const char bookmark_sql[] =
    "INSERT INTO sentinel.journals AS j (id, shipped_offset, shipped_decisions) VALUES ($1, $2, $3)"
    " ON CONFLICT (id) DO UPDATE SET closed = j.closed"
    " RETURNING shipped_offset, shipped_decisions,"
    "   (extract(epoch FROM shipped_until) * 1000)::bigint, closed::int";

/* Segments are removed on the strength of this commit, so it must be durable on any server. */
static const char advance_sql[] =
    "UPDATE sentinel.journals SET shipped_offset = $4, shipped_decisions = $5,"
    "   shipped_until = sentinel.from_ms($6), closed = closed OR $7,"
    "   node = coalesce($8, node)"
    " WHERE id = $1 AND shipped_offset = $2 AND shipped_decisions = $3"
    " RETURNING CASE WHEN current_setting('synchronous_commit') = 'off'"
    "   THEN set_config('synchronous_commit', 'local', true) END";

static const char gaps_sql[] =
    "INSERT INTO sentinel.gaps AS g"
    " SELECT sentinel.from_ms(first_ms / 60000 * 60000), j.id, cause, j.node,"
    "   sentinel.from_ms(min(first_ms)), sentinel.from_ms(max(last_ms)), sum(decisions)"
    " FROM unnest($1::text[], $2::text[], $3::bigint[], $4::bigint[], $5::bigint[])"
    "   new (id, cause, first_ms, last_ms, decisions) JOIN sentinel.journals j USING (id)"
    " GROUP BY 1, 2, 3, 4"
    " ON CONFLICT (minute, journal, cause) DO UPDATE SET"
    "   started_at = least(g.started_at, excluded.started_at),"
    "   ended_at = greatest(g.ended_at, excluded.ended_at),"
    "   decisions = g.decisions + excluded.decisions";

/* All workers add to the same rows. Taking them in one order keeps them from deadlock. */
#define ADD_COUNTS(table, span_ms)                                                                 \
    " INSERT INTO sentinel." table " AS c"                                                         \
    " SELECT client, sentinel.from_ms(ms / " span_ms " * " span_ms "), caller, source, unit,"      \
    "   sum(allowed), sum(denied), sum(charged)"                                                   \
    " FROM new GROUP BY 1, 2, 3, 4, 5 ORDER BY 1, 2, 3, 4, 5"                                      \
    " ON CONFLICT (client, at, caller, source, unit) DO UPDATE SET"                                \
    "   allowed = c.allowed + excluded.allowed, denied = c.denied + excluded.denied,"              \
    "   charged = c.charged + excluded.charged"

/* clang-format off */
static const char counts_sql[] =
    "WITH new (client, ms, caller, source, unit, allowed, denied, charged) AS ("
    "   SELECT * FROM unnest($1::text[] COLLATE \"C\", $2::bigint[], $3::text[], $4::text[],"
    "     $5::text[], $6::bigint[], $7::bigint[], $8::numeric[])),"
    " minutes AS (" ADD_COUNTS("counts_by_minute", "60000") ")"
    ADD_COUNTS("counts_by_hour", "3600000");
/* clang-format on */

#define NEW_REFUSALS                                                                               \
    "(SELECT client, sentinel.from_ms(ms / 3600000 * 3600000) AS at, key, denied"                  \
    " FROM unnest($1::text[], $2::bigint[], $3::text[], $4::bigint[])"                             \
    "   new (client, ms, key, denied)) new"

static const char refusals_sql[] =
    "INSERT INTO sentinel.refusals_by_hour AS r SELECT client, at, key, sum(denied)"
    " FROM " NEW_REFUSALS " GROUP BY 1, 2, 3 ORDER BY 1, 2, 3"
    " ON CONFLICT (client, at, key) DO UPDATE SET denied = r.denied + excluded.denied";

/* A client keeps its 200 most refused keys of each hour. */
static const char trim_refusals_sql[] =
    "DELETE FROM sentinel.refusals_by_hour WHERE ctid = ANY (ARRAY("
    "  SELECT ctid FROM sentinel.refusals_by_hour WHERE ctid = ANY (ARRAY("
    "    SELECT r.ctid FROM (SELECT DISTINCT client, at FROM " NEW_REFUSALS ") hours, LATERAL ("
    "      SELECT ctid FROM sentinel.refusals_by_hour WHERE client = hours.client AND at = hours.at"
    "      ORDER BY denied DESC OFFSET 200) r))"
    "  FOR UPDATE SKIP LOCKED))";

struct journal_name {
    char text[sizeof "0123456789abcdef"];
};

static struct journal_name name_journal(uint64_t journal_id)
{
    struct journal_name name;
    (void)snprintf(name.text, sizeof name.text, "%016" PRIx64, journal_id);
    return name;
}

static struct postgres_number number(uint64_t value)
{
    return postgres_number((int64_t)value);
}

bool bookmark_load(struct bookmark *bookmark, struct postgres *postgres,
                   const struct segment *segment, struct error *error)
{
    PGresult *row = postgres_query(postgres, bookmark_sql,
                                   PARAMS(name_journal(segment->journal_id).text,
                                          number(segment->start.offset).text,
                                          number(segment->start.decisions).text),
                                   error);
    if (!row)
        return false;
    *bookmark = (struct bookmark){
        .journal_id = segment->journal_id,
        .position = {(uint64_t)postgres_integer(row, 0, 0), (uint64_t)postgres_integer(row, 0, 1)},
        .until_ms = postgres_integer(row, 0, 2),
        .closed = postgres_integer(row, 0, 3),
    };
    PQclear(row);
    return true;
}

void shipment_init(struct shipment *shipment, const struct bookmark *from)
{
    *shipment = (struct shipment){
        .from = *from,
        .to = *from,
        .day_ms = -1,
        .rows = rows_new(),
        .gaps = {.width = 5},
    };
    tally_init(&shipment->tally);
    events_init(&shipment->events);
}

void shipment_free(struct shipment *shipment)
{
    columns_free(&shipment->gaps);
    events_free(&shipment->events);
    tally_free(&shipment->tally);
    rows_free(shipment->rows);
    buf_free(&shipment->node);
    buf_free(&shipment->days_ms);
}

static void add_gap(struct shipment *shipment, const char *cause, int64_t first_ms, int64_t last_ms,
                    uint64_t decisions)
{
    struct journal_name name = name_journal(shipment->from.journal_id);
    columns_add_text(&shipment->gaps, str_from(name.text));
    columns_add_text(&shipment->gaps, str_from(cause));
    columns_add_number(&shipment->gaps, (uint64_t)first_ms);
    columns_add_number(&shipment->gaps, (uint64_t)last_ms);
    columns_add_number(&shipment->gaps, decisions);
}

void shipment_expect(struct shipment *shipment, uint64_t decisions, int64_t at_ms)
{
    struct bookmark *to = &shipment->to;
    uint64_t missed = decisions - MIN(decisions, to->position.decisions);
    if (missed || shipment->missing)
        add_gap(shipment, "lost", to->until_ms ? MIN(to->until_ms, at_ms) : at_ms, at_ms, missed);
    to->position.decisions += missed;
    shipment->missing = false;
}

static void add_run(struct shipment *shipment, struct batch_reader *reader, uint32_t size)
{
    const struct record *record = &reader->record;
    int64_t day_ms = record->at_ms - record->at_ms % MS_PER_DAY;
    if (day_ms != shipment->day_ms)
        buf_add(&shipment->days_ms, (struct str){(const char *)&day_ms, sizeof day_ms});
    shipment->day_ms = day_ms;
    struct total *total = tally_get(&shipment->tally, &record->labels, record->at_ms);
    total_count(total, record, size);
    rows_begin_run(shipment->rows, buf_str(&shipment->node), record);
    for (uint32_t i = 0; i < size; i++) {
        batch_reader_next_decision(reader);
        rows_add(shipment->rows, record);
        if (!record->allowed)
            tally_refuse_key(&shipment->tally, total, record->key, 1);
    }
}

void shipment_add(struct shipment *shipment, const Journal__Batch *batch)
{
    if (!shipment->batch_count++)
        buf_printf(&shipment->node, "%s", batch->node);
    shipment_expect(shipment, batch->decisions_before, batch->written_ms);

    struct batch_reader reader = {.batch = batch};
    for (uint32_t size; (size = batch_reader_next_run(&reader));)
        add_run(shipment, &reader, size);
    batch_read_totals(batch, &shipment->tally);
    for (size_t i = 0; i < batch->n_events; i++)
        events_add(&shipment->events, batch->node, batch->events[i]);
    for (size_t i = 0; i < batch->n_gaps; i++) {
        const Journal__Gap *gap = batch->gaps[i];
        add_gap(shipment, gap->cause, gap->first_ms, gap->last_ms, gap->decisions);
    }

    shipment->to.position.decisions += batch->decisions;
    shipment->to.until_ms = batch->written_ms; /* which falls if the clock is set back */
    shipment->to.closed |= batch->last != 0;
}

bool shipment_is_full(const struct shipment *shipment)
{
    const struct events *events = &shipment->events;
    size_t cells = events->settlements.cell_count + events->others.cell_count;
    return rows_size(shipment->rows) >= ROW_BYTES_MAX ||
           tally_size(&shipment->tally) + cells / COLUMNS_MAX >= UPSERTS_MAX;
}

static void add_counts(struct columns *counts, const struct total *total)
{
    for (size_t i = 0; i < total->labels.unit_count; i++) {
        columns_add_text(counts, total->labels.client);
        columns_add_number(counts, (uint64_t)total->minute_ms);
        columns_add_text(counts, total->labels.caller);
        columns_add_text(counts, total->labels.source);
        columns_add_text(counts, total->labels.units[i]);
        columns_add_number(counts, i ? 0 : total->allowed);
        columns_add_number(counts, i ? 0 : total->denied);
        columns_add_number(counts, total->charged[i]);
    }
}

static void add_refusals(struct columns *refusals, const struct total *total)
{
    size_t cursor = 0;
    for (const struct refused_key *key; (key = map_next(&total->refused_keys, &cursor));) {
        columns_add_text(refusals, total->labels.client);
        columns_add_number(refusals, (uint64_t)total->minute_ms);
        columns_add_text(refusals, key->key);
        columns_add_number(refusals, key->count);
    }
}

/* What other workers also write is encoded beforehand, so that they never wait while we compute. */
struct delivery {
    struct shipment *shipment;
    struct columns counts, refusals;
    bool advanced, overtaken;
};

static bool advance(struct delivery *delivery, struct postgres *postgres, struct error *error)
{
    const struct shipment *shipment = delivery->shipment;
    const struct bookmark *from = &shipment->from;
    const struct bookmark *to = &shipment->to;
    PGresult *result = postgres_query(
        postgres, advance_sql,
        PARAMS(name_journal(from->journal_id).text, number(from->position.offset).text,
               number(from->position.decisions).text, number(to->position.offset).text,
               number(to->position.decisions).text, postgres_number(to->until_ms).text,
               to->closed ? "true" : "false", shipment->node.data),
        error);
    if (!result)
        return false;
    delivery->advanced = PQntuples(result) > 0;
    delivery->overtaken = !delivery->advanced;
    PQclear(result);
    return delivery->advanced || error_set(error, "another worker has shipped these records");
}

static bool deliver(struct postgres *postgres, void *context, struct error *error)
{
    struct delivery *delivery = context;
    struct shipment *shipment = delivery->shipment;
    /* What other nodes' workers also write comes last, so that they wait the least. */
    return advance(delivery, postgres, error) && rows_send(shipment->rows, postgres, error) &&
           columns_send(&shipment->gaps, postgres, gaps_sql, error) &&
           events_send(&shipment->events, postgres, &delivery->counts, error) &&
           columns_send(&delivery->counts, postgres, counts_sql, error) &&
           columns_send(&delivery->refusals, postgres, refusals_sql, error) &&
           columns_send(&delivery->refusals, postgres, trim_refusals_sql, error);
}

enum shipment_fate shipment_commit(struct shipment *shipment, struct postgres *postgres,
                                   struct error *error)
{
    struct delivery delivery = {
        .shipment = shipment,
        .counts = {.width = 8},
        .refusals = {.width = 4},
    };
    LIST_EACH (link, &shipment->tally.totals) {
        add_counts(&delivery.counts, CONTAINER_OF(link, struct total, link));
        add_refusals(&delivery.refusals, CONTAINER_OF(link, struct total, link));
    }
    bool ok = postgres_transaction(postgres, deliver, &delivery, error);
    columns_free(&delivery.counts);
    columns_free(&delivery.refusals);
    if (ok)
        return SHIPMENT_COMMITTED;
    if (delivery.overtaken)
        return SHIPMENT_OVERTAKEN;
    /* A server near the end of its transaction ids refuses the first write as if for a value. */
    return delivery.advanced && postgres_blames_data(postgres) ? SHIPMENT_REFUSED
                                                               : SHIPMENT_UNKNOWN;
}
