#include "audit/worker/columns.h"

#include <assert.h>

void columns_free(struct columns *columns)
{
    for (size_t i = 0; i < columns->width; i++)
        buf_free(&columns->arrays[i]);
}

static struct buf *next_cell(struct columns *columns)
{
    struct buf *array = &columns->arrays[columns->cell_count++ % columns->width];
    buf_add_char(array, array->len ? ',' : '{');
    return array;
}

void columns_add_text(struct columns *columns, struct str text)
{
    struct buf *array = next_cell(columns);
    buf_add_char(array, '"');
    for (size_t i = 0; i < text.len; i++) {
        if (text.data[i] == '"' || text.data[i] == '\\')
            buf_add_char(array, '\\');
        buf_add_char(array, text.data[i]);
    }
    buf_add_char(array, '"');
}

void columns_add_number(struct columns *columns, uint64_t number)
{
    buf_add_decimal(next_cell(columns), number);
}

PGresult *columns_query(struct columns *columns, struct postgres *postgres, const char *sql,
                        struct error *error)
{
    assert(columns->cell_count && columns->cell_count % columns->width == 0);
    const char *values[COLUMNS_MAX];
    for (size_t i = 0; i < columns->width; i++) {
        memcpy(buf_reserve(&columns->arrays[i], sizeof "}"), "}", sizeof "}");
        values[i] = columns->arrays[i].data;
    }
    return postgres_query(postgres, sql, (struct postgres_params){values, columns->width}, error);
}

bool columns_send(struct columns *columns, struct postgres *postgres, const char *sql,
                  struct error *error)
{
    if (!columns->cell_count)
        return true;
    PGresult *result = columns_query(columns, postgres, sql, error);
    bool ok = result != NULL;
    PQclear(result);
    return ok;
}
