/* SipHash-2-4. With a secret key, whoever chooses the input cannot choose collisions. */
#pragma once

#include "base/str.h"

struct hash_key {
    uint64_t words[2];
};

uint64_t hash_keyed(const struct hash_key *key, struct str bytes);
/* The same on every machine and in every release: for checksums and stored names. */
uint64_t hash_stable(struct str bytes);
