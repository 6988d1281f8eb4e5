/* Events on their way from a journal to PostgreSQL.
 *
 * A ticket may be settled many times and on many nodes, and each is journalled, since the first may
 * not have been. The primary key of sentinel.settlements lets one through, and only that one
 * corrects the counts, in the minute of its decision. */
#pragma once

#include "audit/journal/batch.h"
#include "audit/worker/columns.h"

struct events {
    struct columns settlements, others;
};

void events_init(struct events *events);
void events_free(struct events *events);
void events_add(struct events *events, const char *node, const Journal__Event *event);
/* Within a transaction: stores them, and adds to `counts` what the new settlements change, as rows
 * of client, time, caller, source, unit, allowed, denied and charged. */
bool events_send(struct events *events, struct postgres *postgres, struct columns *counts,
                 struct error *error);
