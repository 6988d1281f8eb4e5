/* The files that one option names: a single file, or all that a folder holds. These calls block. */
#pragma once

#include <jansson.h>

#include "base/error.h"

enum {
    FILESET_FILES_MAX = 10000,
    FILESET_BYTES_MAX = 64 * 1024 * 1024, /* in all its files together */
};

struct fileset {
    const char *path; /* NULL if the option was not given, when there are no files */
    bool may_be_folder;
};

typedef bool fileset_visit_fn(void *context, const char *path, struct error *error);

/* Visits the files in order of name, until a visit fails. Below a folder it follows links, and
 * skips names that start with '.' or end in '~'. A folder with no file is an error. */
bool fileset_each(const struct fileset *files, fileset_visit_fn *visit, void *context,
                  struct error *error);
/* {PATH: TEXT} in that order, for the caller to release. The texts may hold any byte. */
json_t *fileset_read(const struct fileset *files, struct error *error);
