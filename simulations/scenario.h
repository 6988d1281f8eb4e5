/* A scenario file, compiled. docs/simulations.md describes the format.
 *
 * Times count from the moment when traffic may begin, before which the first `founders` nodes have
 * started and found each other. Every node is given every node's address to join. */
#pragma once

#include "base/buf.h"
#include "simulations/fault.h"
#include "store/check.h"
#include "store/engine.h"
#include "store/policy_file.h"

enum {
    SCENARIO_FILE_MAX = 1024 * 1024,
    SCENARIO_FLOWS_MAX = 32,
    SCENARIO_FAULTS_MAX = 1000,
    SCENARIO_EXPECTATIONS_MAX = 1000,
    SCENARIO_CHECKS_MAX = 20000000,
    FLOW_KEYS_MAX = 1000000,
};

/* One stream of checks. */
struct flow {
    struct str name; /* NUL-terminated, like every text here */
    const struct client *client;
    uint64_t count; /* checks in each `per_ms` */
    int64_t per_ms, from_ms, until_ms;
    uint64_t keys;  /* drawn at random, unless there is one `key` */
    struct str key; /* may be empty */
    struct str plan;
    uint64_t costs[POLICY_UNITS_MAX]; /* by the client's units */
    bool sticky;                      /* a key keeps to one node; else nodes take turns */
    node_set nodes;

    /* What conduct.h reads. A time of 0 means "never". */
    bool makes_calls; /* as does all of its client's traffic, so that the provider judges it */
    bool reserves;
    uint64_t settled_costs[POLICY_UNITS_MAX];
    int64_t wait_ms, hang_up_ms, lasts_ms, renew_ms;
    uint64_t crash_percent, lost_percent;
    int64_t pause_ms; /* if there is one, it sends pauses in place of checks */
};

/* About how many checks it makes. */
static inline double flow_total(const struct flow *flow)
{
    return (double)flow->count * (double)(flow->until_ms - flow->from_ms) / (double)flow->per_ms;
}

/* The first two count checks that arrive in a span; the rest hold of each node at a moment. */
enum measure {
    MEASURE_ADMITTED,
    MEASURE_REFUSED,
    MEASURE_MODE,
    MEASURE_LIVE,
    MEASURE_ROSTER,
    MEASURE_SHARE,
    MEASURE_COUNT,
};

const char *measure_name(enum measure measure);

struct expectation {
    enum measure measure;
    uint64_t min, max;
    int64_t from_ms, until_ms; /* equal for a moment */
    size_t flow;
    node_set nodes;
    enum source source; /* SOURCE_COUNT for any */
};

struct scenario {
    struct str about;
    uint64_t seed;
    int64_t starts_ms; /* its time 0 since the Unix epoch; 0 if any midnight will do */
    int64_t duration_ms;
    size_t founders;
    size_t node_count; /* with those that join later */
    bool has_redis, has_gossip, has_calls;
    uint32_t min_nodes;
    int64_t redis_timeout_ms;
    int64_t skews_ms[NODES_MAX]; /* each node's clock less the true time */

    struct policy_file policies;
    struct buf policy_text; /* a policy file that says the same */

    size_t flow_count, fault_count, expectation_count;
    struct flow flows[SCENARIO_FLOWS_MAX];
    struct fault *faults; /* in order of time */
    struct expectation *expectations;
    json_t *held; /* owns the texts */
};

static inline bool scenario_is_local(const struct scenario *scenario, const struct client *client)
{
    return client->counts_locally || !scenario->has_redis;
}

/* Errors read "PATH:LINE: FIELD: CAUSE". A policy file that it names is found beside `path`. */
struct scenario *scenario_parse(const char *path, struct str text, struct error *error);
struct scenario *scenario_load(const char *path, struct error *error);
void scenario_free(struct scenario *scenario);
