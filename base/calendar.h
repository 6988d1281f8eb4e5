/* Days, weeks and months in a time zone, by the system's tzdata. */
#pragma once

#include "base/error.h"
#include "base/str.h"

enum calendar_unit { CALENDAR_NONE, CALENDAR_DAY, CALENDAR_WEEK, CALENDAR_MONTH };

enum { CALENDAR_ZONE_MAX = 47 };

/* From `start_ms` up to `end_ms`. Weeks start on Monday. */
struct calendar_period {
    int64_t start_ms, end_ms;
};

/* "day", "week" or "month". */
const char *calendar_unit_name(enum calendar_unit unit);
/* A month's is 30 days. */
int64_t calendar_usual_ms(enum calendar_unit unit);

/* Whether `zone`, such as "Europe/London", is known. Safe from any thread. */
bool calendar_check_zone(struct str zone, struct error *error);
/* The period that holds `at_ms`; an empty zone is UTC. The C library has one zone for the whole
 * process, which this borrows, so only one thread may use it or local time at all. */
struct calendar_period calendar_period(const char *zone, enum calendar_unit unit, int64_t at_ms);
