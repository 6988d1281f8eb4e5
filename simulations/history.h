/* What the timeline lets the judge demand, and when. Times are since the Unix epoch. */
#pragma once

#include "simulations/scenario.h"

struct history {
    const struct scenario *scenario;
    struct situation now;
    int64_t slack_ms;
    struct {
        int64_t struck_ms;  /* until when a fault last kept its process from running normally */
        int64_t steady_ms;  /* since when it has run and had a quick Redis; CLOCK_NEVER if not */
        int64_t contact_ms; /* the last time that it could reach Redis; CLOCK_NEVER if it can */
        unsigned crashes;
    } nodes[NODES_MAX];
    unsigned losses; /* of Redis's data */
    int64_t lost_ms;
    bool has_restarted_redis;
    int64_t first_fault_ms;
    int64_t calm_ms; /* since when gossip has had an easy time; CLOCK_NEVER if it does not */
    node_set forgotten;
};

void history_init(struct history *history, const struct scenario *scenario, int64_t origin_ms,
                  int64_t slack_ms);
void history_apply(struct history *history, const struct fault *fault, int64_t now_ms);

/* Whether by `at_ms` the node had long enough had Redis to be counting there, with its debts paid,
 * and still has it. */
bool history_has_recovered(const struct history *history, size_t node, int64_t at_ms);
/* The same of every node that has started. */
bool history_all_recovered(const struct history *history, int64_t at_ms);
/* Whether fail-closed clients might still be waiting for some node to restore. */
bool history_may_hold(const struct history *history, int64_t at_ms);
/* Whether the node, which hears `live` nodes, might not know whom to wait for since a loss. */
bool history_excuses(const struct history *history, size_t node, uint32_t live);
/* The fewest that the node's roster can rightly count. */
uint32_t history_least_roster(const struct history *history, size_t node, int64_t now_ms);
/* Whether every node must know by now exactly which others are running. */
bool history_is_calm(const struct history *history, int64_t now_ms);
