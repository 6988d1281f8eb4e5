#include "simulations/virtual/run.h"

#include "base/mem.h"
#include "simulations/virtual/world.h"

enum { WARM_UP_MS = 6000 };

static struct world *world_of(const struct stage *stage)
{
    return CONTAINER_OF(stage, struct world, stage);
}

static int64_t now_us(const struct stage *stage)
{
    return world_of(stage)->agenda.now_us - world_of(stage)->origin_ms * 1000;
}

static void wait_until(struct stage *stage, int64_t until_us)
{
    agenda_run(&world_of(stage)->agenda, world_of(stage)->origin_ms * 1000 + until_us);
}

static node_set ready_nodes(const struct world *world)
{
    node_set ready = 0;
    for (size_t i = 0; i < world->scenario->node_count; i++)
        ready |= node_is_ready(&world->nodes[i]) ? node_bit(i) : 0;
    return ready;
}

static void strike_node(struct virtual_node *node, enum fault_kind kind)
{
    struct world *world = node->world;
    if (kind == FAULT_CRASH)
        node_crash(node);
    if (kind == FAULT_LEAVE || kind == FAULT_RESTART)
        node_leave(node);
    if (kind == FAULT_START || kind == FAULT_RESTART)
        node_start(node);
    if (kind == FAULT_PAUSE && (world->situation->paused & node_bit(node->index)))
        node_pause(node);
    if (kind == FAULT_RESUME)
        node_resume(node);
    if (kind == FAULT_FORGET && ready_nodes(world)) {
        struct virtual_node *asked = &world->nodes[__builtin_ctzll(ready_nodes(world))];
        membership_forget(asked->membership, str_from(node->name), node_clock_us(asked) / 1000,
                          &(struct error){0});
        node_turn(asked);
    }
}

static void end_redis_process(struct world *world, const struct fault *fault)
{
    int64_t now_ms = world->agenda.now_us / 1000;
    world->redis_boot++;
    virtual_redis_restart(world->redis,
                          fault->kind == FAULT_REDIS_EMPTY ? 0 : now_ms - fault->amount);
    for (size_t i = 0; i < world->scenario->node_count; i++)
        connection_reset(&world->nodes[i]);
}

static void strike(struct stage *stage, const struct fault *fault)
{
    struct world *world = world_of(stage);
    if (fault->kind == FAULT_REDIS_STOP || fault->kind == FAULT_REDIS_EMPTY ||
        fault->kind == FAULT_REDIS_REWIND)
        end_redis_process(world, fault);
    for (size_t i = 0; i < world->scenario->node_count; i++)
        if (fault->nodes & node_bit(i))
            strike_node(&world->nodes[i], fault->kind);
}

/* The balancer knows at once which nodes are ready. */
struct virtual_node *world_balance(struct world *world, const struct arrival *arrival)
{
    const struct flow *flow = &world->scenario->flows[arrival->flow];
    size_t count = world->scenario->node_count;
    for (size_t i = 0; i < count; i++) {
        size_t node = (flow->sticky ? arrival->key + i : world->turns[arrival->flow]++) % count;
        if ((flow->nodes & node_bit(node)) && node_is_ready(&world->nodes[node]))
            return &world->nodes[node];
    }
    return NULL;
}

static void check(struct stage *stage, const struct arrival *arrival, bool peek)
{
    if (stage->scenario->flows[arrival->flow].makes_calls) {
        caller_start(world_of(stage), arrival);
        return;
    }
    struct virtual_node *node = world_balance(world_of(stage), arrival);
    if (node)
        node_check(node, arrival, peek);
}

static struct sample look(struct stage *stage, size_t index)
{
    const struct virtual_node *node = &world_of(stage)->nodes[index];
    if (!node_is_ready(node))
        return (struct sample){.state = node->is_paused ? NODE_PAUSED : NODE_DOWN};
    const struct engine_status status = engine_status(node->engine);
    return (struct sample){NODE_UP, status.mode, status.cluster,
                           status.recovery.owed || status.recovery.deferred ||
                               status.recovery.restoring || status.recovery.holding_closed};
}

static int64_t total_rewind_ms(const struct scenario *scenario)
{
    int64_t total_ms = 0;
    for (size_t i = 0; i < scenario->fault_count; i++)
        if (scenario->faults[i].kind == FAULT_REDIS_REWIND)
            total_ms += scenario->faults[i].amount;
    return total_ms;
}

static struct world *create_world(const struct scenario *scenario, int64_t origin_ms)
{
    static const struct stage_hooks hooks = {now_us, wait_until, strike, check, look};
    struct world *world = mem_alloc(sizeof *world);
    world->scenario = scenario;
    world->stage = (struct stage){.hooks = &hooks, .scenario = scenario};
    stage_open(&world->stage, origin_ms, 0);
    world->provider = provider_new(world->stage.record, world->stage.judge, origin_ms);
    list_init(&world->callers);
    world->situation = judge_situation(world->stage.judge);
    world->origin_ms = origin_ms;
    world->rng.state = scenario->seed;
    world->keys.count = 1; /* of zeroes */
    world->redis = virtual_redis_new(total_rewind_ms(scenario));
    for (size_t i = 0; i < scenario->node_count; i++) {
        struct virtual_node *node = &world->nodes[i];
        node->world = world;
        node->index = i;
        memcpy(node->name, node_name(i).text, sizeof node->name);
        list_init(&node->backlog);
    }
    return world;
}

struct record *virtual_run(const struct scenario *scenario, int64_t origin_ms)
{
    struct world *world = create_world(scenario, origin_ms);
    struct stage *stage = &world->stage;
    wait_until(stage, -WARM_UP_MS * INT64_C(1000));
    for (size_t i = 0; i < scenario->founders; i++) {
        wait_until(stage,
                   now_us(stage) + (int64_t)rng_below(&world->rng, 1000000 / scenario->founders));
        node_start(&world->nodes[i]);
    }
    stage_play(stage);
    wait_until(stage, now_us(stage) + 2 * scenario->redis_timeout_ms * 1000);

    for (size_t i = 0; i < scenario->node_count; i++) {
        node_crash(&world->nodes[i]);
        buf_free(&world->nodes[i].ledger.pages);
    }
    provider_free(world->provider);
    callers_free(world);
    struct record *record = stage_close(stage);
    agenda_free(&world->agenda);
    virtual_redis_free(world->redis);
    buf_free(&world->scratch);
    free(world);
    return record;
}
