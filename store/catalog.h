/* The clients that a node serves, by name. */
#pragma once

#include "store/policy.h"

enum { CATALOG_CLIENTS_MAX = 100000 }; /* from one source: a file, or PostgreSQL */

struct catalog;

struct catalog *catalog_new(void);
/* Compiles a mapping of names to clients. The error's field starts with "clients". */
struct catalog *catalog_compile(json_t *clients, struct error *error);
/* Releases its clients. NULL is ignored. */
void catalog_free(struct catalog *catalog);

/* Takes over the caller's reference, and releases any client of the same name. */
void catalog_put(struct catalog *catalog, const struct client *client);
void catalog_remove(struct catalog *catalog, struct str name);

size_t catalog_count(const struct catalog *catalog);
/* Borrowed from the catalog; NULL if there is none by that name. */
const struct client *catalog_find(const struct catalog *catalog, struct str name);
/* Returns each client once, then NULL. Start `*cursor` at 0. */
const struct client *catalog_next(const struct catalog *catalog, size_t *cursor);
/* All the clients in order of name, then NULL. The caller frees the array alone. */
const struct client **catalog_sorted(const struct catalog *catalog);
