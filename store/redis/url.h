/* Where Redis is. `rediss` in place of `redis` means TLS. LOGIN is [USER]:PASSWORD@, for the
 * servers that hold data; it and SERVICE are percent-encoded.
 *
 *     redis://[LOGIN]HOST[:PORT][/DATABASE]
 *     redis+sentinel://[LOGIN]HOST[:PORT],.../SERVICE[/DATABASE]
 *     redis+cluster://[LOGIN]HOST[:PORT],... */
#pragma once

#include "base/buf.h"
#include "base/endpoint.h"

enum { REDIS_SEEDS_MAX = 16 };

enum redis_topology { REDIS_SINGLE, REDIS_SENTINEL, REDIS_CLUSTER };

struct redis_url {
    enum redis_topology topology;
    bool tls;
    struct endpoint seeds[REDIS_SEEDS_MAX];
    size_t seed_count;
    struct buf user, password; /* empty if absent */
    struct buf service;        /* likewise */
    struct buf database;       /* decimal; empty for 0 */
};

/* The error never quotes the URL, since it may hold a password. Free the URL either way. */
bool redis_url_parse(struct redis_url *url, const char *text, struct error *error);
void redis_url_free(struct redis_url *url);

/* "single", "sentinel", "cluster". */
const char *redis_topology_name(enum redis_topology topology);

/* An address as Redis gives it. Like those of a URL, it then needs no escaping anywhere. */
bool redis_endpoint_from(struct endpoint *endpoint, struct str host, struct str port);
