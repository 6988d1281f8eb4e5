#include "audit/events.h"

#include <assert.h>
#include <sodium.h>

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

static ProtobufCBinaryData to_bytes(struct str text)
{
    return (ProtobufCBinaryData){text.len, (uint8_t *)text.data};
}

static struct str from_bytes(ProtobufCBinaryData bytes)
{
    return (struct str){(const char *)bytes.data, bytes.len};
}

void event_encode(const struct event *event, struct buf *out)
{
    static const Journal__Event__Kind kinds[] = {[EVENT_SETTLEMENT] =
                                                     JOURNAL__EVENT__KIND__SETTLEMENT,
                                                 [EVENT_RENEWAL] = JOURNAL__EVENT__KIND__RENEWAL,
                                                 [EVENT_PAUSE] = JOURNAL__EVENT__KIND__PAUSE};
    const struct labels *labels = &event->labels;
    ProtobufCBinaryData units[RECORD_UNITS_MAX];
    assert(labels->unit_count <= RECORD_UNITS_MAX);
    for (size_t i = 0; i < labels->unit_count; i++)
        units[i] = to_bytes(labels->units[i]);

    Journal__Event message = JOURNAL__EVENT__INIT;
    message.kind = kinds[event->kind];
    message.at_ms = event->at_ms;
    message.client = to_bytes(labels->client);
    message.caller = to_bytes(labels->caller);
    message.id = (ProtobufCBinaryData){event->id ? RECORD_ID_SIZE : 0, (uint8_t *)event->id};
    message.decided_ms = event->decided_ms;
    message.source = to_bytes(labels->source);
    message.n_units = message.n_reserved = message.n_costs = labels->unit_count;
    message.units = units;
    message.reserved = (uint64_t *)event->reserved;
    message.costs = (uint64_t *)event->costs;
    message.until_ms = event->until_ms;
    message.key = to_bytes(event->key);
    message.author = to_bytes(event->author);

    Journal__Batch batch = JOURNAL__BATCH__INIT;
    batch.n_events = 1;
    batch.events = (Journal__Event *[]){&message};
    char *room = buf_reserve(out, journal__batch__get_packed_size(&batch));
    out->len += journal__batch__pack(&batch, (uint8_t *)room);
}

bool event_is_consistent(const Journal__Event *event)
{
    return event->id.len == (event->kind == JOURNAL__EVENT__KIND__PAUSE ? 0 : RECORD_ID_SIZE) &&
           event->n_reserved == event->n_units && event->n_costs == event->n_units;
}

void events_init(struct events *events)
{
    *events = (struct events){.settlements.width = 9, .others.width = 9};
}

void events_free(struct events *events)
{
    columns_free(&events->settlements);
    columns_free(&events->others);
}

/* The names of units need no escaping. */
static void add_amounts(struct columns *columns, const Journal__Event *event,
                        const uint64_t *amounts)
{
    struct buf json = {0};
    buf_add_char(&json, '{');
    for (size_t i = 0; i < event->n_units; i++) {
        buf_add(&json, i ? STR(",\"") : STR("\""));
        buf_add(&json, from_bytes(event->units[i]));
        buf_add(&json, STR("\":"));
        buf_add_decimal(&json, amounts[i]);
    }
    buf_add_char(&json, '}');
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
    columns_add_text(row, from_bytes(event->client));
    columns_add_text(row, from_bytes(event->caller));
    if (settles) {
        columns_add_text(row, from_bytes(event->source));
        columns_add_number(row, (uint64_t)event->decided_ms);
        add_amounts(row, event, event->reserved);
        add_amounts(row, event, event->costs);
    } else {
        columns_add_text(row, event->id.len ? STR("renewal") : STR("pause"));
        columns_add_number(row, (uint64_t)event->until_ms);
        columns_add_text(row, from_bytes(event->key));
        columns_add_text(row, from_bytes(event->author));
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
