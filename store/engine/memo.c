#include "store/engine/memo.h"

#include "base/mem.h"

enum { NOTE_OVERHEAD = 128 }; /* its place in the map, and the allocator's */

struct note {
    struct list link;
    int64_t until_ms;
    size_t len;
    char id[MEMO_ID_SIZE];
    char value[];
};

static struct str key_of(const void *id)
{
    return (struct str){id, MEMO_ID_SIZE};
}

static void drop(struct memo *memo, struct note *note)
{
    map_remove(&memo->notes, key_of(note->id));
    list_remove(&note->link);
    memo->bytes -= sizeof *note + note->len + NOTE_OVERHEAD;
    free(note);
}

void memo_init(struct memo *memo, struct hash_key secret)
{
    *memo = (struct memo){.notes.secret = secret};
    list_init(&memo->by_age);
}

void memo_free(struct memo *memo)
{
    LIST_EACH (link, &memo->by_age)
        free(CONTAINER_OF(link, struct note, link));
    map_free(&memo->notes);
}

void memo_name(const struct memo *memo, struct str first, struct str second,
               uint8_t id[MEMO_ID_SIZE])
{
    const uint64_t hashes[] = {hash_keyed(&memo->notes.secret, first),
                               hash_keyed(&memo->notes.secret, second)};
    memcpy(id, hashes, MEMO_ID_SIZE);
}

struct str memo_get(const struct memo *memo, const uint8_t *id, int64_t now_ms)
{
    const struct note *note = map_get(&memo->notes, key_of(id));
    return note && now_ms < note->until_ms ? (struct str){note->value, note->len} : STR("");
}

void memo_put(struct memo *memo, const uint8_t *id, struct str value, int64_t now_ms,
              int64_t life_ms)
{
    struct note *note = map_get(&memo->notes, key_of(id));
    if (note)
        drop(memo, note);
    LIST_EACH (link, &memo->by_age) {
        note = CONTAINER_OF(link, struct note, link);
        if (memo->bytes <= MEMO_BYTES_MAX && now_ms < note->until_ms)
            break;
        drop(memo, note);
    }
    if (!value.len)
        return;

    note = mem_alloc(sizeof *note + value.len);
    note->until_ms = now_ms + life_ms;
    note->len = value.len;
    memcpy(note->id, id, MEMO_ID_SIZE);
    memcpy(note->value, value.data, value.len);
    map_put(&memo->notes, key_of(note->id), note);
    list_push(&memo->by_age, &note->link);
    memo->bytes += sizeof *note + note->len + NOTE_OVERHEAD;
}
