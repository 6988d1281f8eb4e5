/* The configuration of envoyproxy/ratelimit: one file, or a folder of them. These calls block. */
#pragma once

#include "store/policy_file.h"

enum { ENVOY_FILES_MAX = 10000 };

typedef bool envoy_file_fn(void *context, const char *path, struct error *error);

/* Visits the files at or below `path` in order of name, until a visit fails. It follows links, and
 * skips names that start with '.' or end in '~'. Finding no file is an error. */
bool envoy_config_each_file(const char *path, envoy_file_fn *visit, void *context,
                            struct error *error);

/* Adds a client to `file` for each domain, with the settings that `file` has for it. Files that
 * name the same domain are merged. After an error, `file` is fit only to be freed. */
bool envoy_config_load(struct policy_file *file, const char *path, struct error *error);
