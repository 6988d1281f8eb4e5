/* The part of the compiler that reads "plans" and "overrides": other sizes for a client's limits.
 */
#pragma once

#include "store/policy.h"

/* Call it once the client has its limits. `fields` is from fields_open(). */
bool sizes_compile(struct client *client, json_t *fields, struct error *error);
