/* A cluster on which a scenario can be played, virtual or real, and the playing of it. Its owner
 * embeds it. Times are on the scenario's clock. */
#pragma once

#include "simulations/judge.h"

struct stage;

struct stage_hooks {
    int64_t (*now_us)(const struct stage *stage);
    /* Lets the cluster run until then. */
    void (*wait)(struct stage *stage, int64_t until_us);
    /* Brings about a fault, of which the judge has just been told. */
    void (*strike)(struct stage *stage, const struct fault *fault);
    /* Sends a check through the balancer, and sees that the judge hears of it and its answer. */
    void (*check)(struct stage *stage, const struct arrival *arrival, bool peek);
    struct sample (*look)(struct stage *stage, size_t node);
};

struct stage {
    const struct stage_hooks *hooks;
    const struct scenario *scenario;
    struct record *record; /* this and the judge are NULL until stage_open() */
    struct judge *judge;
    bool is_broken; /* set by a hook that failed; the play then ends early */
};

/* Begins the record, and appoints the judge: see judge_new(). */
void stage_open(struct stage *stage, int64_t origin_ms, int64_t slack_ms);
/* Dismisses the judge, and hands over the record. */
struct record *stage_close(struct stage *stage);

/* Waits until the nodes are as if nothing had ever failed, and returns how long that took. After
 * `limit_ms` it returns -1, and the error says what lingers. The stage need not be open. */
int64_t stage_converge(struct stage *stage, node_set nodes, int64_t limit_ms, struct error *error);

/* Plays the traffic and the timeline from time 0. Then it mends every fault, starts every node,
 * demands convergence, and has the judge look at every counter once more. */
void stage_play(struct stage *stage);
