#include "base/hash.h"

#include <sodium.h>

#include "base/bytes.h"

_Static_assert(sizeof(struct hash_key) == crypto_shorthash_siphash24_KEYBYTES, "one whole key");

uint64_t hash_keyed(const struct hash_key *key, struct str bytes)
{
    char digest[crypto_shorthash_siphash24_BYTES];
    crypto_shorthash_siphash24((unsigned char *)digest, (const unsigned char *)bytes.data,
                               bytes.len, (const unsigned char *)key);
    return bytes_get(digest, sizeof digest);
}

uint64_t hash_stable(struct str bytes)
{
    return hash_keyed(&(struct hash_key){0}, bytes);
}
