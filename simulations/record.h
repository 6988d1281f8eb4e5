/* What happened in one run, virtual or real, and whether it passed. report.h presents it. */
#pragma once

#include "simulations/scenario.h"

enum { RECORD_VIOLATIONS_MAX = 10 }; /* later ones are only counted */

/* The checks of one flow that arrived in one step. */
struct bin {
    uint32_t offered;
    uint32_t admitted[SOURCE_COUNT];
    uint32_t refused; /* the rest got no answer */
};

/* One node at the start of one step. A zeroed one is down. */
struct sample {
    enum { NODE_DOWN, NODE_PAUSED, NODE_UP } state;
    enum engine_mode mode; /* this and the rest only when it is up */
    struct headcount cluster;
    bool is_recovering; /* it owes, restores, or holds fail-closed clients back */
};

struct violation {
    int64_t at_ms;
    const char *rule; /* "exact", "bounded" and so on */
    char text[256];
};

struct record {
    const struct scenario *scenario;
    int64_t step_ms;
    size_t step_count;      /* the last starts at or after the scenario's end */
    struct bin *bins;       /* by step, then flow */
    struct sample *samples; /* by step, then node */
    uint64_t *counts;       /* by expectation, for those that count checks */
    int64_t converged_ms;   /* how long it took once all was healed; -1 if it did not */
    uint64_t audited;       /* answers that a real run matched with the audit tables */
    size_t violation_count;
    struct violation violations[RECORD_VIOLATIONS_MAX];
};

struct record *record_new(const struct scenario *scenario);
void record_free(struct record *record);

static inline struct bin *record_bin(const struct record *record, size_t step, size_t flow)
{
    return &record->bins[step * record->scenario->flow_count + flow];
}

/* Taken at each multiple of `step_ms`, before that moment's faults. */
static inline struct sample *record_sample(const struct record *record, size_t step, size_t node)
{
    return &record->samples[step * record->scenario->node_count + node];
}

void record_offer(struct record *record, size_t flow, int64_t at_ms);
void record_answer(struct record *record, size_t flow, size_t node, int64_t arrived_ms,
                   enum source source, bool allowed);
void record_violation(struct record *record, int64_t at_ms, const char *rule, const char *format,
                      ...) PRINTF_LIKE(4);

/* The size of the first limit that applies to the flow, and that limit; NULL if none does. */
const struct limit *record_quota(const struct record *record, size_t flow, uint64_t *size);
/* What the sampled node would spend of that limit without Redis. */
uint64_t record_share(const struct record *record, size_t flow, const struct sample *sample);

/* Says in `text` what was expected and what was found. */
bool record_meets(const struct record *record, size_t expectation, struct buf *text);
bool record_passed(const struct record *record);
