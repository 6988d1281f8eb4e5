#include "store/policy/rules.h"

#include "base/units.h"
#include "store/policy.h"
#include "store/policy/fields.h"

static const char *const algorithm_names[] = {[ALGORITHM_SLIDING] = "sliding",
                                              [ALGORITHM_STRICT] = "strict",
                                              [ALGORITHM_FIXED] = "fixed",
                                              [ALGORITHM_BUCKET] = "bucket",
                                              NULL};

const char *algorithm_name(enum algorithm algorithm)
{
    return algorithm_names[algorithm];
}

bool rules_read_algorithm(json_t *fields, enum algorithm *algorithm, struct error *error)
{
    size_t choice = *algorithm;
    bool ok = fields_choice(fields, "algorithm", algorithm_names, &choice, error);
    *algorithm = (enum algorithm)choice;
    return ok;
}

/* Refuses a field that means nothing here, since ignoring it would hide a mistake. */
static bool forbid(const json_t *fields, const char *name, const char *why, struct error *error)
{
    return !json_object_get(fields, name) || error_field(error, name, "%s", why);
}

static bool read_concurrency(json_t *fields, uint64_t *size, struct rule *rule, struct error *error)
{
    static const char *const foreign[] = {"limit",  "window", "algorithm", "unit",
                                          "margin", "burst",  "timezone"};
    for (size_t i = 0; i < COUNT_OF(foreign); i++)
        if (!forbid(fields, foreign[i], "does not go with \"concurrent\" and its \"lease\"", error))
            return false;
    rule->algorithm = ALGORITHM_STRICT;
    rule->concurrent = true;
    return fields_number(fields, "concurrent", 0, RULE_LIMIT_MAX, size, error) &&
           fields_require(fields, "lease", error) &&
           fields_duration(fields, "lease", 1, MS_PER_DAY, &rule->window_ms, error);
}

static bool read_window(json_t *fields, struct rule *rule, struct error *error)
{
    for (enum calendar_unit unit = CALENDAR_DAY; unit <= CALENDAR_MONTH; unit++) {
        if (fields_is(fields, "window", calendar_unit_name(unit))) {
            rule->calendar = unit;
            rule->window_ms = calendar_usual_ms(unit);
        }
    }
    if (rule->calendar == CALENDAR_NONE)
        return forbid(fields, "timezone", "needs a window of day, week or month", error) &&
               fields_require(fields, "window", error) &&
               fields_duration(fields, "window", 1, RULE_WINDOW_MAX_MS, &rule->window_ms, error);

    struct str zone = {0};
    if (!fields_text(fields, "timezone", CALENDAR_ZONE_MAX, &zone, error))
        return false;
    if (zone.len && !calendar_check_zone(zone, error))
        return error_within(error, STR("timezone"));
    if (zone.len)
        memcpy(rule->timezone, zone.data, zone.len);
    return true;
}

static bool read_burst(json_t *fields, uint64_t size, struct rule *rule, struct error *error)
{
    if (rule->algorithm != ALGORITHM_BUCKET)
        return forbid(fields, "burst", "needs \"algorithm: bucket\"", error);
    if (!forbid(fields, "margin", "does not go with a bucket: lower its burst instead", error) ||
        !fields_number(fields, "burst", 1, RULE_LIMIT_MAX, &rule->burst, error))
        return false;
    if (!rule->burst)
        return true;
    rule->burst_per = size;
    if (!size || (rule->burst - 1) / size >= (uint64_t)(RULE_WINDOW_MAX_MS / rule->window_ms))
        return error_field(error, "burst", "would take over 366 days to refill at this limit");
    return true;
}

bool rules_read(json_t *fields, bool fail_closed, uint64_t *size, struct rule *rule,
                struct error *error)
{
    if (json_object_get(fields, "concurrent"))
        return read_concurrency(fields, size, rule, error);
    if (!forbid(fields, "lease", "needs \"concurrent\"", error) ||
        !fields_require(fields, "limit", error) ||
        !fields_number(fields, "limit", 0, RULE_LIMIT_MAX, size, error) ||
        !read_window(fields, rule, error))
        return false;

    /* The sliding blend can admit nearly twice the limit in one real window, and a client that
     * fails closed is one that pays for going over. */
    rule->algorithm = rule->calendar != CALENDAR_NONE    ? ALGORITHM_FIXED
                      : json_object_get(fields, "burst") ? ALGORITHM_BUCKET
                      : fail_closed                      ? ALGORITHM_STRICT
                                                         : ALGORITHM_SLIDING;
    if (!rules_read_algorithm(fields, &rule->algorithm, error))
        return false;
    if (rule->calendar != CALENDAR_NONE && rule->algorithm != ALGORITHM_FIXED)
        return error_field(
            error, "window", "a calendar %s needs \"algorithm: fixed\"; for a span, write %s",
            calendar_unit_name(rule->calendar), units_format_duration(rule->window_ms).text);
    return read_burst(fields, *size, rule, error) &&
           fields_duration(fields, "margin", 0, RULE_WINDOW_MAX_MS, &rule->margin_ms, error);
}
