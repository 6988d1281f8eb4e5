/* A stretch of one journal on its way to PostgreSQL. Its rows, counts and gaps are committed in the
 * one transaction that moves the journal's position from the stretch's start to its end, and only
 * if the position is still at the start. That is what makes the audit exactly-once. */
#pragma once

#include "audit/journal/batch.h"
#include "audit/journal/segment.h"
#include "audit/worker/columns.h"
#include "audit/worker/events.h"
#include "audit/worker/rows.h"

/* A journal's row in PostgreSQL. */
struct bookmark {
    uint64_t journal_id;
    struct position position;
    int64_t until_ms; /* every decision before this has been shipped; 0 if unknown */
    bool closed;      /* the journal will have no more */
};

/* If PostgreSQL has not heard of the segment's journal, it starts at that segment. */
bool bookmark_load(struct bookmark *bookmark, struct postgres *postgres,
                   const struct segment *segment, struct error *error);

struct shipment {
    struct bookmark from;
    struct bookmark to; /* the owner keeps its offset, and may set `until_ms` and `closed` */
    size_t batch_count;
    /* Of int64_t: the start of each day that has rows. A clock that is set can skip years. */
    struct buf days_ms;
    int64_t day_ms; /* the last of them */

    struct buf node;
    struct rows *rows;
    struct tally tally;
    struct events events;
    struct columns gaps;
    bool missing; /* bytes were skipped since the last batch */
};

void shipment_init(struct shipment *shipment, const struct bookmark *from);
void shipment_free(struct shipment *shipment);

void shipment_add(struct shipment *shipment, const Journal__Batch *batch);
/* Whether it is as large as one transaction should be. */
bool shipment_is_full(const struct shipment *shipment);
/* Says that by `at_ms` the journal held this many decisions. If some were missed, or `missing` is
 * set, that is a gap. */
void shipment_expect(struct shipment *shipment, uint64_t decisions, int64_t at_ms);

enum shipment_fate {
    SHIPMENT_COMMITTED,
    SHIPMENT_OVERTAKEN, /* the position was not at `from`: load the bookmark again */
    SHIPMENT_REFUSED,   /* PostgreSQL will never take some value in it */
    SHIPMENT_UNKNOWN,   /* load the bookmark again to learn whether it was committed */
};

/* Call it once. The days of its rows must have their partitions. */
enum shipment_fate shipment_commit(struct shipment *shipment, struct postgres *postgres,
                                   struct error *error);
