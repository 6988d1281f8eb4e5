/* The clients and keys that this node serves: those of the policy file and Envoy's files, which are
 * reloaded when they change and are together "the file" below, and those in PostgreSQL. A source
 * that breaks leaves its last good policies in force, while the others move on. */
#pragma once

#include <uv.h>

#include "base/buf.h"
#include "node/parts/policies/copy.h"
#include "node/parts/policies/follower.h"
#include "store/engine.h"
#include "store/policy_file.h"

struct policies;

/* The strings are borrowed for as long as the policies are open. */
struct policies_options {
    const char *file;         /* may be NULL */
    const char *envoy_config; /* may be NULL */
    const char *postgres_url; /* may be NULL */
    const char *state_dir;    /* NULL to keep nothing */
    const char *node;         /* this node's name */
    bool has_redis;
    struct engine *engine; /* is told of every change, from the first */
};

/* Fails if the file is wrong. PostgreSQL need not be there. */
struct policies *policies_open(uv_loop_t *loop, const struct policies_options *options,
                               struct error *error);
/* Once no more checks are served: lets writes stop waiting for this node. Keep the loop running
 * until it has left, which takes half a second at most. */
void policies_leave(struct policies *policies);
bool policies_has_left(const struct policies *policies);
/* Call it after store_close(). The loop must then run until it has nothing left to do. */
void policies_close(struct policies *policies);

/* Reads the file again, changed or not: for SIGHUP. */
void policies_reload(struct policies *policies);

/* A starting node gives PostgreSQL a second to answer. After that it is ready without, unless it
 * has neither a file nor a copy on disk, and so no policies at all. */
bool policies_ready(const struct policies *policies);
/* Grows with every change. What the functions below return is valid while it stays the same. */
uint64_t policies_version(const struct policies *policies);
const struct catalog *policies_catalog(const struct policies *policies);
/* NULL if there is no such key. */
const struct api_key *policies_find_key(const struct policies *policies,
                                        const struct api_key_hash *hash);

/* What the file owns, which hides anything of the same name in PostgreSQL. Empty without a file. */
const struct policy_file *policies_file(const struct policies *policies);
const struct stored *policies_stored(const struct policies *policies);

/* NULL without PostgreSQL. */
struct follower *policies_follower(const struct policies *policies);

/* The "policies" object of the node's status, for the caller to release. */
json_t *policies_status(const struct policies *policies);
void policies_metrics(const struct policies *policies, struct buf *out);
