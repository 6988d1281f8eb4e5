/* A policy file: `clients`, and optionally `keys` and `domains`, in YAML or JSON. It shares nothing
 * with any other, so one thread may load it and hand it to another. */
#pragma once

#include "store/catalog.h"
#include "store/keyring.h"

enum { POLICY_FILE_MAX = 64 * 1024 * 1024 };

struct policy_file {
    struct catalog *clients;
    struct keyring keys;
    bool has_keys;   /* the section is there, even if empty */
    json_t *domains; /* settings for Envoy's domains, by name; NULL without the section */
};

/* The files that a node's policies come from. Either path may be NULL. */
struct policy_sources {
    const char *file;
    const char *envoy_config;
    bool has_redis;
};

/* Unless `has_redis`, a client that needs Redis is an error. An error leaves nothing to free. */
bool policy_file_compile(struct policy_file *file, json_t *root, bool has_redis,
                         struct error *error);
/* The same from text. Errors read "PATH:LINE: FIELD: CAUSE". */
bool policy_file_parse(struct policy_file *file, const char *path, struct str text, bool has_redis,
                       struct error *error);
/* The same, reading with blocking calls. Envoy's domains are among the clients. */
bool policy_file_load(struct policy_file *file, const struct policy_sources *sources,
                      struct error *error);
/* A zeroed one is ignored. */
void policy_file_free(struct policy_file *file);
