/* A decision as the audit sees it. All text is borrowed, and is valid UTF-8 without NUL. */
#pragma once

#include "base/str.h"

enum { RECORD_ID_SIZE = 16, RECORD_UNITS_MAX = 16 };

/* Who spent what kind of thing: counts are kept by these. */
struct labels {
    struct str client, caller, source;
    const struct str *units; /* at least one; the first is "requests" */
    size_t unit_count;
};

struct record {
    const uint8_t *id; /* a UUID */
    int64_t at_ms;
    struct labels labels;
    struct str key, request_id;
    const uint64_t *costs; /* by unit */
    bool allowed;
    struct str reason; /* empty if the costs were charged */
};

static inline bool labels_equal(const struct labels *a, const struct labels *b)
{
    if (a->unit_count != b->unit_count || !str_equal(a->client, b->client) ||
        !str_equal(a->caller, b->caller) || !str_equal(a->source, b->source))
        return false;
    for (size_t i = 1; i < a->unit_count; i++)
        if (!str_equal(a->units[i], b->units[i]))
            return false;
    return true;
}
