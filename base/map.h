/* A hash table from byte strings to pointers. A zeroed one is empty and ready.
 *
 * Keys are borrowed: each must outlive its entry, and usually lives in the value. The hash is
 * stable, so that a run can be replayed; a map whose keys come from requests must be given a
 * random `secret` before its first use. Growing rehashes everything at once, which suits tables
 * that configuration or a cap keeps modest. */
#pragma once

#include "base/hash.h"

struct map_slot;

struct map {
    struct map_slot *slots;
    size_t capacity;
    size_t count;
    struct hash_key secret;
};

/* Releases the table, but not its keys and values, and leaves the map empty and usable. */
void map_free(struct map *map);
/* NULL if absent. */
void *map_get(const struct map *map, struct str key);
/* `value` must not be NULL. Returns the value that it replaces, or NULL. */
void *map_put(struct map *map, struct str key, void *value);
/* Returns the value that it removes, or NULL. */
void *map_remove(struct map *map, struct str key);
/* Returns each value once, then NULL. Start `*cursor` at 0; do not put or remove meanwhile. */
void *map_next(const struct map *map, size_t *cursor);
