/* Reads the fields of a mapping as people write them, and rewrites each in its one spelling.
 *
 * A reader leaves `*value` alone if its field is absent, so the caller sets defaults first. Errors
 * name the field; as they unwind, each enclosing level adds its own name with error_within(). */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/str.h"

enum {
    FIELDS_QUOTE_MAX = 64, /* bytes of input that an error repeats, or puts in a path */
    FIELDS_FRACTION_DIGITS = 6,
};

/* Puts the name of what encloses it before the error's field. Returns false. */
bool error_within(struct error *error, struct str name);
/* The same for an item of the list `name`. */
bool error_within_item(struct error *error, const char *name, size_t index);

/* A string's bytes; empty for any other value, or for NULL. */
struct str value_text(const json_t *value);
/* A whole number, or text such as "1000", "1_000" or "1e3". */
bool value_number(const json_t *value, uint64_t min, uint64_t max, uint64_t *number,
                  struct error *error);
/* Whether the value is a mapping of at most `count_max` entries. */
bool value_is_mapping(const json_t *value, size_t count_max, struct error *error);
/* Compact JSON with sorted keys, NUL-terminated, whose data the caller frees. */
struct str value_dump(const json_t *value);
/* Parses JSON text, refusing duplicate keys. */
json_t *value_parse(struct str json, struct error *error);

/* Equality that ignores letter case, and takes '-' for '_'. */
bool fields_same_name(struct str a, struct str b);

/* Returns a copy of the mapping for the readers below to rewrite, and for the caller to release.
 * A field that is not in the NULL-terminated list `known`, or has no value, is an error. */
json_t *fields_open(json_t *mapping, const char *const *known, struct error *error);
bool fields_require(const json_t *fields, const char *name, struct error *error);
/* Whether the field is `word`, in any letter case. */
bool fields_is(json_t *fields, const char *name, const char *word);

bool fields_number(json_t *fields, const char *name, uint64_t min, uint64_t max, uint64_t *value,
                   struct error *error);
/* Above 0 and at most 1, such as 0.25 or "25%"; in parts of `one`. */
bool fields_fraction(json_t *fields, const char *name, uint32_t one, uint32_t *value,
                     struct error *error);
bool fields_duration(json_t *fields, const char *name, int64_t min_ms, int64_t max_ms,
                     int64_t *value_ms, struct error *error);
bool fields_flag(json_t *fields, const char *name, bool *value, struct error *error);
/* An index into the NULL-terminated list `choices`. */
bool fields_choice(json_t *fields, const char *name, const char *const *choices, size_t *value,
                   struct error *error);
/* Text that is not empty, borrowed from `fields`. */
bool fields_text(json_t *fields, const char *name, size_t size_max, struct str *value,
                 struct error *error);
/* Text that passes policy_check_name(). */
bool fields_name(json_t *fields, const char *name, struct str *value, struct error *error);
