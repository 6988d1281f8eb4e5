/* An HTTP request, and the parts of its target. */
#pragma once

#include <sys/socket.h>

#include "base/buf.h"
#include "base/error.h"

enum {
    HTTP_TARGET_MAX = 8 * 1024,
    HTTP_HEAD_MAX = 32 * 1024, /* the target and all headers */
    HTTP_HEADERS_MAX = 100,
    HTTP_PARAMETERS_MAX = 32,
};

/* HEAD arrives as METHOD_GET: the server drops the reply's body. */
enum http_method { METHOD_GET, METHOD_POST, METHOD_PUT, METHOD_DELETE, METHOD_OTHER };

struct http_field {
    struct str name, value;
};

/* Valid, with all that it points to, only during the call that delivers it. */
struct http_request {
    enum http_method method;
    struct str path, query; /* still percent-encoded; without the '?' */
    struct str body;
    const struct http_field *headers;
    size_t header_count;
    const struct sockaddr_storage *peer; /* zeroed if it had gone when it was accepted */
    int64_t arrived_us;                  /* on the node's clock */
    void *session; /* zeroed memory that lasts as long as the connection, for the handler */
};

/* The first header of that name. If absent, `data` is NULL. */
struct str http_header(const struct http_request *request, struct str name);
/* Whether the header has that name, in any letter case. */
bool http_field_is(const struct http_field *header, struct str name);

/* A query string, decoded. It borrows from itself, and from the text that it was parsed from. */
struct http_query {
    size_t count;
    struct http_field parameters[HTTP_PARAMETERS_MAX];
    char decoded[HTTP_TARGET_MAX];
};

/* Refuses a bad escape, a repeated name, and, unless `known` is NULL, a name that is not in that
 * NULL-terminated list. Values may hold any byte, NUL and invalid UTF-8 too. */
bool http_query_parse(struct http_query *query, struct str text, const char *const *known,
                      struct error *error);
/* The same for "a=1/b=2". */
bool http_query_parse_path(struct http_query *query, struct str path, struct error *error);
/* If absent, `data` is NULL. */
struct str http_query_get(const struct http_query *query, const char *name);

/* error_field() for a name that came with the request. */
bool http_refuse_field(struct error *error, struct str name, const char *complaint);

/* Appends `text` percent-encoded, for a path segment or a query. */
void http_add_escaped(struct buf *out, struct str text);
