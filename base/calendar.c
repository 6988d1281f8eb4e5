#include "base/calendar.h"

#include <stdlib.h>
#include <time.h>

#include "base/file.h"
#include "base/units.h"

enum {
    SECONDS_PER_DAY = MS_PER_DAY / MS_PER_SECOND,
    PERIOD_MAX_S = 33 * SECONDS_PER_DAY,
    EPOCH_WEEKDAY = 3, /* a Thursday */
    ZONE_FILE_MAX = 1024 * 1024,
};

/* Adding a variable can move the environment under another thread's getenv(), which changing one
 * cannot. So TZ is added before any thread exists, with the meaning of its absence. */
__attribute__((constructor)) static void reserve_zone_variable(void)
{
    setenv("TZ", ":/etc/localtime", 0);
}

const char *calendar_unit_name(enum calendar_unit unit)
{
    static const char *const names[] = {"", "day", "week", "month"};
    return names[unit];
}

int64_t calendar_usual_ms(enum calendar_unit unit)
{
    static const int64_t days[] = {0, 1, 7, 30};
    return days[unit] * MS_PER_DAY;
}

bool calendar_check_zone(struct str zone, struct error *error)
{
    /* The C library takes a zone that it does not know for UTC, and says nothing. */
    struct buf path = {0};
    struct buf rules = {0};
    buf_printf(&path, "/usr/share/zoneinfo/%.*s", STR_ARG(zone));
    bool known = zone.len && zone.len <= CALENDAR_ZONE_MAX && zone.data[0] != '/' &&
                 !memchr(zone.data, '.', zone.len) && strlen(path.data) == path.len &&
                 file_read(path.data, ZONE_FILE_MAX, &rules, error) &&
                 str_starts_with(buf_str(&rules), STR("TZif"));
    buf_free(&path);
    buf_free(&rules);
    return known || error_set(error, "\"%.*s\" is not a time zone in tzdata, such as Europe/London",
                              STR_ARG(zone));
}

static int64_t period_number(enum calendar_unit unit, time_t at_s)
{
    struct tm local;
    localtime_r(&at_s, &local);
    if (unit == CALENDAR_MONTH)
        return local.tm_year * 12 + local.tm_mon;
    int64_t day = (at_s + local.tm_gmtoff) / SECONDS_PER_DAY;
    return unit == CALENDAR_WEEK ? (day + EPOCH_WEEKDAY) / 7 : day;
}

/* Searching, unlike mktime(), copes with a midnight that a change of clocks skips or repeats. */
static int64_t find_start_ms(enum calendar_unit unit, int64_t number, time_t near_s)
{
    time_t before = near_s - PERIOD_MAX_S;
    time_t within = near_s + PERIOD_MAX_S;
    while (within - before > 1) {
        time_t middle = before + (within - before) / 2;
        *(period_number(unit, middle) < number ? &before : &within) = middle;
    }
    return (int64_t)within * MS_PER_SECOND;
}

static void set_zone(const char *zone)
{
    setenv("TZ", zone, 1);
    tzset();
}

struct calendar_period calendar_period(const char *zone, enum calendar_unit unit, int64_t at_ms)
{
    const char *borrowed = getenv("TZ");
    char *usual = str_copy(str_from(borrowed ? borrowed : ""));
    set_zone(*zone ? zone : "UTC0");
    time_t at_s = (time_t)(at_ms / MS_PER_SECOND);
    int64_t number = period_number(unit, at_s);
    struct calendar_period period = {find_start_ms(unit, number, at_s),
                                     find_start_ms(unit, number + 1, at_s)};
    set_zone(usual);
    free(usual);
    return period;
}
