/* API keys. The secret is shown once, when it is made; only its SHA-256 is kept. A secret is 160
 * random bits, so a fast hash is enough, and looking the hash up leaks nothing by its timing. */
#pragma once

#include "store/policy.h"

enum {
    KEYRING_KEYS_MAX = 200000, /* from one source: a file, or PostgreSQL */
    API_KEY_CALLER_MAX = 256,
};

enum role {
    ROLE_CLIENT,  /* checks and reads one client */
    ROLE_GATEWAY, /* checks any client */
    ROLE_VIEWER,  /* reads everything */
};

struct api_key_hash {
    uint8_t bytes[32];
};

/* Each string is also NUL-terminated. */
struct api_key {
    struct api_key_hash hash;
    enum role role;
    struct str name;
    struct str client;   /* empty unless the role is ROLE_CLIENT */
    struct str caller;   /* if not empty, all its checks are recorded as this caller's */
    struct str document; /* its fields, as JSON in one spelling */
};

struct api_key_secret {
    char text[sizeof "sntl_" + 40];
};

struct api_key_hash_text {
    char text[sizeof "sha256:" + 64];
};

struct api_key_secret api_key_generate(void);
/* This takes a few hundred nanoseconds: keep the result for a connection's next request. */
struct api_key_hash api_key_hash(struct str secret);
struct api_key_hash_text api_key_format_hash(struct api_key_hash hash);
const char *role_name(enum role role);

/* Compiles a key's fields: "hash", "role", "client" and "caller". Release it with free(). */
struct api_key *api_key_compile(struct str name, json_t *mapping, struct error *error);
struct api_key *api_key_parse(struct str name, struct str json, struct error *error);

/* Keys, which it owns. A zeroed one is empty and ready. */
struct keyring {
    struct map by_name;
    struct map by_hash;
};

/* Adds a mapping of names to keys. The error's field starts with "keys". */
bool keyring_compile(struct keyring *keyring, json_t *keys, struct error *error);
void keyring_free(struct keyring *keyring);

/* Takes the key over, in place of any with the same name or hash. */
void keyring_put(struct keyring *keyring, struct api_key *key);
void keyring_remove(struct keyring *keyring, struct str name);

/* These return NULL if there is no such key. */
const struct api_key *keyring_find(const struct keyring *keyring, const struct api_key_hash *hash);
const struct api_key *keyring_named(const struct keyring *keyring, struct str name);
/* Returns each key once, then NULL. Start `*cursor` at 0. */
const struct api_key *keyring_next(const struct keyring *keyring, size_t *cursor);
