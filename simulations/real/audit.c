#include "simulations/real/audit.h"

#include <inttypes.h>

static const char comparison[] =
    "WITH d AS MATERIALIZED (SELECT id, node, client, allowed, source::text FROM "
    "sentinel.decisions),"
    " counts AS ("
    "  SELECT coalesce(u.allowed, 0) - coalesce(a.allowed, 0) AS allowed,"
    "         coalesce(u.denied, 0) - coalesce(a.denied, 0) AS denied"
    "  FROM (SELECT client, source::text, sum(allowed) AS allowed, sum(denied) AS denied"
    "        FROM sentinel.usage GROUP BY 1, 2) u"
    "  FULL JOIN (SELECT client, source, count(*) FILTER (WHERE allowed) AS allowed,"
    "                    count(*) FILTER (WHERE NOT allowed) AS denied"
    "             FROM answers GROUP BY 1, 2) a USING (client, source))"
    "SELECT (SELECT count(*) FROM answers a LEFT JOIN d USING (id, node, client, allowed, source)"
    "        WHERE has_row AND d.id IS NULL),"
    "       (SELECT count(*) - count(DISTINCT id) FROM d),"
    "       (SELECT count(*) FROM d LEFT JOIN answers a USING (id) WHERE a.has_row IS NOT TRUE),"
    "       (SELECT -sum(least(allowed, 0) + least(denied, 0)) FROM counts),"
    "       (SELECT sum(greatest(allowed, 0) + greatest(denied, 0)) FROM counts)";

int64_t audit_load_answers(struct postgres *postgres, const struct callers *callers,
                           struct error *error)
{
    PGresult *count = NULL;
    if (postgres_run(postgres,
                     "DROP TABLE IF EXISTS answers; CREATE TABLE answers (id uuid, node text, "
                     "client text, allowed boolean, source text, has_row boolean)",
                     NO_PARAMS, error) &&
        postgres_copy(postgres, "COPY answers FROM STDIN", buf_str(&callers->answers), error))
        count = postgres_query(postgres, "ANALYZE answers; SELECT count(*) FROM answers", NO_PARAMS,
                               error);
    int64_t loaded = count ? postgres_integer(count, 0, 0) : -1;
    PQclear(count);
    return loaded;
}

bool audit_matches(struct postgres *postgres, const struct callers *callers, struct error *error)
{
    static const struct {
        const char *what;
        bool may_be_lost_answers;
    } columns[] = {
        {"answers have no row that agrees with them", false},
        {"rows repeat an id", false},
        {"rows are of no answer", true},
        {"answers are missing from the counts", false},
        {"more are counted than were answered", true},
    };
    PGresult *result = postgres_query(postgres, comparison, NO_PARAMS, error);
    bool ok = result;
    for (int i = 0; ok && i < (int)COUNT_OF(columns); i++) {
        int64_t count = postgres_integer(result, 0, i);
        if ((uint64_t)count > (columns[i].may_be_lost_answers ? callers->lost_count : 0))
            ok = error_set(error, "%" PRId64 " %s", count, columns[i].what);
    }
    PQclear(result);
    return ok;
}
