/* A policy file: `clients`, and optionally `keys`, in YAML or JSON. It shares nothing with any
 * other, so one thread may load it and hand it to another. */
#pragma once

#include "store/catalog.h"
#include "store/keyring.h"

enum { POLICY_FILE_MAX = 64 * 1024 * 1024 };

struct policy_file {
    struct catalog *clients;
    struct keyring keys;
    bool has_keys; /* the section is there, even if empty */
};

/* Unless `has_redis`, a client that needs Redis is an error. An error leaves nothing to free. */
bool policy_file_compile(struct policy_file *file, json_t *root, bool has_redis,
                         struct error *error);
/* The same from text. Errors read "PATH:LINE: FIELD: CAUSE". */
bool policy_file_parse(struct policy_file *file, const char *path, struct str text, bool has_redis,
                       struct error *error);
/* The same, reading `path` with blocking calls. */
bool policy_file_load(struct policy_file *file, const char *path, bool has_redis,
                      struct error *error);
/* A zeroed one is ignored. */
void policy_file_free(struct policy_file *file);
