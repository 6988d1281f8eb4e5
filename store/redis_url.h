/* redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], with percent-encoding in the credentials. */
#pragma once

#include "base/buf.h"
#include "base/endpoint.h"

struct redis_url {
    struct endpoint endpoint;
    struct buf user, password; /* empty if absent */
    struct buf database;       /* decimal; likewise */
};

/* The error never quotes the URL, since it may hold a password. Free the URL either way. */
bool redis_url_parse(struct redis_url *url, const char *text, struct error *error);
void redis_url_free(struct redis_url *url);
