/* A running node as a command sees it: where it is, the token to show it, and blocking calls. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "node/cli/flags.h"

enum remote_port { REMOTE_CHECKS, REMOTE_ADMIN };

struct remote {
    const char *address; /* HOST:PORT, http://HOST:PORT or https://HOST:PORT */
    const char *ca;      /* may be NULL; with it, a bare HOST:PORT is https */
    const char *peer;    /* if not NULL, another node's HOST:PORT to call in the same way */
    const char *token;   /* a key or the admin token; may be NULL */
    const char *admin_token, *state_dir; /* where to look when `token` is NULL */
    int64_t timeout_ms;
    struct flag flags[7];
};

/* The flags that fill in `remote`, for command_line.common_flags: --url or --admin, --ca, --token,
 * --admin-token, --state-dir (to read the token that a node generated) and --timeout. */
const struct flag *remote_flags(struct remote *remote, enum remote_port port);

/* `head`, `operand` escaped (it may be NULL) and `tail`, for the caller to free(). */
char *remote_target(const char *head, const char *operand, const char *tail);

struct remote_call {
    const char *method;  /* NULL for GET */
    const char *target;  /* path and query, with untrusted parts escaped */
    const char *headers; /* whole lines, each ending in CRLF; may be NULL */
    const json_t *body;  /* may be NULL */
    int also_accept;     /* a status besides 2xx that is no failure, such as 404 or 429 */

    /* Set by remote_call(), even when it fails. */
    int status; /* 0 if no reply came */
    char etag[64];
};

/* Returns the reply's JSON (null for an empty body), for the caller to json_decref(). For any other
 * status the error is the problem's detail and field. */
json_t *remote_call(const struct remote *remote, struct remote_call *call, struct error *error);
