/* The files of envoyproxy/ratelimit, each of which describes a domain. */
#pragma once

#include "store/policy_file.h"

/* Adds the domain to `file` as a client, with the settings that `file` has for it. Files that name
 * the same domain are merged. After an error, `file` is fit only to be freed. */
bool envoy_config_add(struct policy_file *file, const char *path, struct str text,
                      struct error *error);
/* Once all the files at `path` are added: fails if `file` has settings for a domain that was not
 * among them. A misspelled name would leave its domain failing open, unnoticed. */
bool envoy_config_check_settings(const struct policy_file *file, const char *path,
                                 struct error *error);
