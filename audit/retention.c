#include "audit/retention.h"

#include "base/units.h"

/* A settlement's row is what keeps a repeat of it from being billed, so it outlasts its ticket. */
enum { SETTLEMENTS_KEPT_MIN_MS = 7 * MS_PER_DAY };

#define CUTOFF "(now() - $1::bigint * interval '1 millisecond')"

/* Whole hours go, so that the two tables of counts agree. A bite at a time keeps shipping going. */
#define EXPIRE(table)                                                                              \
    "DELETE FROM sentinel." table " WHERE ctid = ANY (ARRAY("                                      \
    "  SELECT ctid FROM sentinel." table " WHERE at < date_trunc('hour', " CUTOFF                  \
    ", 'UTC') LIMIT 20000 FOR UPDATE SKIP LOCKED))"

/* Clears `*finished` if the statement removed any row. */
static bool expire(struct postgres *postgres, const char *sql, int64_t keep_ms, bool *finished,
                   struct error *error)
{
    if (!keep_ms)
        return true;
    PGresult *result = postgres_query(postgres, sql, PARAMS(postgres_number(keep_ms).text), error);
    if (!result)
        return false;
    *finished &= strcmp(PQcmdTuples(result), "0") == 0;
    PQclear(result);
    return true;
}

bool retention_apply(struct postgres *postgres, const struct retention *retention, bool *finished,
                     struct error *error)
{
    int64_t counts_ms = retention->counts_ms;
    int64_t decisions_ms = retention->decisions_ms;
    int64_t rows_ms = decisions_ms ? decisions_ms + MS_PER_DAY : 0; /* they go by whole days */
    int64_t settlements_ms = rows_ms ? MAX(rows_ms, SETTLEMENTS_KEPT_MIN_MS) : 0;
    *finished = true;
    return expire(postgres, EXPIRE("counts_by_minute"), counts_ms, finished, error) &&
           expire(postgres, EXPIRE("counts_by_hour"), counts_ms, finished, error) &&
           expire(postgres, EXPIRE("refusals_by_hour"), decisions_ms, finished, error) &&
           expire(postgres, EXPIRE("id_blocks"), rows_ms, finished, error) &&
           expire(postgres, EXPIRE("events"), decisions_ms, finished, error) &&
           expire(postgres, EXPIRE("settlements"), settlements_ms, finished, error) &&
           (!decisions_ms || postgres_run(postgres, "SELECT sentinel.drop_days" CUTOFF,
                                          PARAMS(postgres_number(decisions_ms).text), error));
}
