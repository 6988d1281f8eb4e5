/* Stored clients and keys on their way to a node, from PostgreSQL or from the node's copy on disk.
 * They are compiled as they are added, so that the event loop only has to swap them in. */
#pragma once

#include "store/catalog.h"
#include "store/keyring.h"

enum entry_kind {
    ENTRY_CLIENT,
    ENTRY_KEY,
    ENTRY_RESET, /* not a thing but an event: one counter of the named client is to be forgotten */
};

/* As they are stored. */
const char *entry_kind_name(enum entry_kind kind);

/* With none of the last four, it says that the client or key is gone. */
struct entry {
    enum entry_kind kind;
    struct str name;
    const struct client *client;
    struct api_key *key;
    json_t *reset; /* {"limit": NAME, "key": KEY} */
    char *refusal; /* why it did not compile */
};

/* A zeroed one is empty and ready. Whoever takes a client or a key from an entry leaves NULL. */
struct entries {
    struct entry *items;
    size_t count, capacity;
    bool whole; /* they are all that there is, rather than changes in order */
};

/* `document` is JSON, or empty for a removal. A kind from a newer release is skipped. */
void entries_add(struct entries *entries, struct str kind, struct str name, struct str document);
/* Leaves them empty and usable. */
void entries_free(struct entries *entries);
