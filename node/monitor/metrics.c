#include "node/monitor/metrics.h"

#include "base/clock.h"
#include "node/api/gate.h"
#include "node/grpc/services.h"
#include "node/monitor/prometheus.h"
#include "node/monitor/redis_status.h"
#include "node/node.h"
#include "node/parts/audit.h"
#include "node/parts/certificate.h"
#include "node/parts/cluster.h"
#include "node/parts/policies.h"

static const int64_t bounds_us[METRICS_BUCKETS - 1] = {
    25, 50, 100, 250, 500, 1000, 2500, 5000, 10000, 25000, 50000, 100000, 250000, 500000, 1000000};

void metrics_record(struct metrics *metrics, const struct decision *decision)
{
    if (decision->peek)
        return;
    metrics->decisions[decision->source][decision->reason][decision->allowed]++;
    metrics->waits += decision->waited_ms > 0;
    metrics->waited_ms += (uint64_t)decision->waited_ms;
    if (metrics->run_count) {
        struct metrics_run *last = &metrics->runs[metrics->run_count - 1];
        if (last->arrived_us == decision->arrived_us && last->source == decision->source) {
            last->count++;
            return;
        }
    }
    if (metrics->run_count == METRICS_RUNS_MAX)
        metrics_settle(metrics);
    metrics->runs[metrics->run_count++] =
        (struct metrics_run){decision->arrived_us, decision->source, 1};
}

void metrics_record_amendment(struct metrics *metrics, const struct amendment *amendment)
{
    metrics->amendments[amendment->renew][amendment->result]++;
}

void metrics_settle(struct metrics *metrics)
{
    int64_t now_us = metrics->run_count ? clock_now_us() : 0;
    while (metrics->run_count) {
        const struct metrics_run *run = &metrics->runs[--metrics->run_count];
        int64_t latency_us = now_us - run->arrived_us;
        size_t bucket = 0;
        while (bucket < COUNT_OF(bounds_us) && latency_us > bounds_us[bucket])
            bucket++;
        metrics->latency[run->source].counts[bucket] += run->count;
        metrics->latency[run->source].sum_us += (uint64_t)latency_us * run->count;
    }
}

static void add_decisions(struct buf *out, const struct metrics *metrics)
{
    const char *name = "decisions_total";
    prometheus_describe(out, name, "counter", "Checks decided, peeks aside.");
    for (enum source source = 0; source < SOURCE_COUNT; source++) {
        const char *from = source_name(source).data;
        prometheus_series(out, name, (double)metrics->decisions[source][REASON_NONE][true],
                          "source=\"%s\",outcome=\"allowed\",reason=\"\"", from);
        for (enum reason reason = REASON_NONE + 1; reason < REASON_COUNT; reason++)
            for (size_t allowed = 0; allowed < 2; allowed++)
                prometheus_series(out, name, (double)metrics->decisions[source][reason][allowed],
                                  "source=\"%s\",outcome=\"%s\",reason=\"%s\"", from,
                                  allowed ? "shadow" : "refused", reason_name(reason).data);
    }
}

static void add_latency(struct buf *out, const struct metrics *metrics)
{
    const char *bucket_name = "check_duration_seconds_bucket";
    prometheus_describe(out, "check_duration_seconds", "histogram",
                        "Time from reading a check to sending its reply, less its wait_ms.");
    for (enum source source = 0; source < SOURCE_COUNT; source++) {
        const struct histogram *histogram = &metrics->latency[source];
        const char *from = source_name(source).data;
        double total = 0;
        for (size_t i = 0; i < COUNT_OF(bounds_us); i++) {
            total += (double)histogram->counts[i];
            prometheus_series(out, bucket_name, total, "source=\"%s\",le=\"%g\"", from,
                              (double)bounds_us[i] / 1e6);
        }
        total += (double)histogram->counts[METRICS_BUCKETS - 1];
        prometheus_series(out, bucket_name, total, "source=\"%s\",le=\"+Inf\"", from);
        prometheus_series(out, "check_duration_seconds_sum", (double)histogram->sum_us / 1e6,
                          "source=\"%s\"", from);
        prometheus_series(out, "check_duration_seconds_count", total, "source=\"%s\"", from);
    }
}

static void add_outbound(struct buf *out, const struct metrics *metrics,
                         const struct engine_status *status)
{
    prometheus_gauge(out, "checks_held", "Checks held for wait_ms or their idempotency key.",
                     (double)status->held);
    prometheus_describe(out, "check_wait_seconds", "summary", "Time that checks waited for room.");
    buf_printf(out, "sentinel_check_wait_seconds_sum %.3f\n", (double)metrics->waited_ms / 1e3);
    buf_printf(out, "sentinel_check_wait_seconds_count %.0f\n", (double)metrics->waits);
    prometheus_gauge(out, "pauses", "Pauses that are running.", (double)status->pauses);
    prometheus_gauge(out, "recovery_deferred", "Settlements and answers that wait for Redis.",
                     (double)status->recovery.deferred);

    const char *name = "ticket_requests_total";
    prometheus_describe(out, name, "counter", "Tickets sent to be settled or renewed.");
    for (size_t renew = 0; renew < 2; renew++)
        for (enum amend_result result = 0; result <= (renew ? AMEND_UNAVAILABLE : AMEND_SETTLED);
             result++)
            prometheus_series(out, name, (double)metrics->amendments[renew][result],
                              "action=\"%s\",result=\"%s\"", renew ? "renew" : "settle",
                              gate_result_name(result));
}

static void add_http(struct buf *out, struct listener *const *ports)
{
    prometheus_describe(out, "http_connections", "gauge", "Connections that are open.");
    for (enum port port = 0; port < PORT_GRPC; port++)
        prometheus_series(out, "http_connections", (double)ports[port]->connections, "port=\"%s\"",
                          port_name(port));

    prometheus_describe(out, "http_accepted_total", "counter", "Connections accepted.");
    for (enum port port = 0; port < PORT_GRPC; port++)
        prometheus_series(out, "http_accepted_total", (double)ports[port]->accepted, "port=\"%s\"",
                          port_name(port));

    prometheus_describe(out, "http_drops_total", "counter", "Connections that the node ended.");
    for (enum port port = 0; port < PORT_GRPC; port++)
        for (enum drop_cause cause = 0; cause < DROP_COUNT; cause++)
            prometheus_series(out, "http_drops_total", (double)ports[port]->drops[cause],
                              "port=\"%s\",cause=\"%s\"", port_name(port), drop_cause_name(cause));

    prometheus_describe(out, "http_replies_total", "counter", "Replies, by status.");
    for (enum port port = 0; port < PORT_GRPC; port++)
        for (int status = 0; status < HTTP_STATUS_LIMIT; status++)
            if (http_status_is_known(status))
                prometheus_series(out, "http_replies_total",
                                  (double)http_reply_count(ports[port], status),
                                  "port=\"%s\",status=\"%d\"", port_name(port), status);
}

static void add_redis(struct buf *out, const struct engine_status *status)
{
    prometheus_describe(out, "mode", "gauge", "1 for the count that decides shared clients.");
    for (enum engine_mode mode = MODE_SHARED; mode <= MODE_LOCAL; mode++)
        prometheus_series(out, "mode", status->mode == mode, "mode=\"%s\"", engine_mode_name(mode));
    prometheus_gauge(out, "checks_waiting", "Checks that wait for Redis.", (double)status->waiting);
    prometheus_gauge(out, "redis_breaker_open", "1 unless the breaker is closed.",
                     status->redis.breaker != BREAKER_CLOSED);
    prometheus_counter(out, "redis_breaker_trips_total", "Times that the breaker opened.",
                       status->redis.breaker_trips);
    prometheus_counter(out, "redis_calls_total", "Calls to Redis.", status->redis.calls);
    prometheus_counter(out, "redis_failures_total", "Attempts to use Redis that failed.",
                       status->redis.failures);
    prometheus_counter(out, "redis_state_losses_total", "Times that Redis had lost counts.",
                       status->redis.state_losses);
    prometheus_gauge(out, "redis_may_evict", "1 if Redis's maxmemory-policy can drop counters.",
                     status->redis.eviction_policy[0] != '\0');
    prometheus_gauge(out, "redis_clock_offset_seconds", "Redis's clock less this node's.",
                     (double)status->redis.clock_offset_ms / 1e3);
    prometheus_gauge(out, "recovery_owed_counters", "Counters still to be charged to Redis.",
                     (double)status->recovery.owed);
    prometheus_gauge(out, "recovery_restoring", "1 while putting back what Redis lost.",
                     status->recovery.restoring);
    prometheus_gauge(out, "recovery_holding_closed", "1 while fail-closed clients await restores.",
                     status->recovery.holding_closed);
}

static void add_node(struct buf *out, const struct node *node, const struct engine_status *status)
{
    prometheus_describe(out, "build_info", "gauge", "Always 1.");
    prometheus_series(out, "build_info", 1, "version=\"%s\"", SENTINEL_VERSION);
    prometheus_gauge(out, "start_time_seconds", "When the node started.",
                     (double)node->started_ms / 1e3);
    prometheus_gauge(out, "ready", "1 while /readyz succeeds.", !status_why_unready(node));
    prometheus_gauge(out, "cluster_live_nodes", "This node and the peers that it hears.",
                     status->cluster.live);
    prometheus_gauge(out, "cluster_roster_nodes", "Also those that recently died or left.",
                     status->cluster.roster);
    prometheus_gauge(out, "local_counters", "Counters in the local table.",
                     (double)status->table.counters);
    prometheus_gauge(out, "local_bytes", "Memory of the local table.", (double)status->table.bytes);
    prometheus_gauge(out, "local_max_bytes", "Its cap.", (double)status->table.bytes_max);
    prometheus_counter(out, "local_evictions_total", "Counters that a full table gave up.",
                       status->table.evictions);
    prometheus_gauge(out, "ledger_failing", "1 while local counts cannot be written to disk.",
                     store_ledger_error(node->store) != NULL);
}

void metrics_get(void *context, const struct route_call *call)
{
    struct node *node = context;
    struct engine_status status = engine_status(node->engine);
    struct buf out = {0};
    add_decisions(&out, &node->metrics);
    add_latency(&out, &node->metrics);
    add_outbound(&out, &node->metrics, &status);
    add_redis(&out, &status);
    redis_status_write_metrics(store_redis(node->store), &out);
    add_node(&out, node, &status);
    add_http(&out, node->ports);
    if (node->ports[PORT_GRPC])
        services_metrics(node->ports[PORT_GRPC], &out);
    prometheus_counter(&out, "envoy_unknown_domain_total",
                       "Envoy's requests for a domain that is not served, which are allowed.",
                       node->metrics.unknown_domains);
    certificate_add_metrics(node->certificate, &out);
    policies_metrics(node->policies, &out);
    cluster_write_metrics(node->cluster, &out);
    if (node->audit)
        audit_metrics(node->audit, &out);

    http_reply_begin(call->reply, 200);
    http_reply_end(call->reply, STR("text/plain; version=0.0.4; charset=utf-8"), buf_str(&out));
    buf_free(&out);
}
