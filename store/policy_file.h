/* A policy file: `clients`, and optionally `keys` and `domains`, in YAML or JSON. It shares nothing
 * with any other, so one thread may load it and hand it to another. */
#pragma once

#include "store/catalog.h"
#include "store/keyring.h"
#include "store/policy/fileset.h"

enum { POLICY_FILE_MAX = FILESET_BYTES_MAX };

struct policy_file {
    struct catalog *clients;
    struct keyring keys;
    bool has_keys;   /* the section is there, even if empty */
    json_t *domains; /* settings by domain, in one spelling; NULL without the section */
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
/* The same from what fileset_read() gave for the policy file and for Envoy's files, whose domains
 * become clients. Settings for a domain that is not among them are passed over. */
bool policy_file_assemble(struct policy_file *file, json_t *own, json_t *envoy, bool has_redis,
                          struct error *error);
/* The same, reading with blocking calls, and with such settings as an error. */
bool policy_file_load(struct policy_file *file, const struct policy_sources *sources,
                      struct error *error);
/* A zeroed one is ignored. */
void policy_file_free(struct policy_file *file);
