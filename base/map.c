/* Open addressing with linear probing, at most half full. */
#include "base/map.h"

#include <assert.h>

#include "base/mem.h"
#include "base/util.h"

enum { FIRST_CAPACITY = 8 };

struct map_slot {
    struct str key;
    uint64_t hash;
    void *value; /* NULL in a free slot */
};

void map_free(struct map *map)
{
    free(map->slots);
    *map = (struct map){.secret = map->secret};
}

/* The slot that holds `key`, or else the free one where it belongs. */
static struct map_slot *probe(const struct map *map, struct str key, uint64_t hash)
{
    for (size_t i = hash;; i++) {
        struct map_slot *slot = &map->slots[i & (map->capacity - 1)];
        if (!slot->value || (slot->hash == hash && str_equal(slot->key, key)))
            return slot;
    }
}

static void grow(struct map *map)
{
    struct map old = *map;
    map->capacity = MAX(2 * old.capacity, FIRST_CAPACITY);
    map->slots = mem_alloc(map->capacity * sizeof *map->slots);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].value)
            *probe(map, old.slots[i].key, old.slots[i].hash) = old.slots[i];
    free(old.slots);
}

void *map_get(const struct map *map, struct str key)
{
    return map->count ? probe(map, key, hash_keyed(&map->secret, key))->value : NULL;
}

void *map_put(struct map *map, struct str key, void *value)
{
    assert(value);
    if (2 * map->count >= map->capacity)
        grow(map);
    uint64_t hash = hash_keyed(&map->secret, key);
    struct map_slot *slot = probe(map, key, hash);
    void *replaced = slot->value;
    *slot = (struct map_slot){key, hash, value};
    map->count += !replaced;
    return replaced;
}

void *map_remove(struct map *map, struct str key)
{
    if (!map->count)
        return NULL;
    struct map_slot *slot = probe(map, key, hash_keyed(&map->secret, key));
    void *removed = slot->value;
    if (!removed)
        return NULL;
    slot->value = NULL;
    map->count--;

    /* The hole would hide the entries that probed past it, so they are placed again. */
    for (size_t i = (size_t)(slot - map->slots) + 1;; i++) {
        struct map_slot *next = &map->slots[i & (map->capacity - 1)];
        struct map_slot moved = *next;
        if (!moved.value)
            return removed;
        next->value = NULL;
        *probe(map, moved.key, moved.hash) = moved;
    }
}

void *map_next(const struct map *map, size_t *cursor)
{
    while (*cursor < map->capacity) {
        void *value = map->slots[(*cursor)++].value;
        if (value)
            return value;
    }
    return NULL;
}
