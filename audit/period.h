/* The whole days, in some time zone, that a report covers. PostgreSQL does the calendar. */
#pragma once

#include "base/postgres.h"

enum { PERIOD_DAYS_DEFAULT = 30, PERIOD_DAYS_MAX = 3660 };

/* As the user wrote it. Each may be NULL. */
struct period_request {
    const char *days;     /* today and the days before it */
    const char *month;    /* such as "2026-12", in place of `days` */
    const char *timezone; /* an IANA name; UTC by default */
};

struct period {
    char from[40], to[40]; /* timestamps; `to` is just past the end */
    const char *timezone;
    int64_t days;
    const char *counts_table; /* the smallest one whose rows do not straddle these days */
};

/* Call it in a transaction: it sets the time zone for the rest of that. An error has a `field` if
 * the request is at fault. */
bool period_enter(struct period *period, const struct period_request *request,
                  struct postgres *postgres, struct error *error);
