#include "audit/export.h"

enum { CLIENTS_PER_QUERY = 100, REPORT_EXPORT_ROWS_MAX = 100000 };

static const struct dimension {
    const char *name;
    const char *value;
} dimensions[] = {
    {"client", "client"},
    {"day", "at::date"},
    {"caller", "nullif(caller, '')"},
    {"source", "source"},
};

/* Hops from one name to the next along the index, instead of reading every row. */
static const char clients_sql[] =
    "WITH RECURSIVE names (name) AS ("
    "  SELECT min(client) FROM sentinel.counts_by_hour WHERE $1::text IS NULL OR client = $1"
    "  UNION ALL"
    "  SELECT (SELECT min(client) FROM sentinel.counts_by_hour WHERE client > name)"
    "  FROM names WHERE name IS NOT NULL AND $1 IS NULL)"
    " SELECT name FROM names WHERE name IS NOT NULL";

static const char units_sql[] =
    "SELECT unit FROM ("
    "  SELECT unit FROM sentinel.counts_by_hour"
    "  WHERE ($1::text IS NULL OR client = $1) AND unit <> 'requests'"
    "    AND at > $2::timestamptz - interval '1 hour' AND at < $3"
    "  UNION SELECT 'requests') units ORDER BY unit <> 'requests', unit";

/* A live worker says every few seconds how far it has come. */
static const char warnings_sql[] =
    "(SELECT format('node %s may have records that are not shipped: none has come since %s',"
    "    coalesce(nullif(node, ''), '(unknown)'),"
    "    coalesce(date_trunc('second', min(shipped_until))::text, 'it started'))"
    "  FROM sentinel.journals WHERE NOT closed"
    "    AND coalesce(shipped_until, '-infinity') < least($2::timestamptz, now() - interval '15s')"
    "  GROUP BY node ORDER BY node)"
    " UNION ALL"
    " (SELECT format('node %s recorded a gap between %s and %s (%s): %s', node,"
    "    date_trunc('second', min(started_at)), date_trunc('second', max(ended_at)), cause,"
    "    CASE WHEN cause = 'events_lost'"
    "      THEN sum(decisions) || ' settlements, renewals or pauses are missing'"
    "      WHEN cause <> 'lost' THEN sum(decisions) || ' decisions are counted but have no row'"
    "      ELSE coalesce(nullif(sum(decisions), 0)::text, 'some') || ' decisions are missing' END)"
    "  FROM sentinel.gaps WHERE minute < $2 AND ended_at >= $1"
    "  GROUP BY node, cause ORDER BY node, cause)";

struct export_state {
    struct postgres *postgres;
    const struct report_request *request;
    struct export_sink *sink;
    struct period period;
    bool json;
    const struct dimension *by[COUNT_OF(dimensions)];
    int by_count;
    PGresult *clients, *units;
    struct buf sql, text;
    bool has_rows;
};

bool export_is_json(const struct report_request *request)
{
    return request->format && str_equal_fold(str_from(request->format), STR("json"));
}

static bool read_request(struct export_state *state, struct error *error)
{
    const struct report_request *request = state->request;
    state->json = export_is_json(request);
    if (request->format && !state->json && !str_equal_fold(str_from(request->format), STR("csv")))
        return error_field(error, "format", "must be csv or json");

    bool wanted[COUNT_OF(dimensions)] = {true};
    for (struct str rest = str_from(request->by ? request->by : ""); rest.len;) {
        struct str name = str_trim(str_split(&rest, ','));
        size_t i = 0;
        while (i < COUNT_OF(dimensions) && !str_equal_fold(name, str_from(dimensions[i].name)))
            i++;
        if (i == COUNT_OF(dimensions))
            return error_field(error, "by", "\"%.*s\" is not day, caller or source", STR_ARG(name));
        wanted[i] = true;
    }
    for (size_t i = 0; i < COUNT_OF(dimensions); i++)
        if (wanted[i])
            state->by[state->by_count++] = &dimensions[i];
    return true;
}

/* Its columns are the dimensions, allowed, denied, and then what was charged: for CSV a column for
 * each unit, and for JSON one object. */
static void compose_query(struct export_state *state)
{
    struct buf names = {0};
    struct buf *sql = &state->sql;
    buf_printf(sql, "WITH by_unit AS (SELECT ");
    for (int i = 0; i < state->by_count; i++) {
        buf_printf(sql, "%s AS \"%s\", ", state->by[i]->value, state->by[i]->name);
        buf_printf(&names, "%s\"%s\"", i ? ", " : "", state->by[i]->name);
    }
    buf_printf(sql,
               "unit, sum(allowed) AS allowed, sum(denied) AS denied, sum(charged) AS charged"
               " FROM sentinel.%s WHERE client = ANY (string_to_array($1, ','))"
               "  AND at >= $2 AND at < $3"
               "  AND ($4::text IS NULL OR caller = $4) AND ($5::text IS NULL OR source = $5)"
               " GROUP BY %s, unit),"
               " sums AS (SELECT %s, sum(allowed) AS allowed, sum(denied) AS denied,"
               "  jsonb_object_agg(unit, charged) AS charged FROM by_unit GROUP BY %s)",
               state->period.counts_table, names.data, names.data, names.data);
    if (state->json) {
        buf_printf(sql, " SELECT to_json(sums)");
    } else {
        buf_printf(sql, " SELECT %s, allowed, denied", names.data);
        /* Quotes are not among the characters of a unit's name. */
        for (int i = 0; i < PQntuples(state->units); i++)
            buf_printf(sql, ", coalesce(charged->>'%s', '0')",
                       postgres_text(state->units, i, 0).data);
    }
    buf_printf(sql, " FROM sums ORDER BY %s LIMIT nullif($6::bigint, 0) + 1", names.data);
    buf_free(&names);
}

/* A CSV cell that a spreadsheet will show as text, and never run. */
static void add_text_cell(struct buf *out, struct str text)
{
    struct str trimmed = str_trim(text);
    bool is_formula = (text.len && strchr("\t\r\n", text.data[0])) ||
                      (trimmed.len && strchr("=+-@", trimmed.data[0]));
    bool needs_quotes = is_formula;
    for (size_t i = 0; i < text.len; i++)
        needs_quotes |= strchr("\",;\t\r\n", text.data[i]) != NULL;
    if (!needs_quotes) {
        buf_add(out, text);
        return;
    }
    buf_add(out, is_formula ? STR("\"'") : STR("\""));
    for (size_t i = 0; i < text.len; i++) {
        if (text.data[i] == '"')
            buf_add_char(out, '"');
        buf_add_char(out, text.data[i]);
    }
    buf_add_char(out, '"');
}

static void add_header(struct export_state *state)
{
    if (state->json) {
        buf_add_char(&state->text, '[');
        return;
    }
    for (int i = 0; i < state->by_count; i++)
        buf_printf(&state->text, "%s,", state->by[i]->name);
    buf_printf(&state->text, "allowed,denied");
    for (int i = 0; i < PQntuples(state->units); i++)
        buf_printf(&state->text, ",charged_%s", postgres_text(state->units, i, 0).data);
    buf_add_char(&state->text, '\n');
}

static void add_row(struct export_state *state, const PGresult *rows, int row)
{
    if (state->json) {
        buf_add(&state->text, state->has_rows ? STR(",\n") : STR("\n"));
        buf_add(&state->text, postgres_text(rows, row, 0));
    } else {
        for (int column = 0; column < PQnfields(rows); column++) {
            struct str cell = postgres_text(rows, row, column);
            if (column < state->by_count)
                add_text_cell(&state->text, cell);
            else
                buf_add(&state->text, cell); /* a number, whose minus sign must stay one */
            buf_add_char(&state->text, column + 1 < PQnfields(rows) ? ',' : '\n');
        }
    }
    state->has_rows = true;
}

static bool add_clients(struct export_state *state, int first, int past, struct error *error)
{
    struct buf names = {0};
    for (int i = first; i < past; i++)
        buf_printf(&names, "%s,", postgres_text(state->clients, i, 0).data);
    size_t rows_max = state->sink->rows_max;
    PGresult *rows = postgres_query(state->postgres, state->sql.data,
                                    PARAMS(names.data, state->period.from, state->period.to,
                                           state->request->caller, state->request->source,
                                           postgres_number((int64_t)rows_max).text),
                                    error);
    buf_free(&names);
    bool ok = rows != NULL;
    if (ok && rows_max && (size_t)PQntuples(rows) > rows_max)
        ok = error_field(error, "by", "gives over %zu rows: use `sentinel export`", rows_max);
    for (int row = 0; ok && row < PQntuples(rows); row++)
        add_row(state, rows, row);
    PQclear(rows);
    return ok;
}

static bool write_all(struct export_state *state, struct error *error)
{
    compose_query(state);
    add_header(state);
    int count = PQntuples(state->clients);
    int done = 0;
    do {
        int past = MIN(done + CLIENTS_PER_QUERY, count);
        if (!add_clients(state, done, past, error))
            return false;
        done = past;
        if (done == count && state->json)
            buf_add(&state->text, STR("\n]\n"));
        if (!state->sink->write(state->sink, buf_str(&state->text), (size_t)done, (size_t)count,
                                error))
            return false;
        state->text.len = 0;
    } while (done < count);
    return true;
}

static bool give_warnings(const struct export_state *state, struct error *error)
{
    if (!state->sink->warn)
        return true;
    PGresult *rows = postgres_query(state->postgres, warnings_sql,
                                    PARAMS(state->period.from, state->period.to), error);
    if (!rows)
        return false;
    for (int row = 0; row < PQntuples(rows); row++)
        state->sink->warn(state->sink, postgres_text(rows, row, 0).data);
    PQclear(rows);
    return true;
}

bool export_run(struct postgres *postgres, const struct report_request *request,
                struct export_sink *sink, struct error *error)
{
    struct export_state state = {.postgres = postgres, .request = request, .sink = sink};
    if (!read_request(&state, error) ||
        !postgres_run(postgres, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", NO_PARAMS,
                      error) ||
        !period_enter(&state.period, &request->period, postgres, error))
        return false;

    state.clients = postgres_query(postgres, clients_sql, PARAMS(request->client), error);
    if (state.clients)
        state.units =
            postgres_query(postgres, units_sql,
                           PARAMS(request->client, state.period.from, state.period.to), error);
    bool ok = state.units && write_all(&state, error) && give_warnings(&state, error);
    PQclear(state.clients);
    PQclear(state.units);
    buf_free(&state.sql);
    buf_free(&state.text);
    return ok;
}

struct collector {
    struct export_sink sink;
    struct buf *out;
};

static bool collect(struct export_sink *sink, struct str text, size_t clients_done,
                    size_t client_count, struct error *error)
{
    (void)clients_done;
    (void)client_count;
    (void)error;
    buf_add(CONTAINER_OF(sink, struct collector, sink)->out, text);
    return true;
}

bool export_report(struct postgres *postgres, const struct report_request *request, struct buf *out,
                   struct error *error)
{
    struct collector collector = {{.write = collect, .rows_max = REPORT_EXPORT_ROWS_MAX}, out};
    return export_run(postgres, request, &collector.sink, error);
}
