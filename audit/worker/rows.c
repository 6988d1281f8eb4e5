#include "audit/worker/rows.h"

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
    PART_SIZE = 64 * 1024,
    PREFETCH_ROWS = 8,
};

static const char groups_sql[] =
    "COPY sentinel.decision_groups (at, client, node, caller, allowed, source, reason, cost,"
    " waited_ms, ids, keys, request_ids) FROM STDIN (FORMAT binary)";
static const char blocks_sql[] = "COPY sentinel.id_blocks FROM STDIN (FORMAT binary)";

/* The signature, no flags, and no extension. */
#define COPY_HEADER STR("PGCOPY\n\377\r\n\0\0\0\0\0\0\0\0\0")
#define COPY_TRAILER STR("\377\377")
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
    struct block *block;
    uint16_t client_len, client_hash;
    uint32_t size;
    struct array ids, keys, request_ids;
};

/* A finished row. */
struct entry {
    struct block *block;
    uint32_t start, len;
    uint16_t client_len, client_hash;
};

struct rows {
    struct buf head;              /* of the current run */
    struct row *current;          /* where that run goes; NULL until its first decision */
    struct row opened[OPEN_ROWS]; /* by the hash of the head; a collision just ends a row early */
    struct buf finished, entries;
    struct map blocks;
    struct block *recent_block;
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

void rows_format_amounts(struct buf *out, const struct str *units, const uint64_t *amounts,
                         size_t count)
{
    buf_add_char(out, '{');
    for (size_t i = 0; i < count; i++) {
        buf_add(out, i ? STR(",\"") : STR("\""));
        buf_add(out, units[i]); /* which needs no escaping */
        buf_add(out, STR("\":"));
        buf_add_decimal(out, amounts[i]);
    }
    buf_add_char(out, '}');
}

static void add_cost(struct buf *out, const struct record *record)
{
    bool is_usual = record->labels.unit_count == 1 && record->costs[0] == 1;
    add_integer(out, 4, is_usual ? NULL_LENGTH : 0);
    if (is_usual)
        return;
    size_t start = out->len;
    buf_add_char(out, JSONB_VERSION);
    rows_format_amounts(out, record->labels.units, record->costs, record->labels.unit_count);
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

    struct entry entry = {row->block, (uint32_t)start, (uint32_t)(out->len - start),
                          row->client_len, row->client_hash};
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
    add_integer(head, 4, record->waited_ms ? 4 : NULL_LENGTH);
    if (record->waited_ms)
        add_integer(head, 4, record->waited_ms);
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
    struct block *block = rows->recent_block;
    if (!block || memcmp(block->id, id, RECORD_ID_SIZE) != 0)
        block = map_get(&rows->blocks, (struct str){(const char *)id, RECORD_ID_SIZE});
    if (!block) {
        block = mem_alloc(sizeof *block);
        block->first_ms = block->last_ms = at_ms;
        map_put(&rows->blocks, (struct str){memcpy(block->id, id, RECORD_ID_SIZE), RECORD_ID_SIZE},
                block);
    }
    block->first_ms = MIN(block->first_ms, at_ms);
    block->last_ms = MAX(block->last_ms, at_ms);
    rows->recent_block = block;
    return block;
}

static void add_element(struct array *array, struct str value)
{
    add_optional(&array->elements, value);
    array->has_value |= value.len > 0;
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
        row->client_len = (uint16_t)record->labels.client.len;
        row->client_hash = (uint16_t)hash_stable(record->labels.client);
        row->block = block;
    }
    return row;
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
    return rows->finished.len;
}

/* A counting sort. The few clients that share a hash end up mingled, which costs little. */
static struct entry *sort_by_client(const struct entry *entries, size_t count)
{
    uint32_t *places = mem_alloc((UINT16_MAX + 2) * sizeof *places);
    for (size_t i = 0; i < count; i++)
        places[entries[i].client_hash + 1]++;
    for (size_t hash = 1; hash <= UINT16_MAX; hash++)
        places[hash] += places[hash - 1];
    struct entry *sorted = mem_resize(NULL, count, sizeof *sorted);
    for (size_t i = 0; i < count; i++)
        sorted[places[entries[i].client_hash]++] = entries[i];
    free(places);
    return sorted;
}

static void list_client(struct block *block, struct str client)
{
    if (block->client_count && str_equal(block->last_client, client))
        return;
    add_element(&block->clients, client);
    block->client_count++;
    block->last_client = client;
}

/* Also lists the clients of each block. */
static bool send_groups(struct rows *rows, struct postgres *postgres, struct error *error)
{
    size_t count = rows->entries.len / sizeof(struct entry);
    struct entry *entries = sort_by_client((const struct entry *)rows->entries.data, count);
    struct buf part = {0};
    buf_add(&part, COPY_HEADER);
    bool ok = postgres_run(postgres, groups_sql, NO_PARAMS, error);
    for (size_t i = 0; ok && i < count; i++) {
        __builtin_prefetch(rows->finished.data + entries[MIN(i + PREFETCH_ROWS, count - 1)].start);
        const char *row = rows->finished.data + entries[i].start;
        buf_add(&part, (struct str){row, entries[i].len});
        list_client(entries[i].block, (struct str){row + CLIENT_AT, entries[i].client_len});
        if (part.len >= PART_SIZE) {
            ok = postgres_copy_part(postgres, buf_str(&part), error);
            part.len = 0;
        }
    }
    buf_add(&part, COPY_TRAILER);
    ok = ok && postgres_copy_part(postgres, buf_str(&part), error) &&
         postgres_copy_end(postgres, error);
    buf_free(&part);
    free(entries);
    return ok;
}

static bool send_blocks(struct rows *rows, struct postgres *postgres, struct error *error)
{
    struct buf out = {0};
    buf_add(&out, COPY_HEADER);
    size_t cursor = 0;
    for (struct block *block; (block = map_next(&rows->blocks, &cursor));) {
        add_integer(&out, 2, BLOCK_FIELD_COUNT);
        add_field(&out, (struct str){(const char *)block->id, RECORD_ID_SIZE});
        add_time(&out, block->first_ms);
        add_time(&out, block->last_ms);
        move_array(&out, &block->clients, block->client_count, OID_TEXT);
    }
    buf_add(&out, COPY_TRAILER);
    bool ok = postgres_copy(postgres, blocks_sql, buf_str(&out), error);
    buf_free(&out);
    return ok;
}

bool rows_send(struct rows *rows, struct postgres *postgres, struct error *error)
{
    for (size_t i = 0; i < OPEN_ROWS; i++)
        end_row(rows, &rows->opened[i]);
    return !rows->entries.len ||
           (send_groups(rows, postgres, error) && send_blocks(rows, postgres, error));
}
