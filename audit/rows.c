#include "audit/rows.h"

#include <endian.h>

#include "base/hash.h"
#include "base/map.h"
#include "base/mem.h"

enum {
    FIELD_COUNT = 12,
    BLOCK_FIELD_COUNT = 4,
    NULL_LENGTH = -1,
    OID_TEXT = 25,
    OID_UUID = 2950,
    JSONB_VERSION = 1,
    CLIENT_AT = 2 + 4 + 8 + 4, /* in a row: after the field count, `at`, and its own length */
    OPEN_ROWS = 256,
    ROW_SIZE_GOAL = 2400, /* three fill a page, and none needs storage outside it */
};

/* The signature, no flags, and no extension. */
#define COPY_HEADER STR("PGCOPY\n\377\r\n\0\0\0\0\0\0\0\0\0")
#define POSTGRES_EPOCH_MS INT64_C(946684800000)

struct array {
    struct buf elements;
    bool has_value;
};

/* The decisions whose ids are in one block. */
struct block {
    uint8_t id[RECORD_ID_SIZE];
    int64_t first_ms, last_ms;
    struct array clients;
    uint32_t client_count;
    struct str last_client;
};

struct row {
    struct buf head; /* the fields before the arrays */
    uint32_t client_len;
    struct block *block;
    uint32_t size;
    struct array ids, keys, request_ids;
};

/* A finished row. */
struct entry {
    uint64_t client_hash;
    uint32_t start, len, client_len;
    struct block *block;
};

struct rows {
    struct buf head; /* of the current run */
    uint32_t client_len;
    struct row *current;          /* where that run goes; NULL until its first decision */
    struct row opened[OPEN_ROWS]; /* by the hash of the head; a collision just ends a row early */
    struct buf finished, entries;
    struct map blocks;
    struct buf groups_input, blocks_input;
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

static void add_time(struct buf *out, int64_t at_ms)
{
    add_integer(out, 4, 8);
    add_integer(out, 8, (at_ms - POSTGRES_EPOCH_MS) * 1000);
}

static void add_optional(struct buf *out, struct str value)
{
    add_integer(out, 4, value.len ? (int64_t)value.len : NULL_LENGTH);
    buf_add(out, value);
}

/* The names of units need no escaping. */
static void add_cost(struct buf *out, const struct record *record)
{
    bool is_usual = record->labels.unit_count == 1 && record->costs[0] == 1;
    add_integer(out, 4, is_usual ? NULL_LENGTH : 0);
    if (is_usual)
        return;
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

static void end_row(struct rows *rows, struct row *row)
{
    if (!row->size)
        return;
    struct buf *out = &rows->finished;
    size_t start = out->len;
    buf_add(out, buf_str(&row->head));
    move_array(out, &row->ids, row->size, OID_UUID);
    move_array(out, &row->keys, row->size, OID_TEXT);
    move_array(out, &row->request_ids, row->size, OID_TEXT);
    row->size = 0;

    struct entry entry = {hash_stable((struct str){row->head.data + CLIENT_AT, row->client_len}),
                          (uint32_t)start, (uint32_t)(out->len - start), row->client_len,
                          row->block};
    buf_add(&rows->entries, (struct str){(const char *)&entry, sizeof entry});
}

struct rows *rows_new(void)
{
    return mem_alloc(sizeof(struct rows));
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
    size_t cursor = 0;
    for (struct block *block; (block = map_next(&rows->blocks, &cursor));) {
        buf_free(&block->clients.elements);
        free(block);
    }
    map_free(&rows->blocks);
    buf_free(&rows->finished);
    buf_free(&rows->entries);
    buf_free(&rows->groups_input);
    buf_free(&rows->blocks_input);
    free(rows);
}

void rows_begin_run(struct rows *rows, struct str node, const struct record *record)
{
    struct buf *head = &rows->head;
    head->len = 0;
    add_integer(head, 2, FIELD_COUNT);
    add_time(head, record->at_ms);
    add_field(head, record->labels.client);
    add_field(head, node);
    add_optional(head, record->labels.caller);
    add_field(head, record->allowed ? STR("\1") : STR("\0"));
    add_field(head, record->labels.source);
    add_optional(head, record->reason);
    add_cost(head, record);
    add_integer(head, 4, 4);
    add_integer(head, 4, record->waited_ms);
    rows->client_len = (uint32_t)record->labels.client.len;
    rows->current = NULL;
}

/* Ids that differ only in their last 12 bits share a block, as in sentinel.id_block(). */
static bool starts_block(const uint8_t *id)
{
    return id[RECORD_ID_SIZE - 1] == 0 && (id[RECORD_ID_SIZE - 2] & 0x0f) == 0;
}

static struct block *extend_block(struct rows *rows, const struct record *record)
{
    uint8_t id[RECORD_ID_SIZE];
    memcpy(id, record->id, RECORD_ID_SIZE);
    id[RECORD_ID_SIZE - 1] = 0;
    id[RECORD_ID_SIZE - 2] &= 0xf0;
    int64_t at_ms = record->at_ms;
    struct block *block = map_get(&rows->blocks, (struct str){(const char *)id, RECORD_ID_SIZE});
    if (!block) {
        block = mem_alloc(sizeof *block);
        block->first_ms = block->last_ms = at_ms;
        map_put(&rows->blocks, (struct str){memcpy(block->id, id, RECORD_ID_SIZE), RECORD_ID_SIZE},
                block);
    }
    block->first_ms = MIN(block->first_ms, at_ms);
    block->last_ms = MAX(block->last_ms, at_ms);
    return block;
}

static struct row *find_row(struct rows *rows, const struct record *record)
{
    struct block *block = extend_block(rows, record);
    struct str head = buf_str(&rows->head);
    struct row *row = &rows->opened[hash_stable(head) % OPEN_ROWS];
    if (row->block != block || !str_equal(buf_str(&row->head), head)) {
        end_row(rows, row);
        row->head.len = 0;
        buf_add(&row->head, head);
        row->client_len = rows->client_len;
        row->block = block;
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
        rows->current = find_row(rows, record);
    struct row *row = rows->current;
    add_element(&row->ids, (struct str){(const char *)record->id, RECORD_ID_SIZE});
    add_element(&row->keys, record->key);
    add_element(&row->request_ids, record->request_id);
    row->size++;
    if (row->ids.elements.len + row->keys.elements.len + row->request_ids.elements.len >=
        ROW_SIZE_GOAL)
        end_row(rows, row);
}

size_t rows_size(const struct rows *rows)
{
    return rows->finished.len + rows->entries.len;
}

static int compare_entries(const void *a, const void *b)
{
    const struct entry *first = a;
    const struct entry *second = b;
    if (first->client_hash != second->client_hash)
        return first->client_hash < second->client_hash ? -1 : 1;
    return first->start < second->start ? -1 : 1;
}

static void list_client(struct block *block, struct str client)
{
    if (block->client_count && str_equal(block->last_client, client))
        return;
    add_element(&block->clients, client);
    block->client_count++;
    block->last_client = client;
}

static struct str encode_groups(struct rows *rows)
{
    struct entry *entries = (struct entry *)rows->entries.data;
    size_t count = rows->entries.len / sizeof *entries;
    if (count)
        qsort(entries, count, sizeof *entries, compare_entries);

    struct buf *out = &rows->groups_input;
    buf_reserve(out, rows_size(rows));
    buf_add(out, COPY_HEADER);
    for (size_t i = 0; i < count; i++) {
        const char *row = rows->finished.data + entries[i].start;
        buf_add(out, (struct str){row, entries[i].len});
        list_client(entries[i].block, (struct str){row + CLIENT_AT, entries[i].client_len});
    }
    add_integer(out, 2, -1);
    return buf_str(out);
}

static struct str encode_blocks(struct rows *rows)
{
    struct buf *out = &rows->blocks_input;
    buf_add(out, COPY_HEADER);
    size_t cursor = 0;
    for (struct block *block; (block = map_next(&rows->blocks, &cursor));) {
        add_integer(out, 2, BLOCK_FIELD_COUNT);
        add_field(out, (struct str){(const char *)block->id, RECORD_ID_SIZE});
        add_time(out, block->first_ms);
        add_time(out, block->last_ms);
        move_array(out, &block->clients, block->client_count, OID_TEXT);
    }
    add_integer(out, 2, -1);
    return buf_str(out);
}

struct rows_input rows_finish(struct rows *rows)
{
    for (size_t i = 0; i < OPEN_ROWS; i++)
        end_row(rows, &rows->opened[i]);
    struct str groups = encode_groups(rows); /* which lists the clients of each block */
    return (struct rows_input){groups, encode_blocks(rows)};
}
