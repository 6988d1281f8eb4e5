/* The answer to one request. A handler answers exactly once, at once or on any later turn of the
 * loop (on the loop's thread, and at shutdown too), after which the reply is gone. Answering is
 * safe even if the caller has hung up. Replies leave in the order of their requests. */
#pragma once

#include <jansson.h>

#include "base/buf.h"
#include "base/error.h"

struct http_reply;

/* `body` is consumed; NULL sends none, as for a 204. */
void http_reply_json(struct http_reply *reply, int status, json_t *body);
/* The same with more `headers`: whole lines, each ending in CRLF. */
void http_reply_json_with(struct http_reply *reply, int status, struct str headers, json_t *body);
/* An RFC 9457 problem, whose `detail` and `field` come from the error. Any bytes are safe. */
void http_reply_problem(struct http_reply *reply, int status, const struct error *error);
/* A problem that no one field caused. */
void http_reply_fail(struct http_reply *reply, int status, const char *format, ...) PRINTF_LIKE(3);

/* Any other answer, in two steps with nothing else between. Begin returns the buffer to which the
 * caller may append header lines. */
struct buf *http_reply_begin(struct http_reply *reply, int status);
void http_reply_end(struct http_reply *reply, struct str content_type, struct str body);

typedef void http_hang_up_fn(void *context, struct http_reply *reply);

/* Has `hang_up` called, at most once, if the connection ends before the reply is answered. The end
 * of the caller's half counts, since TCP shows a full close in no other way. It must not answer. */
void http_reply_watch(struct http_reply *reply, http_hang_up_fn *hang_up, void *context);

/* The body that http_reply_problem() sends. */
json_t *http_problem(int status, const struct error *error);
/* Whether a reply may have this status. reply.c has the table. */
bool http_status_is_known(int status);
