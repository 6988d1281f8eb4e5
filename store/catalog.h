/* The clients that a node serves, by name. */
#pragma once

#include "store/policy.h"

struct catalog;

/* Borrowed from the catalog; NULL if there is none by that name. */
const struct client *catalog_find(const struct catalog *catalog, struct str name);
/* Returns each client once, then NULL. Start `*cursor` at 0. */
const struct client *catalog_next(const struct catalog *catalog, size_t *cursor);
