/* Decisions and events as the audit sees them. Text is borrowed, and is UTF-8 without NUL. */
#pragma once

#include <endian.h>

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
    uint32_t waited_ms;
};

/* What a caller reported after a decision. */
struct event {
    enum { EVENT_SETTLEMENT, EVENT_RENEWAL, EVENT_PAUSE } kind;
    int64_t at_ms;
    const uint8_t *id;    /* of the decision; NULL for a pause */
    struct labels labels; /* only a settlement has a source and units */

    int64_t decided_ms;               /* of a settlement, like the next two */
    const uint64_t *reserved, *costs; /* by unit */
    int64_t until_ms;                 /* of a renewal or a pause */
    struct str key, author;           /* of a pause */
};

/* Ids count up in their last eight bytes. */
static inline void record_next_id(uint8_t *id)
{
    uint64_t low;
    memcpy(&low, id + RECORD_ID_SIZE - sizeof low, sizeof low);
    low = htobe64(be64toh(low) + 1);
    memcpy(id + RECORD_ID_SIZE - sizeof low, &low, sizeof low);
}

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
