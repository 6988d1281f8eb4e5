#include "simulations/history.h"

#include "base/clock.h"

enum {
    RECOVERY_MS = 2500,  /* the promise */
    RESTORING_MS = 2500, /* the first node back waits this long for any that nobody knows of */
    LEAVING_MS = 3000,   /* the longest that a node takes to exit */
    ROSTER_MEMORY_MS = 600000,
    /* A node that has lost its peers probes one every 3 s, and suspects it for up to 22 s. */
    SETTLING_MS = 25000,
    SETTLING_PER_NODE_MS = 3000,
    CALM_LOSS_PERCENT = 10,
    CALM_DELAY_MS = 100,
};

void history_init(struct history *history, const struct scenario *scenario, int64_t origin_ms,
                  int64_t slack_ms)
{
    *history = (struct history){
        .scenario = scenario,
        .now = {.started = nodes_first(scenario->founders),
                .running = nodes_first(scenario->founders)},
        .slack_ms = slack_ms,
        .first_fault_ms =
            scenario->fault_count ? origin_ms + scenario->faults[0].at_ms : CLOCK_NEVER,
    };
    for (size_t node = 0; node < NODES_MAX; node++) {
        history->nodes[node].steady_ms = node < scenario->founders ? 0 : CLOCK_NEVER;
        history->nodes[node].contact_ms = CLOCK_NEVER;
    }
}

static void update_node(struct history *history, size_t node, const struct fault *fault,
                        int64_t now_ms)
{
    const struct situation *now = &history->now;
    int64_t *steady_ms = &history->nodes[node].steady_ms;
    int64_t *struck_ms = &history->nodes[node].struck_ms;
    int64_t *contact_ms = &history->nodes[node].contact_ms;
    if ((fault->nodes & node_bit(node)) && fault->kind >= FAULT_CRASH &&
        fault->kind != FAULT_FORGET) {
        bool leaves = fault->kind == FAULT_LEAVE || fault->kind == FAULT_RESTART;
        *struck_ms = MAX(*struck_ms, now_ms + (leaves ? LEAVING_MS : 0));
        *steady_ms = CLOCK_NEVER;
        history->nodes[node].crashes += fault->kind == FAULT_CRASH;
    }

    bool reaches = situation_reaches_redis(now, node);
    *contact_ms = reaches ? CLOCK_NEVER : MIN(*contact_ms, now_ms);
    if (!reaches || !(now->running & ~now->paused & node_bit(node)) ||
        now->redis_delay_ms > history->scenario->redis_timeout_ms / 4)
        *steady_ms = CLOCK_NEVER;
    else if (*steady_ms == CLOCK_NEVER || history->lost_ms == now_ms)
        *steady_ms = MAX(now_ms, *struck_ms);
}

static bool is_easy_on_gossip(const struct situation *situation)
{
    for (size_t node = 0; node < NODES_MAX; node++)
        if (situation->unreachable[node])
            return false;
    return situation->loss_percent <= CALM_LOSS_PERCENT && situation->delay_ms <= CALM_DELAY_MS;
}

void history_apply(struct history *history, const struct fault *fault, int64_t now_ms)
{
    situation_apply(&history->now, fault);
    if (fault->kind == FAULT_REDIS_EMPTY || fault->kind == FAULT_REDIS_REWIND) {
        history->losses++;
        history->lost_ms = now_ms;
    }
    history->has_restarted_redis |= history->losses || history->now.redis_stopped;
    if (fault->kind == FAULT_FORGET)
        history->forgotten |= fault->nodes;
    for (size_t node = 0; node < history->scenario->node_count; node++)
        update_node(history, node, fault, now_ms);

    if (!is_easy_on_gossip(&history->now))
        history->calm_ms = CLOCK_NEVER;
    else if (history->calm_ms == CLOCK_NEVER || fault->kind >= FAULT_CRASH)
        history->calm_ms = now_ms;
}

bool history_has_recovered(const struct history *history, size_t node, int64_t at_ms)
{
    return history->nodes[node].steady_ms <= at_ms - RECOVERY_MS - history->slack_ms;
}

bool history_all_recovered(const struct history *history, int64_t at_ms)
{
    for (size_t node = 0; node < history->scenario->node_count; node++)
        if ((history->now.started & node_bit(node)) && !history_has_recovered(history, node, at_ms))
            return false;
    return true;
}

bool history_may_hold(const struct history *history, int64_t at_ms)
{
    return history->has_restarted_redis && !history_all_recovered(history, at_ms - RESTORING_MS);
}

/* A node cannot wait for one that it was told to forget. And a newcomer that hears no founder
 * cannot tell an empty Redis from a new one: if it expects company, it gives the others a moment to
 * show. */
bool history_excuses(const struct history *history, size_t node, uint32_t live)
{
    const struct scenario *scenario = history->scenario;
    if (!history->losses || history->forgotten)
        return history->losses;
    if (node < scenario->founders || live > nodes_count(history->now.started) - scenario->founders)
        return false;
    for (size_t founder = 0; founder < scenario->founders; founder++)
        if (history->nodes[founder].steady_ms > history->lost_ms)
            return true;
    return !scenario->has_gossip && scenario->min_nodes <= 1;
}

uint32_t history_least_roster(const struct history *history, size_t node, int64_t now_ms)
{
    /* A newcomer may have met nobody, and anyone may have been dropped once it has been away. */
    const struct scenario *scenario = history->scenario;
    node_set known = node_bit(node);
    if (node < scenario->founders && (scenario->has_gossip || scenario->has_redis) &&
        now_ms - ROSTER_MEMORY_MS + RECOVERY_MS < history->first_fault_ms)
        known |= nodes_first(scenario->founders) & ~history->forgotten;
    return MAX(nodes_count(known), scenario->min_nodes);
}

bool history_is_calm(const struct history *history, int64_t now_ms)
{
    int64_t settling_ms =
        SETTLING_MS + SETTLING_PER_NODE_MS * (int64_t)history->scenario->node_count;
    return history->scenario->has_gossip && history->calm_ms <= now_ms - settling_ms;
}
