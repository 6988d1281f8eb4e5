/* Decisions as the input of binary COPYs. Those that can share a row of sentinel.decision_groups
 * do, even if others came between them.
 *
 * Rows go in by client, since PostgreSQL adds to an index several times faster where it has just
 * added. No index on ids could have that order too, so sentinel.id_blocks stands in for one. */
#pragma once

#include "audit/record.h"
#include "base/buf.h"
#include "base/postgres.h"

struct rows;

struct rows *rows_new(void);
void rows_free(struct rows *rows);

/* Starts a run: the decisions added next differ from `record` only in id, key and request id. */
void rows_begin_run(struct rows *rows, struct str node, const struct record *record);
void rows_add(struct rows *rows, const struct record *record);
/* About how many bytes they take. */
size_t rows_size(const struct rows *rows);
/* Within a transaction, and only once. */
bool rows_send(struct rows *rows, struct postgres *postgres, struct error *error);

/* Appends them as the tables hold costs, such as {"requests":1,"tokens":1200}. */
void rows_format_amounts(struct buf *out, const struct str *units, const uint64_t *amounts,
                         size_t count);
