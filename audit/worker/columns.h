/* A small table as the parameters of one statement: an array for each column, for unnest(). */
#pragma once

#include "base/buf.h"
#include "base/postgres.h"

enum { COLUMNS_MAX = 9 };

/* Start it zeroed but for `width`. Cells are added row by row. */
struct columns {
    size_t width;
    size_t cell_count;
    struct buf arrays[COLUMNS_MAX];
};

void columns_free(struct columns *columns);
void columns_add_text(struct columns *columns, struct str text);
void columns_add_number(struct columns *columns, uint64_t number);
/* Runs `sql` on the rows, of which there must be some. The caller clears the result. */
PGresult *columns_query(struct columns *columns, struct postgres *postgres, const char *sql,
                        struct error *error);
/* Runs `sql` unless there are no rows. */
bool columns_send(struct columns *columns, struct postgres *postgres, const char *sql,
                  struct error *error);
