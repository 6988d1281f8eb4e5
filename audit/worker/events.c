#include "audit/worker/events.h"

#include <sodium.h>

#include "audit/worker/rows.h"

/* Every worker inserts in the order of the ids, which keeps them from deadlock. */
static const char settlements_sql[] =
    "WITH added AS ("
    "  INSERT INTO sentinel.settlements"
    "  SELECT id, sentinel.from_ms(ms), node, client, nullif(caller, ''), source,"
    "    sentinel.from_ms(decided_ms), reserved, cost"
    "  FROM unnest($1::uuid[], $2::bigint[], $3::text[], $4::text[], $5::text[], $6::text[],"
    "    $7::bigint[], $8::jsonb[], $9::jsonb[]) WITH ORDINALITY"
    "    new (id, ms, node, client, caller, source, decided_ms, reserved, cost, position)"
    "  ORDER BY id, position ON CONFLICT DO NOTHING RETURNING *)"
    " SELECT client, (extract(epoch FROM date_trunc('minute', decided_at, 'UTC')) * 1000)::bigint,"
    "   coalesce(caller, ''), source, key, 0, 0, sum(value::numeric - (reserved -> key)::numeric)"
    " FROM added, jsonb_each(cost) WHERE value <> reserved -> key GROUP BY 1, 2, 3, 4, 5";

static const char others_sql[] =
    "INSERT INTO sentinel.events"
    " SELECT nullif(id, '')::uuid, sentinel.from_ms(ms), node, client, nullif(caller, ''), kind,"
    "   sentinel.from_ms(until_ms), nullif(key, ''), nullif(author, '')"
    " FROM unnest($1::text[], $2::bigint[], $3::text[], $4::text[], $5::text[], $6::text[],"
    "   $7::bigint[], $8::text[], $9::text[])"
    "   new (id, ms, node, client, caller, kind, until_ms, key, author)";

void events_init(struct events *events)
{
    *events = (struct events){.settlements.width = 9, .others.width = 9};
}

void events_free(struct events *events)
{
    columns_free(&events->settlements);
    columns_free(&events->others);
}

static void add_amounts(struct columns *columns, const Journal__Event *event,
                        const uint64_t *amounts)
{
    struct str units[RECORD_UNITS_MAX];
    for (size_t i = 0; i < event->n_units; i++)
        units[i] = batch_text(event->units[i]);
    struct buf json = {0};
    rows_format_amounts(&json, units, amounts, event->n_units);
    columns_add_text(columns, buf_str(&json));
    buf_free(&json);
}

void events_add(struct events *events, const char *node, const Journal__Event *event)
{
    bool settles = event->kind == JOURNAL__EVENT__KIND__SETTLEMENT;
    struct columns *row = settles ? &events->settlements : &events->others;
    char id[2 * RECORD_ID_SIZE + 1];
    columns_add_text(row, str_from(sodium_bin2hex(id, sizeof id, event->id.data, event->id.len)));
    columns_add_number(row, (uint64_t)event->at_ms);
    columns_add_text(row, str_from(node));
    columns_add_text(row, batch_text(event->client));
    columns_add_text(row, batch_text(event->caller));
    if (settles) {
        columns_add_text(row, batch_text(event->source));
        columns_add_number(row, (uint64_t)event->decided_ms);
        add_amounts(row, event, event->reserved);
        add_amounts(row, event, event->costs);
    } else {
        columns_add_text(row, event->id.len ? STR("renewal") : STR("pause"));
        columns_add_number(row, (uint64_t)event->until_ms);
        columns_add_text(row, batch_text(event->key));
        columns_add_text(row, batch_text(event->author));
    }
}

bool events_send(struct events *events, struct postgres *postgres, struct columns *counts,
                 struct error *error)
{
    if (!columns_send(&events->others, postgres, others_sql, error))
        return false;
    if (!events->settlements.cell_count)
        return true;
    PGresult *changes = columns_query(&events->settlements, postgres, settlements_sql, error);
    if (!changes)
        return false;
    for (int row = 0; row < PQntuples(changes); row++)
        for (int column = 0; column < PQnfields(changes); column++)
            columns_add_text(counts, postgres_text(changes, row, column));
    PQclear(changes);
    return true;
}
