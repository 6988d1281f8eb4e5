/* One client's history, as JSON that PostgreSQL composes. docs/audit.md gives the shapes. */
#pragma once

#include "audit/period.h"
#include "base/buf.h"

enum { REPORT_ROWS_DEFAULT = 100, REPORT_ROWS_MAX = 1000 };

/* As the user wrote it. All but `client` may be NULL; each report reads the fields that it takes.
 */
struct report_request {
    const char *client;
    struct period_request period;
    const char *step;  /* "day", "hour" or "minute" */
    const char *limit; /* of the rows in a list */
    const char *caller, *source, *reason, *allowed, *request_id, *id, *from, *to, *cursor;
    const char *key, *key_alias; /* either may match */
    const char *by, *format;     /* see export.h */
};

/* Appends to `out`. Call it in a transaction. An error has a `field` if the request is at fault. */
typedef bool report_fn(struct postgres *postgres, const struct report_request *request,
                       struct buf *out, struct error *error);

report_fn report_trend;
report_fn report_refused;
report_fn report_outages;
report_fn report_decisions;
