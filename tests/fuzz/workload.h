/* Calls of every kind for an engine, each chosen by a byte. Every call that the engine accepts must
 * be answered exactly once, and with figures that make sense. */
#pragma once

#include "store/engine_io.h"
#include "tests/fuzz/fuzz.h"

struct workload {
    struct engine *engine;
    const struct client **clients;
    size_t client_count;
    size_t unanswered;
    struct buf ticket; /* the latest */
};

/* Makes an engine with the hooks and lanes of `host`, and sets the clock back to its start. */
void workload_open(struct workload *workload, struct engine_host host);
void workload_set_clients(struct workload *workload, const struct catalog *catalog);
void workload_close(struct workload *workload);

/* `who` picks the client and the key; the bits of `how` make it peek, reserve, wait and so on. */
void workload_check(struct workload *workload, uint8_t who, uint8_t how);
/* Renews the latest ticket if `how` is odd, else settles it. */
void workload_amend(struct workload *workload, uint8_t how);
void workload_pause(struct workload *workload, uint8_t who, uint8_t how);
/* A little of each for every client, over a few seconds. */
void workload_run(struct workload *workload);
