/* Decisions as the input of binary COPYs. Those that can share a row of sentinel.decision_groups
 * do, even if others came between them.
 *
 * Rows go in by client, since PostgreSQL adds to an index several times faster where it has just
 * added. No index on ids could have that order too, so sentinel.id_blocks stands in for one. */
#pragma once

#include "audit/record.h"
#include "base/buf.h"

#define ROWS_COPY_SQL                                                                              \
    "COPY sentinel.decision_groups (at, client, node, caller, allowed, source, reason,"            \
    " cost, waited_ms, ids, keys, request_ids) FROM STDIN (FORMAT binary)"
#define ROWS_BLOCKS_COPY_SQL "COPY sentinel.id_blocks FROM STDIN (FORMAT binary)"

struct rows;

struct rows *rows_new(void);
void rows_free(struct rows *rows);

/* Starts a run: the decisions added next differ from `record` only in id, key and request id. */
void rows_begin_run(struct rows *rows, struct str node, const struct record *record);
void rows_add(struct rows *rows, const struct record *record);
/* About how many bytes they take. */
size_t rows_size(const struct rows *rows);

struct rows_input {
    struct str groups, blocks;
};

/* The input lasts as long as `rows`. Add nothing afterwards. */
struct rows_input rows_finish(struct rows *rows);
