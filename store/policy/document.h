/* One YAML document as a JSON tree, so that files and the API share one compiler.
 *
 * Every scalar becomes a string, or null if it is left empty: the field decides what it means, so
 * a key such as 007 or a plan called "no" is kept as written. Aliases and "<<" are expanded. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/str.h"

enum {
    DOCUMENT_DEPTH_MAX = 32,
    DOCUMENT_VALUES_MAX = 4000000,        /* with aliases expanded */
    DOCUMENT_TEXT_MAX = 64 * 1024 * 1024, /* bytes in scalars, likewise */
};

/* `name` is what errors call the text: they read "NAME:LINE: CAUSE". */
json_t *document_read(const char *name, struct str text, struct error *error);
/* Puts "NAME:LINE: " before an error that was found in the tree of `text`: the line of its field,
 * or if that is missing, of what should hold it. Returns false. */
bool document_blame(const char *name, struct str text, struct error *error);
