/* What the routes of admin.h share. */
#pragma once

#include "base/postgres_pool.h"
#include "node/api/admin.h"
#include "store/policy/tables.h"

struct admin {
    struct policies *policies;
    struct policies_options options;
    struct postgres_pool *pool; /* NULL without PostgreSQL */
};

/* Whether the API may change it: false if the policy file owns it. */
bool admin_may_change(const struct admin *admin, enum entry_kind kind, struct str name,
                      struct error *error);
/* The client that the path names; NULL, after answering, if there is none. */
const struct client *admin_find_client(const struct admin *admin, const struct route_call *call);
/* Parses a body that is small enough to parse on the loop, and opens it as fields_open() does.
 * NULL, after answering, if that fails. */
json_t *admin_read_fields(const struct route_call *call, const char *const *known);
void admin_reply_text(struct http_reply *reply, int status, struct str headers, struct str json);

struct etag {
    char text[sizeof "\"0123456789abcdef\""];
};

/* It depends on the document alone, so every node gives the same, for the file's clients too. */
struct etag admin_etag(struct str document);
