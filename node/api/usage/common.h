/* What the usage routes share. */
#pragma once

#include "audit/key_hash.h"
#include "base/postgres_pool.h"
#include "node/api/usage.h"

struct survey;

struct usage {
    struct engine *engine;
    struct policies *policies;
    struct postgres_pool *pool; /* NULL without PostgreSQL */
    struct key_hasher hasher;
    struct survey *survey;
};

/* The client that the path names. If there is none, this answers the call and returns NULL. */
const struct client *usage_find_client(const struct usage *usage, const struct route_call *call);

/* One limit of a client, as a peek found it. */
struct reading {
    const struct limit *limit;
    bool is_known; /* else the key was not given, or the count is out of reach */
    uint64_t size, refill, remaining;
    int64_t reset_ms;
};

/* Makes `request`, which may have a plan and keys, a peek that costs nothing. Keys that the client
 * needs and the request lacks are made up. Returns a bit for each limit that this makes
 * meaningless.
 */
unsigned usage_complete_peek(const struct client *client, struct check_request *request);
/* The count that would decide for an Envoy domain, which cannot be peeked at as a whole. */
enum source usage_domain_source(const struct usage *usage, const struct client *client);

/* What the policy alone says. */
struct reading usage_unread(const struct limit *limit);
/* `unknown` is what usage_complete_peek() returned. */
struct reading usage_read(const struct decision *decision, size_t index, unsigned unknown);
json_t *usage_describe_reading(const struct client *client, const struct reading *reading);
/* An object with what both live routes say about a client itself. */
json_t *usage_describe_client(const struct client *client, enum source source);

/* Peeks at every client, for usage_of_all(). */
struct survey *survey_open(uv_loop_t *loop, struct usage *usage);
void survey_close(struct survey *survey);
