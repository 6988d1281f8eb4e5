#include "audit/key_hash.h"

#include <sodium.h>

struct key_hasher key_hasher_make(const char *secret)
{
    struct key_hasher hasher = {.on = secret != NULL};
    if (secret)
        crypto_generichash((unsigned char *)&hasher.secret, sizeof hasher.secret,
                           (const unsigned char *)secret, strlen(secret), NULL, 0);
    return hasher;
}

struct str key_hasher_apply(const struct key_hasher *hasher, struct str key, struct key_hash *room)
{
    if (!hasher->on || !key.len)
        return key;
    uint64_t hash = hash_keyed(&hasher->secret, key);
    for (size_t i = sizeof room->digits; i > 0; i--, hash >>= 4)
        room->digits[i - 1] = "0123456789abcdef"[hash & 0xf];
    return (struct str){room->digits, sizeof room->digits};
}
