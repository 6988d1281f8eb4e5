#include "audit/rows.h"

#include <endian.h>

#include "base/hash.h"
#include "base/mem.h"

enum {
    FIELD_COUNT = 13,
    NULL_LENGTH = -1,
    OID_TEXT = 25,
    OID_UUID = 2950,
    JSONB_VERSION = 1,
    ID_BLOCK_AT = 2 + 4 + 8 + 4, /* in a row: after the field count, `at`, and its own length */
    OPEN_ROWS = 256,
    ROW_SIZE_GOAL = 2400, /* three fill a page, and none needs storage outside it */
};

#define POSTGRES_EPOCH_MS INT64_C(946684800000)

struct array {
    struct buf elements;
    bool has_value;
};

struct row {
    struct buf head; /* the fields before the arrays */
    uint32_t size;
    struct array ids, keys, request_ids;
};

struct rows {
    struct buf out;
    struct buf head;              /* of the current run */
    struct row *current;          /* where that run goes; NULL until its first decision */
    struct row opened[OPEN_ROWS]; /* by the hash of the head; a collision just ends a row early */
};

static void add_integer(struct buf *out, size_t width, int64_t value)
{
    uint64_t bytes = htobe64((uint64_t)value);
    buf_add(out, (struct str){(const char *)&bytes + sizeof bytes - width, width});
}

static void add_field(struct buf *out, struct str value)
{
    add_integer(out, 4, (int64_t)value.len);
    buf_add(out, value);
}

static void add_optional(struct buf *out, struct str value)
{
    add_integer(out, 4, value.len ? (int64_t)value.len : NULL_LENGTH);
    buf_add(out, value);
}

/* The names of units need no escaping. */
static void add_cost(struct buf *out, const struct record *record)
{
    add_integer(out, 4, 0);
    size_t start = out->len;
    buf_add_char(out, JSONB_VERSION);
    for (size_t i = 0; i < record->labels.unit_count; i++) {
        buf_add(out, i ? STR(",\"") : STR("{\""));
        buf_add(out, record->labels.units[i]);
        buf_add(out, STR("\":"));
        buf_add_decimal(out, record->costs[i]);
    }
    buf_add_char(out, '}');
    uint32_t length = htobe32((uint32_t)(out->len - start));
    memcpy(out->data + start - sizeof length, &length, sizeof length);
}

static void move_array(struct buf *out, struct array *array, uint32_t size, int element_type)
{
    /* Dimensions, flags, type, and the one dimension's size and lower bound. */
    const int64_t header[] = {1, 0, element_type, size, 1};
    if (array->has_value) {
        add_integer(out, 4, (int64_t)(4 * COUNT_OF(header) + array->elements.len));
        for (size_t i = 0; i < COUNT_OF(header); i++)
            add_integer(out, 4, header[i]);
        buf_add(out, buf_str(&array->elements));
    } else {
        add_integer(out, 4, NULL_LENGTH);
    }
    array->elements.len = 0;
    array->has_value = false;
}

static void end_row(struct buf *out, struct row *row)
{
    if (!row->size)
        return;
    buf_add(out, buf_str(&row->head));
    move_array(out, &row->ids, row->size, OID_UUID);
    move_array(out, &row->keys, row->size, OID_TEXT);
    move_array(out, &row->request_ids, row->size, OID_TEXT);
    row->size = 0;
}

struct rows *rows_new(void)
{
    struct rows *rows = mem_alloc(sizeof *rows);
    /* The signature, no flags, and no extension. */
    buf_add(&rows->out, STR("PGCOPY\n\377\r\n\0\0\0\0\0\0\0\0\0"));
    return rows;
}

void rows_free(struct rows *rows)
{
    for (struct row *row = rows->opened; row < rows->opened + OPEN_ROWS; row++) {
        buf_free(&row->head);
        buf_free(&row->ids.elements);
        buf_free(&row->keys.elements);
        buf_free(&row->request_ids.elements);
    }
    buf_free(&rows->head);
    buf_free(&rows->out);
    free(rows);
}

void rows_begin_run(struct rows *rows, struct str node, const struct record *record)
{
    struct buf *head = &rows->head;
    head->len = 0;
    add_integer(head, 2, FIELD_COUNT);
    add_integer(head, 4, 8);
    add_integer(head, 8, (record->at_ms - POSTGRES_EPOCH_MS) * 1000);
    add_field(head, (struct str){(const char *)record->id, RECORD_ID_SIZE});
    add_field(head, record->labels.client);
    add_field(head, node);
    add_optional(head, record->labels.caller);
    add_field(head, record->allowed ? STR("\1") : STR("\0"));
    add_field(head, record->labels.source);
    add_optional(head, record->reason);
    add_cost(head, record);
    add_integer(head, 4, 4);
    add_integer(head, 4, record->waited_ms);
    rows->current = NULL;
}

/* Ids that differ only in their last 12 bits share a block, as in sentinel.id_block(). */
static bool starts_block(const uint8_t *id)
{
    return id[RECORD_ID_SIZE - 1] == 0 && (id[RECORD_ID_SIZE - 2] & 0x0f) == 0;
}

static struct row *find_row(struct rows *rows, const uint8_t *id)
{
    uint8_t *block = memcpy(rows->head.data + ID_BLOCK_AT, id, RECORD_ID_SIZE);
    block[RECORD_ID_SIZE - 1] = 0;
    block[RECORD_ID_SIZE - 2] &= 0xf0;

    struct str head = buf_str(&rows->head);
    struct row *row = &rows->opened[hash_stable(head) % OPEN_ROWS];
    if (!str_equal(buf_str(&row->head), head)) {
        end_row(&rows->out, row);
        row->head.len = 0;
        buf_add(&row->head, head);
    }
    return row;
}

static void add_element(struct array *array, struct str value)
{
    add_optional(&array->elements, value);
    array->has_value |= value.len > 0;
}

void rows_add(struct rows *rows, const struct record *record)
{
    if (!rows->current || starts_block(record->id))
        rows->current = find_row(rows, record->id);
    struct row *row = rows->current;
    add_element(&row->ids, (struct str){(const char *)record->id, RECORD_ID_SIZE});
    add_element(&row->keys, record->key);
    add_element(&row->request_ids, record->request_id);
    row->size++;
    if (row->ids.elements.len + row->keys.elements.len + row->request_ids.elements.len >=
        ROW_SIZE_GOAL)
        end_row(&rows->out, row);
}

struct str rows_finish(struct rows *rows)
{
    for (size_t i = 0; i < OPEN_ROWS; i++)
        end_row(&rows->out, &rows->opened[i]);
    add_integer(&rows->out, 2, -1);
    return buf_str(&rows->out);
}
