/* Keeps a node in step with the policies in PostgreSQL, and tells when the other nodes are.
 *
 * It polls, and confirms through a table. That one way needs neither Redis nor gossip, and works
 * through a transaction pooler, where LISTEN does not. */
#pragma once

#include <uv.h>

#include "base/list.h"
#include "store/engine.h"
#include "store/policy/entries.h"

enum { FOLLOWER_CONFIRM_MS = 1000 };

struct follower;

struct follower_options {
    const char *url, *node; /* borrowed */
    struct engine *engine;  /* for its roster */
    /* Brings the node to `version`. Returns false if it had to refuse some entry. */
    bool (*apply)(void *context, int64_t version, struct entries *entries);
    void *context;
};

struct follower *follower_open(uv_loop_t *loop, const struct follower_options *options,
                               struct error *error);
/* Signs off, so that writes no longer wait for this node. That takes half a second at most. */
void follower_leave(struct follower *follower);
bool follower_has_left(const struct follower *follower);
/* Ends every wait. The loop frees the follower. */
void follower_close(struct follower *follower);

/* Why the last poll failed; NULL if it did not, or if there has been none. */
const char *follower_error(const struct follower *follower);

/* Its owner embeds it, sets the first three fields, and leaves it alone until `done`. */
struct confirmation {
    int64_t version;
    json_t *reports; /* from tables_nodes() after the commit; the follower takes it over */
    /* Called once, within FOLLOWER_CONFIRM_MS, with what it must release:
     * {"applied": [NODE...], "unconfirmed": [NODE...]}. */
    void (*done)(struct confirmation *confirmation, json_t *nodes);

    struct list link;
    uint64_t after_round;
    uint64_t deadline_ms;
};

/* Waits until every live node applies the version: those that PostgreSQL has heard from lately, and
 * those that gossip or Redis hears. */
void follower_confirm(struct follower *follower, struct confirmation *confirmation);

/* The "nodes" of a change that has no way to reach any node but this one. */
json_t *follower_alone(struct engine *engine, const char *node);
