/* JSON in and out of HTTP bodies, by jansson. */
#pragma once

#include <jansson.h>

#include "base/buf.h"
#include "base/error.h"

/* Call once, before anything uses jansson. */
void http_json_init(void);

/* Parses a body without calling malloc(), unless it is very large. Repeated fields are refused.
 * A small body that repeats the one before is not parsed again.
 * The result is read-only, must not be retained, and goes back to http_json_release() before the
 * next is borrowed. For the loop's thread alone; other threads may use jansson meanwhile. */
json_t *http_json_borrow(struct str body, struct error *error);
void http_json_release(json_t *json);

/* Appends the compact form. */
void http_json_add(struct buf *out, const json_t *json);
/* A JSON string from any text. If it is not UTF-8, question marks replace all but ASCII. */
json_t *http_json_text(const char *text);
