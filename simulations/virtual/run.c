#include "simulations/virtual/run.h"

#include <stdio.h>

#include "base/mem.h"
#include "simulations/virtual/world.h"

enum {
    WARM_UP_MS = 5000,
    CONVERGENCE_MAX_MS = 30000,
    CONVERGENCE_STEP_MS = 100,
    AUDIT_DELAY_MS = 7500, /* until the judge can demand that every debt is paid */
    AUDIT_PEEK_GAP_US = 100,
};

static void run_until(struct world *world, int64_t at_ms)
{
    agenda_run(&world->agenda, (world->origin_ms + at_ms) * 1000);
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

static void strike(struct world *world, const struct fault *fault)
{
    judge_fault(world->judge, fault, world_now_ms(world));
    if (fault->kind == FAULT_REDIS_STOP || fault->kind == FAULT_REDIS_EMPTY ||
        fault->kind == FAULT_REDIS_REWIND)
        end_redis_process(world, fault);
    for (size_t i = 0; i < world->scenario->node_count; i++)
        if (fault->nodes & node_bit(i))
            strike_node(&world->nodes[i], fault->kind);
}

static void take_samples(struct world *world, size_t step)
{
    for (size_t i = 0; i < world->scenario->node_count; i++) {
        const struct virtual_node *node = &world->nodes[i];
        struct sample *sample = record_sample(world->record, step, i);
        if (node_is_ready(node)) {
            const struct engine_status status = engine_status(node->engine);
            *sample = (struct sample){NODE_UP, status.mode, status.cluster};
        } else if (node->is_paused) {
            sample->state = NODE_PAUSED;
        }
        judge_sample(world->judge, i, sample, world_now_ms(world));
    }
}

static void play(struct world *world)
{
    const struct scenario *scenario = world->scenario;
    const struct fault *fault = scenario->faults;
    struct traffic traffic;
    struct arrival arrival;
    traffic_init(&traffic, scenario);
    traffic_next(&traffic, &arrival);
    for (size_t step = 0; step < world->record->step_count;) {
        int64_t step_ms = (int64_t)step * world->record->step_ms;
        bool is_fault_next =
            fault < scenario->faults + scenario->fault_count && fault->at_ms < step_ms;
        int64_t next_ms = is_fault_next ? fault->at_ms : step_ms;
        for (size_t node; arrival.at_us < next_ms * 1000; traffic_next(&traffic, &arrival)) {
            agenda_run(&world->agenda, world->origin_ms * 1000 + arrival.at_us);
            record_offer(world->record, arrival.flow, arrival.at_us / 1000);
            if (traffic_route(&traffic, &arrival, ready_nodes(world), &node))
                node_check(&world->nodes[node], &arrival, false);
        }
        run_until(world, next_ms);
        if (is_fault_next)
            strike(world, fault++);
        else
            take_samples(world, step++);
    }
    while (fault < scenario->faults + scenario->fault_count)
        strike(world, fault++);
}

/* What keeps the node from being as if nothing had happened; NULL if nothing does. */
static const char *lingering(const struct world *world, const struct virtual_node *node)
{
    const struct scenario *scenario = world->scenario;
    if (!node_is_ready(node))
        return "is not serving";
    const struct engine_status status = engine_status(node->engine);
    uint32_t started = (uint32_t)__builtin_popcountll(world->situation->started);
    uint32_t heard = scenario->has_gossip || scenario->has_redis ? started : 1;
    if (status.mode == MODE_FALLBACK)
        return "is in fallback";
    if (status.cluster.live != heard || status.cluster.roster != MAX(heard, scenario->min_nodes))
        return "miscounts its peers";
    if (status.recovery.owed || status.recovery.restoring)
        return "has counts that Redis lacks";
    return status.recovery.holding_closed ? "refuses fail-closed clients" : NULL;
}

static bool converge(struct world *world)
{
    int64_t healed_ms = world_now_ms(world);
    size_t node = 0;
    const char *fault = NULL;
    for (int64_t waited_ms = 0; waited_ms <= CONVERGENCE_MAX_MS; waited_ms += CONVERGENCE_STEP_MS) {
        run_until(world, healed_ms + waited_ms);
        for (node = 0, fault = NULL; !fault && node < world->scenario->node_count; node++)
            if (world->situation->started & node_bit(node))
                fault = lingering(world, &world->nodes[node]);
        if (!fault) {
            world->record->converged_ms = waited_ms;
            return true;
        }
    }
    record_violation(world->record, world_now_ms(world), "converged",
                     "n%zu still %s, %d s after all was healed", node, fault,
                     CONVERGENCE_MAX_MS / 1000);
    return false;
}

/* Mends everything, and then has the judge look at every counter once more. */
static void heal_and_audit(struct world *world)
{
    static const enum fault_kind cures[] = {FAULT_HEAL, FAULT_REDIS_START, FAULT_RESUME,
                                            FAULT_START};
    int64_t healed_ms = world_now_ms(world);
    for (size_t i = 0; i < COUNT_OF(cures); i++) {
        struct fault cure = {.kind = cures[i]};
        cure.nodes = cure.kind >= FAULT_CRASH ? world->situation->started : 0;
        strike(world, &cure);
    }
    if (!converge(world))
        return;

    run_until(world, healed_ms + AUDIT_DELAY_MS);
    struct arrival arrival;
    for (size_t cursor = 0; judge_next_counter(world->judge, &cursor, &arrival);) {
        arrival.at_us = world->agenda.now_us - world->origin_ms * 1000;
        node_check(&world->nodes[cursor % world->scenario->founders], &arrival, true);
        agenda_run(&world->agenda, world->agenda.now_us + AUDIT_PEEK_GAP_US);
    }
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
    struct world *world = mem_alloc(sizeof *world);
    world->scenario = scenario;
    world->record = record_new(scenario);
    world->judge = judge_new(world->record, origin_ms, 0);
    world->situation = judge_situation(world->judge);
    world->origin_ms = origin_ms;
    world->rng.state = scenario->seed;
    world->keys.count = 1; /* of zeroes */
    world->redis = virtual_redis_new(total_rewind_ms(scenario));
    for (size_t i = 0; i < scenario->node_count; i++) {
        struct virtual_node *node = &world->nodes[i];
        node->world = world;
        node->index = i;
        (void)snprintf(node->name, sizeof node->name, "n%hhu", (uint8_t)(i + 1));
        list_init(&node->backlog);
    }
    return world;
}

struct record *virtual_run(const struct scenario *scenario, int64_t origin_ms)
{
    struct world *world = create_world(scenario, origin_ms);
    run_until(world, -WARM_UP_MS - 1000);
    for (size_t i = 0; i < scenario->founders; i++) {
        run_until(world,
                  world_now_ms(world) + (int64_t)rng_below(&world->rng, 1000 / scenario->founders));
        node_start(&world->nodes[i]);
    }
    play(world);
    heal_and_audit(world);
    run_until(world, world_now_ms(world) + 2 * scenario->redis_timeout_ms);

    for (size_t i = 0; i < scenario->node_count; i++) {
        node_crash(&world->nodes[i]);
        buf_free(&world->nodes[i].ledger.pages);
    }
    struct record *record = world->record;
    judge_free(world->judge);
    agenda_free(&world->agenda);
    virtual_redis_free(world->redis);
    buf_free(&world->scratch);
    free(world);
    return record;
}
