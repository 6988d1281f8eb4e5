/* What the parts of a virtual run share. The agenda's time is the true time since the Unix epoch.
 *
 *     run.c         the stage: its balancer and its faults
 *     node.c        a node's process: the engine, gossip and the ledger
 *     connection.c  a node's connection to Redis
 *     caller.c      callers that wait, settle, renew, retry and pause
 */
#pragma once

#include "node/parts/membership.h"
#include "simulations/provider.h"
#include "simulations/stage.h"
#include "simulations/virtual/agenda.h"
#include "simulations/virtual/redis.h"
#include "store/engine_io.h"

struct world;

struct connection {
    uint64_t number;     /* events that bear another are of an earlier connection */
    uint64_t redis_boot; /* of the Redis that it was made to */
    bool is_open;
    uint64_t broken;        /* the last that lost something, after which nothing gets through */
    int64_t up_us, down_us; /* the last arrival each way, which the next must follow */
};

struct virtual_node {
    struct world *world;
    size_t index;
    char name[sizeof(struct node_name)]; /* and its gossip address */
    struct engine *engine;               /* NULL while it is down */
    struct gossip *gossip;
    struct membership *membership;
    struct connection connection;
    int64_t alarm_us;
    bool is_paused, is_leaving, starts_again, is_submitting, is_crashing, is_catching_up;
    struct list backlog; /* events that came during a pause */
    size_t backlog_packets;
    struct {
        struct buf pages;
        size_t rewrite_at; /* a length */
        size_t obsolete;   /* bytes at the start, once the rewrite under way ends */
    } ledger;
};

struct world {
    struct stage stage;
    const struct scenario *scenario;
    const struct situation *situation;
    int64_t origin_ms;
    struct agenda agenda;
    struct rng rng;
    struct seal_keys keys;
    struct virtual_redis *redis;
    uint64_t redis_boot;
    struct buf scratch;
    struct provider *provider;
    struct list callers;
    size_t turns[SCENARIO_FLOWS_MAX]; /* of the balancer */
    struct virtual_node nodes[NODES_MAX];
};

/* On the scenario's clock. */
static inline int64_t world_now_ms(const struct world *world)
{
    return world->agenda.now_us / 1000 - world->origin_ms;
}

/* One way, on a quiet local network. */
static inline int64_t world_latency_us(struct rng *rng)
{
    return 100 + (int64_t)rng_below(rng, 200);
}

static inline int64_t node_clock_us(const struct virtual_node *node)
{
    return node->world->agenda.now_us + node->world->scenario->skews_ms[node->index] * 1000;
}

static inline bool node_is_ready(const struct virtual_node *node)
{
    return node->engine && !node->is_paused && !node->is_leaving;
}

/* run.c: the node to which the balancer sends it; NULL if none is ready. */
struct virtual_node *world_balance(struct world *world, const struct arrival *arrival);

/* caller.c: for a flow that makes calls. They are freed once the nodes have stopped. */
void caller_start(struct world *world, const struct arrival *arrival);
void callers_free(struct world *world);

/* node.c. Each is harmless if the node is not in a state for it. */
void node_start(struct virtual_node *node);
void node_crash(struct virtual_node *node);
void node_leave(struct virtual_node *node);
void node_pause(struct virtual_node *node);
void node_resume(struct virtual_node *node);
/* Does what is due, as a turn of its event loop would. */
void node_turn(struct virtual_node *node);
/* If the node is paused, keeps a copy of the event to happen when it resumes, and returns true. */
bool node_defers(struct virtual_node *node, const struct event *event);
/* The node must be ready. */
void node_check(struct virtual_node *node, const struct arrival *arrival, bool peek);

/* connection.c: three hooks of the engine, whose context is the node. */
void connection_open(void *context, size_t lane);
void connection_send(void *context, size_t lane, const struct script_call *call);
void connection_close(void *context, size_t lane);
/* The Redis process has ended. */
void connection_reset(struct virtual_node *node);
