#include "store/keyring.h"

#include <sodium.h>

#include "base/mem.h"
#include "store/policy/fields.h"

#define SECRET_PREFIX "sntl_"
#define HASH_PREFIX "sha256:"

enum { SECRET_BYTES = 20 };

static const char *const role_names[] = {
    [ROLE_CLIENT] = "client", [ROLE_GATEWAY] = "gateway", [ROLE_VIEWER] = "viewer", NULL};

const char *role_name(enum role role)
{
    return role_names[role];
}

struct api_key_secret api_key_generate(void)
{
    uint8_t random[SECRET_BYTES];
    randombytes_buf(random, sizeof random);
    struct api_key_secret secret = {SECRET_PREFIX};
    sodium_bin2hex(secret.text + strlen(SECRET_PREFIX), 2 * sizeof random + 1, random,
                   sizeof random);
    return secret;
}

struct api_key_hash api_key_hash(struct str secret)
{
    struct api_key_hash hash;
    crypto_hash_sha256(hash.bytes, (const uint8_t *)secret.data, secret.len);
    return hash;
}

struct api_key_hash_text api_key_format_hash(struct api_key_hash hash)
{
    struct api_key_hash_text out = {HASH_PREFIX};
    sodium_bin2hex(out.text + strlen(HASH_PREFIX), 2 * sizeof hash.bytes + 1, hash.bytes,
                   sizeof hash.bytes);
    return out;
}

/* The error does not quote the value, which may be the secret itself, pasted by mistake. */
static bool read_hash(struct api_key_hash *hash, json_t *fields, struct error *error)
{
    if (!fields_require(fields, "hash", error))
        return false;
    struct str hex = str_trim(value_text(json_object_get(fields, "hash")));
    if (!str_equal_fold(str_split(&hex, ':'), STR("sha256")) || hex.len != 2 * sizeof hash->bytes ||
        sodium_hex2bin(hash->bytes, sizeof hash->bytes, hex.data, hex.len, NULL, NULL, NULL) != 0)
        return error_field(error, "hash",
                           "must be \"" HASH_PREFIX "\" and 64 hex digits, as `sentinel keys new` "
                           "prints it");
    json_object_set_new(fields, "hash", json_string(api_key_format_hash(*hash).text));
    return true;
}

static bool read_rights(struct api_key *key, json_t *fields, struct error *error)
{
    size_t role = ROLE_CLIENT;
    if (!fields_choice(fields, "role", role_names, &role, error) ||
        !fields_name(fields, "client", &key->client, error) ||
        !fields_text(fields, "caller", API_KEY_CALLER_MAX, &key->caller, error))
        return false;
    key->role = (enum role)role;
    if (role == ROLE_CLIENT && !key->client.len)
        return error_field(error, "client",
                           "is missing: name one, or set the role to gateway or "
                           "viewer");
    if (role != ROLE_CLIENT && key->client.len)
        return error_field(error, "client", "cannot confine a %s key, which is for every client",
                           role_names[role]);
    if (role == ROLE_VIEWER && key->caller.len)
        return error_field(error, "caller", "is no use on a viewer key, which cannot check");
    json_object_set_new(fields, "role", json_string(role_names[role]));
    return true;
}

/* Copies the key and its strings into one allocation. */
static struct api_key *pack(const struct api_key *draft)
{
    size_t size = draft->name.len + draft->client.len + draft->caller.len + draft->document.len;
    struct api_key *key = mem_alloc(sizeof *key + size + 4);
    *key = *draft;
    struct str *strings[] = {&key->name, &key->client, &key->caller, &key->document};
    char *at = (char *)(key + 1);
    for (size_t i = 0; i < COUNT_OF(strings); i++) {
        if (strings[i]->len)
            memcpy(at, strings[i]->data, strings[i]->len);
        strings[i]->data = at;
        at += strings[i]->len + 1;
    }
    return key;
}

struct api_key *api_key_compile(struct str name, json_t *mapping, struct error *error)
{
    static const char *const known[] = {"hash", "role", "client", "caller", NULL};
    if (!json_is_object(mapping)) {
        error_set(error, "must be a mapping, as `sentinel keys new` prints it");
        return NULL;
    }
    json_t *fields = policy_check_name(name, error) ? fields_open(mapping, known, error) : NULL;
    struct api_key draft = {.name = name};
    struct api_key *key = NULL;
    if (fields && read_hash(&draft.hash, fields, error) && read_rights(&draft, fields, error)) {
        draft.document = value_dump(fields);
        key = pack(&draft);
        free((char *)draft.document.data);
    }
    json_decref(fields);
    return key;
}

struct api_key *api_key_parse(struct str name, struct str json, struct error *error)
{
    json_t *mapping = value_parse(json, error);
    struct api_key *key = mapping ? api_key_compile(name, mapping, error) : NULL;
    json_decref(mapping);
    return key;
}

static bool compile_one(struct keyring *keyring, struct str name, json_t *mapping,
                        struct error *error)
{
    struct api_key *key = api_key_compile(name, mapping, error);
    if (!key)
        return false;
    const struct api_key *twin = keyring_find(keyring, &key->hash);
    if (twin) {
        free(key);
        return error_field(error, "hash", "is the same as that of the key \"%s\"", twin->name.data);
    }
    keyring_put(keyring, key);
    return true;
}

bool keyring_compile(struct keyring *keyring, json_t *keys, struct error *error)
{
    if (!value_is_mapping(keys, KEYRING_KEYS_MAX, error))
        return error_within(error, STR("keys"));
    const char *name;
    json_t *mapping;
    json_object_foreach (keys, name, mapping) {
        if (!compile_one(keyring, str_from(name), mapping, error)) {
            error_within(error, str_from(name));
            return error_within(error, STR("keys"));
        }
    }
    return true;
}

void keyring_free(struct keyring *keyring)
{
    size_t cursor = 0;
    for (struct api_key *key; (key = map_next(&keyring->by_name, &cursor));)
        free(key);
    map_free(&keyring->by_name);
    map_free(&keyring->by_hash);
}

static struct str hash_bytes(const struct api_key_hash *hash)
{
    return (struct str){(const char *)hash->bytes, sizeof hash->bytes};
}

void keyring_put(struct keyring *keyring, struct api_key *key)
{
    const struct api_key *twin = keyring_find(keyring, &key->hash);
    if (twin)
        keyring_remove(keyring, twin->name);
    keyring_remove(keyring, key->name);
    map_put(&keyring->by_name, key->name, key);
    map_put(&keyring->by_hash, hash_bytes(&key->hash), key);
}

void keyring_remove(struct keyring *keyring, struct str name)
{
    struct api_key *key = map_remove(&keyring->by_name, name);
    if (key)
        map_remove(&keyring->by_hash, hash_bytes(&key->hash));
    free(key);
}

const struct api_key *keyring_find(const struct keyring *keyring, const struct api_key_hash *hash)
{
    return map_get(&keyring->by_hash, hash_bytes(hash));
}

const struct api_key *keyring_named(const struct keyring *keyring, struct str name)
{
    return map_get(&keyring->by_name, name);
}

const struct api_key *keyring_next(const struct keyring *keyring, size_t *cursor)
{
    return map_next(&keyring->by_name, cursor);
}
