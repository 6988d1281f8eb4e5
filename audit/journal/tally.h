/* Decisions added up by minute and labels. The owner caps the number of totals. */
#pragma once

#include "audit/record.h"
#include "base/buf.h"
#include "base/list.h"
#include "base/map.h"

/* Only the first refused keys are followed. A key that draws many refusals is soon among them. */
enum { TOTAL_KEYS_MAX = 100, TALLY_KEYS_MAX = 10000 };

struct refused_key {
    uint64_t count;
    struct str key;
    char text[];
};

struct total {
    struct list link;
    int64_t minute_ms;
    struct labels labels;
    uint64_t allowed, denied;
    uint64_t *charged;       /* by unit; sums stop at UINT64_MAX */
    struct map refused_keys; /* of struct refused_key */
    struct str identity;
};

struct tally {
    struct list totals; /* oldest first */
    struct map index;
    size_t key_count;
    size_t bytes; /* about what the totals take on disk, without their refused keys */
    struct total *recent;
    struct buf identity;
};

void tally_init(struct tally *tally);
void tally_free(struct tally *tally);
void tally_clear(struct tally *tally);
void tally_remove(struct tally *tally, struct total *total);

/* The total for the minute that holds `at_ms`; NULL if there is none. */
struct total *tally_find(struct tally *tally, const struct labels *labels, int64_t at_ms);
/* The same, but it starts one if need be. */
struct total *tally_get(struct tally *tally, const struct labels *labels, int64_t at_ms);
/* Notes who drew `count` of the total's refusals, if there is room. */
void tally_refuse_key(struct tally *tally, struct total *total, struct str key, uint64_t count);

/* Adds `count` decisions like this one. */
void total_count(struct total *total, const struct record *record, uint64_t count);
/* Adds `times` each of `amounts`, which go by unit. */
void total_charge(struct total *total, const uint64_t *amounts, uint64_t times);

static inline size_t tally_size(const struct tally *tally)
{
    return tally->index.count;
}
