/* A check as HTTP carries it: a JSON object, or a query string with the same fields; and likewise
 * what may follow one. This reads the shape alone; the engine judges the values. */
#pragma once

#include <jansson.h>

#include "node/api/gate.h"

enum { CHECK_INPUT_BODY_MAX = 64 * 1024 }; /* the largest valid check, with every byte escaped */

/* It borrows from what it was read from. */
struct check_input {
    struct str client;
    struct check_request request;
};

/* The body of a POST, for http_json_release(). Sets `*status` to the one with which to refuse it,
 * now or when it proves to have the wrong shape. */
json_t *check_input_borrow(const struct http_request *request, size_t size_max, int *status,
                           struct error *error);

bool check_input_from_json(struct check_input *input, json_t *json, struct error *error);
bool check_input_from_query(struct check_input *input, const struct http_query *query,
                            struct error *error);
/* The request's Idempotency-Key, without the quotes that it may have. */
struct str check_input_idempotency_key(const struct http_request *request);

/* These fill in what is zeroed, but for the request's `renew`. */
bool check_input_amendment(struct amend_request *request, json_t *json, struct error *error);
bool check_input_pause(struct pause_order *order, json_t *json, struct error *error);
