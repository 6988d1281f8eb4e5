/* Keeps keys (users, addresses) out of the audit: each is replaced by a hash under a secret. */
#pragma once

#include "base/hash.h"

struct key_hasher {
    bool on;
    struct hash_key secret;
};

struct key_hash {
    char digits[16];
};

/* With a NULL secret, keys stay as they are. */
struct key_hasher key_hasher_make(const char *secret);
/* The key as it is recorded, which borrows from `key` or from `room`. */
struct str key_hasher_apply(const struct key_hasher *hasher, struct str key, struct key_hash *room);
