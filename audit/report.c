#include "audit/report.h"

enum { TREND_POINTS_MAX = 5000 };

/* Every report over a period has these parameters first, and starts its answer with them. */
#define PERIOD_PARAMS(request, period) (request)->client, (period).from, (period).to
#define IN_PERIOD "client = $1 AND at >= $2::timestamptz AND at < $3::timestamptz"
#define HEADING                                                                                    \
    "'client', $1::text, 'from', $2::timestamptz, 'to', $3::timestamptz,"                          \
    " 'timezone', current_setting('timezone')"
#define LIST(rows) "(SELECT coalesce(json_agg(r), '[]') FROM (" rows ") r)"
#define FIGURES                                                                                    \
    "coalesce(allowed, 0) AS allowed, coalesce(denied, 0) AS denied,"                              \
    " coalesce(in_outage, 0) AS in_outage, coalesce(charged, '{}') AS charged"

/* clang-format off */

/* In `sums`, the one column that is not NULL says what a row is the sum for. */
#define TREND_SQL                                                                                  \
    "WITH cells AS ("                                                                              \
    "  SELECT date_trunc($4, at) AS at, caller, source, unit, sum(allowed) AS allowed,"            \
    "    sum(denied) AS denied, sum(charged) AS charged"                                           \
    "  FROM sentinel.%s WHERE " IN_PERIOD                                                          \
    "    AND ($5::text IS NULL OR caller = $5) AND ($6::text IS NULL OR source = $6)"              \
    "  GROUP BY 1, 2, 3, 4),"                                                                      \
    " by_unit AS ("                                                                                \
    "  SELECT at, caller, source, unit, sum(allowed) AS allowed, sum(denied) AS denied,"           \
    "    sum(allowed + denied) FILTER (WHERE source IN ('fallback', 'none')) AS in_outage,"        \
    "    sum(charged) AS charged"                                                                  \
    "  FROM cells GROUP BY unit, GROUPING SETS (at, caller, source, ())),"                         \
    " sums AS ("                                                                                   \
    "  SELECT at, caller, source, sum(allowed) AS allowed, sum(denied) AS denied,"                 \
    "    sum(in_outage) AS in_outage, jsonb_object_agg(unit, charged) AS charged"                  \
    "  FROM by_unit GROUP BY 1, 2, 3)"                                                             \
    " SELECT json_build_object(" HEADING ", 'step', $4::text,"                                     \
    "  'total', (SELECT to_json(r) FROM (SELECT " FIGURES " FROM (SELECT) one"                     \
    "    LEFT JOIN sums ON num_nonnulls(at, caller, source) = 0) r),"                              \
    "  'points', " LIST(                                                                           \
    "    SELECT at, " FIGURES " FROM (SELECT DISTINCT date_trunc($4, t) AS at"                     \
    "      FROM generate_series($2, $3::timestamptz + '2h', ('1 ' || $4)::interval) t) steps"      \
    "    LEFT JOIN sums USING (at) WHERE at < $3 AND (at <= now() OR allowed IS NOT NULL)"         \
    "    ORDER BY at") ","                                                                         \
    "  'callers', " LIST(                                                                          \
    "    SELECT nullif(caller, '') AS caller, " FIGURES " FROM sums WHERE caller IS NOT NULL"      \
    "    ORDER BY allowed + denied DESC, sums.caller LIMIT $7") ","                                \
    "  'caller_count', (SELECT count(caller) FROM sums),"                                          \
    "  'sources', " LIST(                                                                          \
    "    SELECT source, " FIGURES " FROM sums WHERE source IS NOT NULL ORDER BY source") ","       \
    "  'has_gaps', EXISTS (SELECT FROM sentinel.gaps WHERE minute < $3 AND ended_at >= $2))"

static const char refused_sql[] =
    "SELECT json_build_object(" HEADING ", 'keys', " LIST(
    "  SELECT key, sum(denied) AS denied, max(at) AS last_hour FROM sentinel.refusals_by_hour"
    "  WHERE " IN_PERIOD " GROUP BY key ORDER BY 2 DESC, key LIMIT $4") ")";

/* Consecutive minutes, less their rank, all come to the same time. */
static const char outages_sql[] =
    "WITH minutes AS ("
    "  SELECT at, sum(allowed) AS allowed, sum(denied) AS denied FROM sentinel.counts_by_minute"
    "  WHERE " IN_PERIOD " AND source IN ('fallback', 'none') GROUP BY at),"
    " ranked AS ("
    "  SELECT *, at - row_number() OVER (ORDER BY at) * interval '1 minute' AS outage FROM minutes)"
    " SELECT json_build_object(" HEADING ", 'outages', " LIST(
    "  SELECT min(at) AS from, max(at) + '1 minute' AS to, sum(allowed) AS allowed,"
    "    sum(denied) AS denied"
    "  FROM ranked GROUP BY outage ORDER BY outage DESC LIMIT $4") ")";

/* A cursor is the time and id of the last decision on a page. */
#define CURSOR_AT(cursor) "sentinel.from_ms(split_part(" cursor ", '_', 1)::bigint)"
#define CURSOR_ID(cursor) "split_part(" cursor ", '_', 2)::uuid"

/* A condition on a member has a twin on its group, which spares the unpacking of most groups. */
static const char decisions_sql[] =
    "WITH found AS ("
    "  SELECT id, at, node, key, caller, request_id, cost, allowed, source, reason, waited_ms"
    "  FROM sentinel.decision_members WHERE client = $1"
    "    AND ($3::text IS NULL OR caller = $3)"
    "    AND ($4::text IS NULL OR source = $4)"
    "    AND ($5::text IS NULL OR reason = $5)"
    "    AND ($6::boolean IS NULL OR allowed = $6)"
    "    AND ($7::text IS NULL OR keys && ARRAY[$7, $8::text] AND key IN ($7, $8))"
    "    AND ($9::text IS NULL OR $9 = ANY (request_ids) AND request_id = $9)"
    "    AND ($10::uuid IS NULL OR id = $10 AND at = (SELECT at FROM sentinel.decision($10)))"
    "    AND ($11::timestamptz IS NULL OR at >= $11)"
    "    AND ($12::timestamptz IS NULL OR at < $12)"
    "    AND ($13::text IS NULL OR at <= " CURSOR_AT("$13")
    "      AND (at, id) < (" CURSOR_AT("$13") ", " CURSOR_ID("$13") "))"
    "  ORDER BY at DESC, id DESC LIMIT $2::int + 1)"
    " SELECT json_build_object('client', $1::text,"
    "  'decisions', " LIST(
    "    SELECT id, d.at, d.node, key, d.caller, request_id, coalesce(s.cost, d.cost) AS cost,"
    "      allowed, d.source, reason, waited_ms, reserved, s.at AS settled_at"
    "    FROM found d LEFT JOIN sentinel.settlements s USING (id)"
    "    ORDER BY d.at DESC, id DESC LIMIT $2") ","
    "  'next', (SELECT (extract(epoch FROM at) * 1000)::bigint || '_' || id FROM found"
    "    WHERE (SELECT count(*) FROM found) > $2 ORDER BY at DESC, id DESC OFFSET $2 - 1 LIMIT 1))";

/* Whatever the statistics say, walking the index backwards is the way to the latest page. */
static const char decisions_settings_sql[] =
    "SET LOCAL timezone = 'UTC'; SET LOCAL jit = off; SET LOCAL enable_seqscan = off";

/* clang-format on */

static bool answer(struct postgres *postgres, const char *sql, struct postgres_params params,
                   struct buf *out, struct error *error)
{
    PGresult *result = postgres_query(postgres, sql, params, error);
    if (!result)
        return false;
    buf_add(out, postgres_text(result, 0, 0));
    PQclear(result);
    return true;
}

static bool read_limit(const struct report_request *request, struct postgres_number *limit,
                       struct error *error)
{
    uint64_t rows = REPORT_ROWS_DEFAULT;
    bool ok = !request->limit ||
              (str_to_u64(str_from(request->limit), REPORT_ROWS_MAX, &rows) && rows > 0);
    *limit = postgres_number((int64_t)rows);
    return ok ||
           error_field(error, "limit", "must be a whole number from 1 to %d", REPORT_ROWS_MAX);
}

static bool check_step(const char *step, const struct period *period, struct error *error)
{
    static const struct {
        const char *name;
        int per_day;
    } steps[] = {{"day", 1}, {"hour", 24}, {"minute", 1440}};
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        if (strcmp(step, steps[i].name) == 0)
            return period->days * steps[i].per_day <= TREND_POINTS_MAX ||
                   error_field(error, "step", "%s is for at most %d days", step,
                               TREND_POINTS_MAX / steps[i].per_day);
    return error_field(error, "step", "must be day, hour or minute");
}

bool report_trend(struct postgres *postgres, const struct report_request *request, struct buf *out,
                  struct error *error)
{
    const char *step = request->step ? request->step : "day";
    struct period period;
    struct postgres_number limit;
    if (!read_limit(request, &limit, error) ||
        !period_enter(&period, &request->period, postgres, error) ||
        !check_step(step, &period, error))
        return false;

    struct buf sql = {0};
    buf_printf(&sql, TREND_SQL, strcmp(step, "minute") ? period.counts_table : "counts_by_minute");
    bool ok = answer(
        postgres, sql.data,
        PARAMS(PERIOD_PARAMS(request, period), step, request->caller, request->source, limit.text),
        out, error);
    buf_free(&sql);
    return ok;
}

static bool list_in_period(struct postgres *postgres, const char *sql,
                           const struct report_request *request, struct buf *out,
                           struct error *error)
{
    struct period period;
    struct postgres_number limit;
    return read_limit(request, &limit, error) &&
           period_enter(&period, &request->period, postgres, error) &&
           answer(postgres, sql, PARAMS(PERIOD_PARAMS(request, period), limit.text), out, error);
}

bool report_refused(struct postgres *postgres, const struct report_request *request,
                    struct buf *out, struct error *error)
{
    return list_in_period(postgres, refused_sql, request, out, error);
}

bool report_outages(struct postgres *postgres, const struct report_request *request,
                    struct buf *out, struct error *error)
{
    return list_in_period(postgres, outages_sql, request, out, error);
}

/* Lets PostgreSQL parse one value alone, so that its complaint can be tied to the field. */
static bool check_value(struct postgres *postgres, const char *field, const char *value,
                        const char *sql, const char *expected, struct error *error)
{
    if (!value || postgres_run(postgres, sql, PARAMS(value), error))
        return true;
    return postgres_blames_data(postgres) && error_field(error, field, "must be %s", expected);
}

static bool check_filters(struct postgres *postgres, const struct report_request *request,
                          struct error *error)
{
    const char *time = "a time such as 2026-12-01T09:30:00Z";
    return check_value(postgres, "allowed", request->allowed, "SELECT $1::boolean", "true or false",
                       error) &&
           check_value(postgres, "id", request->id, "SELECT $1::uuid", "a decision's id", error) &&
           check_value(postgres, "from", request->from, "SELECT $1::timestamptz", time, error) &&
           check_value(postgres, "to", request->to, "SELECT $1::timestamptz", time, error) &&
           check_value(postgres, "cursor", request->cursor,
                       "SELECT " CURSOR_AT("$1") ", " CURSOR_ID("$1"),
                       "the \"next\" of an earlier page", error);
}

bool report_decisions(struct postgres *postgres, const struct report_request *request,
                      struct buf *out, struct error *error)
{
    struct postgres_number limit;
    return read_limit(request, &limit, error) &&
           postgres_run(postgres, decisions_settings_sql, NO_PARAMS, error) &&
           check_filters(postgres, request, error) &&
           answer(postgres, decisions_sql,
                  PARAMS(request->client, limit.text, request->caller, request->source,
                         request->reason, request->allowed, request->key, request->key_alias,
                         request->request_id, request->id, request->from, request->to,
                         request->cursor),
                  out, error);
}
