/* A decision as HTTP carries it. This runs for every check, so it writes bytes directly: each
 * string in a decision's output is ours or a policy's name, and none needs escaping. */
#pragma once

#include "base/buf.h"
#include "store/check.h"

/* Appends the JSON object. */
void check_output_json(struct buf *out, const struct decision *decision);
/* Appends RateLimit-Policy, RateLimit, Retry-After and Idempotent-Replayed, where they apply. */
void check_output_headers(struct buf *out, const struct decision *decision);
/* Appends the JSON object for a settlement, or for a renewal that succeeded. */
void check_output_amendment(struct buf *out, const struct amendment *amendment);
/* Appends a decision's id as the text of a UUID. */
void check_output_id(struct buf *out, const uint8_t *id);
