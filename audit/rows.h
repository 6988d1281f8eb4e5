/* Decisions as the input of a binary COPY into sentinel.decision_groups. Those that can share a row
 * do, even if others came between them. */
#pragma once

#include "audit/record.h"
#include "base/buf.h"

#define ROWS_COPY_SQL                                                                              \
    "COPY sentinel.decision_groups (at, id_block, client, node, caller, allowed, source, reason,"  \
    " cost, waited_ms, ids, keys, request_ids) FROM STDIN (FORMAT binary)"

struct rows;

struct rows *rows_new(void);
void rows_free(struct rows *rows);

/* Starts a run: the decisions added next differ from `record` only in id, key and request id. */
void rows_begin_run(struct rows *rows, struct str node, const struct record *record);
void rows_add(struct rows *rows, const struct record *record);
/* The whole input, which lasts as long as `rows`. Add nothing afterwards. */
struct str rows_finish(struct rows *rows);
