/* Reads a limit's size and rule from its fields, which fields_open() gave. */
#pragma once

#include <jansson.h>

#include "store/rule.h"

bool rules_read(json_t *fields, bool fail_closed, uint64_t *size, struct rule *rule,
                struct error *error);
/* The `algorithm` field alone. If it is absent, `*algorithm` stays as it is. */
bool rules_read_algorithm(json_t *fields, enum algorithm *algorithm, struct error *error);
