/* A scenario's checks in order of time. The seed decides them all. */
#pragma once

#include "base/rng.h"
#include "simulations/scenario.h"

struct arrival {
    int64_t at_us;
    size_t flow;
    uint64_t key;
};

struct traffic {
    const struct scenario *scenario;
    struct rng rng;
    struct {
        uint64_t made;
        int64_t next_us;
    } flows[SCENARIO_FLOWS_MAX];
};

void traffic_init(struct traffic *traffic, const struct scenario *scenario);
/* False after the last. */
bool traffic_next(struct traffic *traffic, struct arrival *arrival);

/* It borrows from the scenario and from itself. */
struct traffic_request {
    struct check_request check;
    char key[sizeof "255.255.255.255"];
};

/* Drawn keys are addresses, which suit any key type, and no two flows draw the same. Each key that
 * the client's limits name gets the same value. */
void traffic_request(const struct scenario *scenario, size_t flow, uint64_t key,
                     struct traffic_request *request);
