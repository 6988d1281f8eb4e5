/* A check as HTTP carries it: a JSON object, or a query string with the same fields. This reads the
 * shape alone; check_resolve() judges the values. */
#pragma once

#include <jansson.h>

#include "node/http/request.h"
#include "store/check.h"

/* It borrows from what it was read from. */
struct check_input {
    struct str client;
    struct check_request request;
};

bool check_input_from_json(struct check_input *input, json_t *json, struct error *error);
bool check_input_from_query(struct check_input *input, const struct http_query *query,
                            struct error *error);
