#include "audit/period.h"

#include <stdio.h>

/* Compiling a query would take longer than running it. */
static const char settings_sql[] =
    "SELECT set_config('timezone', $1, true), set_config('datestyle', 'ISO', true),"
    " set_config('jit', 'off', true)";

static const char bounds_sql[] =
    "SELECT first::timestamptz, past::timestamptz, past - first,"
    "  (SELECT bool_and(extract(epoch FROM (first + n)::timestamptz)::bigint % 3600 = 0)::int"
    "   FROM generate_series(0, past - first) n)"
    " FROM (SELECT coalesce(month, current_date + 1 - $1::int),"
    "         coalesce((month + interval '1 month')::date, current_date + 1)"
    "       FROM to_date($2, 'YYYY-MM') month) bounds (first, past)";

static bool is_number(struct str text, uint64_t min, uint64_t max)
{
    uint64_t value;
    return str_to_u64(text, max, &value) && value >= min;
}

static bool is_month(struct str text)
{
    struct str year = str_split(&text, '-');
    return year.len == 4 && is_number(year, 1970, 9999) && is_number(text, 1, 12);
}

static bool check(const struct period_request *request, struct error *error)
{
    if (request->days && request->month)
        return error_field(error, "month", "cannot be given together with days");
    if (request->days && !is_number(str_from(request->days), 1, PERIOD_DAYS_MAX))
        return error_field(error, "days", "must be a whole number from 1 to %d", PERIOD_DAYS_MAX);
    if (request->month && !is_month(str_from(request->month)))
        return error_field(error, "month", "must be a year and a month, such as 2026-12");
    return true;
}

static bool set_timezone(struct postgres *postgres, const char *name, struct error *error)
{
    /* PostgreSQL would take "UTC+3" or "Europe/Paris+1" too, as so many hours west of Greenwich. */
    if (str_starts_with(str_from(name), STR("Etc/GMT")) || !strpbrk(name, "0123456789")) {
        if (postgres_run(postgres, settings_sql, PARAMS(name), error))
            return true;
        if (strcmp(postgres_sqlstate(postgres), "22023") != 0) /* invalid parameter value */
            return false;
    }
    return error_field(error, "timezone", "\"%s\" is not a name such as Europe/London", name);
}

bool period_enter(struct period *period, const struct period_request *request,
                  struct postgres *postgres, struct error *error)
{
    struct postgres_number default_days = postgres_number(PERIOD_DAYS_DEFAULT);
    period->timezone = request->timezone ? request->timezone : "UTC";
    if (!check(request, error) || !set_timezone(postgres, period->timezone, error))
        return false;
    PGresult *row = postgres_query(
        postgres, bounds_sql,
        PARAMS(request->days ? request->days : default_days.text, request->month), error);
    if (!row)
        return false;
    (void)snprintf(period->from, sizeof period->from, "%s", postgres_text(row, 0, 0).data);
    (void)snprintf(period->to, sizeof period->to, "%s", postgres_text(row, 0, 1).data);
    period->days = postgres_integer(row, 0, 2);
    period->counts_table = postgres_integer(row, 0, 3) ? "counts_by_hour" : "counts_by_minute";
    PQclear(row);
    return true;
}
