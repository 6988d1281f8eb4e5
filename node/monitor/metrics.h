/* Prometheus's view of a node. The series are fixed: no label holds a client, a key or a caller. */
#pragma once

#include "node/api/route.h"
#include "store/check.h"

enum { METRICS_BUCKETS = 16, METRICS_RUNS_MAX = 1024 };

/* A zeroed one is ready. */
struct metrics {
    uint64_t decisions[SOURCE_COUNT][REASON_COUNT][2]; /* the last index is `allowed` */
    struct histogram {
        uint64_t counts[METRICS_BUCKETS]; /* not cumulative; the last has no upper bound */
        uint64_t sum_us;
    } latency[SOURCE_COUNT];
    uint64_t unknown_domains;
    uint64_t waits, waited_ms;
    uint64_t amendments[2][AMEND_UNAVAILABLE + 1]; /* by `renew` and result */

    /* Decisions whose replies have not left yet. Those that arrived together share an entry. */
    size_t run_count;
    struct metrics_run {
        int64_t arrived_us;
        enum source source;
        uint32_t count;
    } runs[METRICS_RUNS_MAX];
};

/* Give it every decision. It ignores peeks. */
void metrics_record(struct metrics *metrics, const struct decision *decision);
void metrics_record_amendment(struct metrics *metrics, const struct amendment *amendment);
/* Call when the replies have been sent: their latency ends here, with one reading of the clock. */
void metrics_settle(struct metrics *metrics);

/* GET /metrics. Its context is the struct node. */
route_fn metrics_get;
