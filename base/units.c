#include "base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

/* Keeps every sum and product below within 64 bits. */
#define QUANTITY_MAX ((uint64_t)1 << 53)

enum { DECIMALS_MAX = 6 };

struct unit {
    const char *spellings; /* separated by spaces; the first is the one printed */
    uint64_t scale;
};

static const struct unit time_units[] = {
    {"ms msec msecs millisecond milliseconds", 1},
    {"s sec secs second seconds", MS_PER_SECOND},
    {"m min mins minute minutes", MS_PER_MINUTE},
    {"h hr hrs hour hours", MS_PER_HOUR},
    {"d day days", MS_PER_DAY},
    {"w week weeks", 7ULL * MS_PER_DAY},
    {0},
};

static const struct unit size_units[] = {
    {"b byte bytes", 1},   {"kib k", 1ULL << 10},
    {"mib m", 1ULL << 20}, {"gib g", 1ULL << 30},
    {"tib t", 1ULL << 40}, {"kb", 1000},
    {"mb", 1000000},       {"gb", 1000000000},
    {"tb", 1000000000000}, {0},
};

static struct str take_while(struct str *rest, int (*wanted)(int))
{
    struct str taken = {rest->data, 0};
    while (taken.len < rest->len && wanted((unsigned char)rest->data[taken.len]))
        taken.len++;
    *rest = str_skip(*rest, taken.len);
    return taken;
}

static uint64_t scale_of(const struct unit *units, struct str name)
{
    for (; units->spellings; units++)
        for (struct str rest = str_from(units->spellings); rest.len;)
            if (str_equal_fold(str_split(&rest, ' '), name))
                return units->scale;
    return 0;
}

/* Takes one term, such as "1.5 hours", which must come to a whole number of the smallest unit. */
static bool take_term(struct str *rest, const struct unit *units, uint64_t *value)
{
    uint64_t whole;
    uint64_t fraction = 0;
    uint64_t denominator = 1;
    if (!str_to_u64(take_while(rest, isdigit), QUANTITY_MAX, &whole))
        return false;
    if (str_starts_with(*rest, STR("."))) {
        *rest = str_skip(*rest, 1);
        struct str decimals = take_while(rest, isdigit);
        if (decimals.len > DECIMALS_MAX || !str_to_u64(decimals, QUANTITY_MAX, &fraction))
            return false;
        for (size_t i = 0; i < decimals.len; i++)
            denominator *= 10;
    }
    take_while(rest, isspace);
    uint64_t scale = scale_of(units, take_while(rest, isalpha));
    take_while(rest, isspace);
    if (!scale || whole > QUANTITY_MAX / scale || fraction * scale % denominator)
        return false;
    *value = whole * scale + fraction * scale / denominator;
    return true;
}

static bool sum_terms(struct str text, const struct unit *units, uint64_t *sum)
{
    *sum = 0;
    do {
        uint64_t term;
        if (!take_term(&text, units, &term) || term > QUANTITY_MAX - *sum)
            return false;
        *sum += term;
    } while (text.len);
    return true;
}

bool units_parse_duration(struct str text, int64_t *ms, struct error *error)
{
    uint64_t value;
    text = str_trim(text);
    if (str_to_u64(text, UINT64_MAX, &value)) {
        if (value)
            return error_set(error, "\"%" PRIu64 "\" needs a unit: ms, s, m, h or d", value);
    } else if (text.len > 1 && text.data[text.len - 1] == 'M' &&
               !isalpha((unsigned char)text.data[text.len - 2])) {
        return error_set(error, "\"%.*s\" is ambiguous: write m for minutes, or 30d for a month",
                         STR_ARG(text));
    } else if (!sum_terms(text, time_units, &value)) {
        return error_set(error, "\"%.*s\" is not a duration such as 500ms, 10s, 1m, 1h or 30d",
                         STR_ARG(text));
    }
    *ms = (int64_t)value;
    return true;
}

bool units_parse_size(struct str text, uint64_t *bytes, struct error *error)
{
    text = str_trim(text);
    if (str_to_u64(text, QUANTITY_MAX, bytes) || sum_terms(text, size_units, bytes))
        return true;
    return error_set(error, "\"%.*s\" is not a size such as 512MiB or 4GiB", STR_ARG(text));
}

struct duration_text units_format_duration(int64_t ms)
{
    const struct unit *unit = time_units;
    while (ms && unit->scale < MS_PER_DAY && ms % (int64_t)unit[1].scale == 0)
        unit++;
    struct str spellings = str_from(unit->spellings);
    struct str symbol = str_split(&spellings, ' ');
    struct duration_text out;
    (void)snprintf(out.text, sizeof out.text, "%" PRId64 "%.*s", ms / (int64_t)unit->scale,
                   STR_ARG(symbol));
    return out;
}
