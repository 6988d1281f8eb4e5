#include "node/monitor/status.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/mem.h"
#include "node/grpc/services.h"
#include "node/http/json.h"
#include "node/monitor/redis_status.h"
#include "node/node.h"
#include "node/parts/audit.h"
#include "node/parts/certificate.h"
#include "node/parts/cluster.h"
#include "node/parts/policies.h"
#include "node/quota.h"
#include "store/envoy/domain.h"

const char *status_why_unready(const struct node *node)
{
    if (node->phase != NODE_SERVING)
        return "this node is shutting down";
    if (!policies_ready(node->policies))
        return "this node is still waiting for its policies";
    /* Or a new cluster's first fail-closed client would take every node out of the balancer. */
    if (!node->has_been_ready && engine_status(node->engine).recovery.starting)
        return "this node is new, and is giving older ones time to restore their counts";
    return NULL;
}

void status_get_health(void *node, const struct route_call *call)
{
    (void)node;
    http_reply_json(call->reply, 200, json_pack("{s:b}", "healthy", true));
}

void status_get_readiness(void *node, const struct route_call *call)
{
    const char *why = status_why_unready(node);
    if (why)
        http_reply_fail(call->reply, 503, "%s", why);
    else
        http_reply_json(call->reply, 200, json_pack("{s:b}", "ready", true));
}

void client_index_free(struct client_index *index)
{
    free((void *)index->clients);
    *index = (struct client_index){0};
}

static const struct client_index *current_index(struct node *node)
{
    struct client_index *index = &node->client_index;
    if (index->clients && index->policies_version == policies_version(node->policies))
        return index;
    client_index_free(index);
    index->policies_version = policies_version(node->policies);
    index->clients = catalog_sorted(policies_catalog(node->policies));
    for (; index->clients[index->count]; index->count++)
        index->fail_closed_count += index->clients[index->count]->fail_closed;
    return index;
}

static json_t *text_or_null(const char *text)
{
    return text && *text ? http_json_text(text) : json_null();
}

static json_t *explain_share(const struct client *client, bool local, uint64_t size,
                             struct headcount nodes)
{
    if (client->fail_closed)
        return json_string("refused without Redis");
    if (!size)
        return json_string("the limit is 0");
    if (local)
        return json_sprintf("ceil(2 * %" PRIu64 " / max(2 * %u live, %u on the roster))", size,
                            nodes.live, nodes.roster);
    return json_sprintf("max(1, floor(2 * %g * %" PRIu64 " / max(2 * %u live, %u on the roster)))",
                        (double)client->outage_fraction / POLICY_FRACTION_ONE, size, nodes.live,
                        nodes.roster);
}

static json_t *describe_shares(const struct client *client, const struct engine_status *status)
{
    bool local = client->counts_locally || status->mode == MODE_LOCAL;
    json_t *limits = json_array();
    for (const struct limit *limit = client->limits; limit < client->limits + client->limit_count;
         limit++) {
        if (limit->size == POLICY_UNLIMITED)
            continue;
        struct headcount nodes = share_headcount(limit, status->cluster);
        uint64_t share = client->fail_closed ? 0 : share_size(client, local, limit->size, nodes);
        json_array_append_new(limits, json_pack("{s:s, s:I, s:s, s:s, s:I, s:i, s:i, s:o}", "name",
                                                limit->name.data, "limit", (json_int_t)limit->size,
                                                "window", quota_window(&limit->rule).text, "quota",
                                                quota_describe(client, limit, limit->size).text,
                                                "share", (json_int_t)share, "live", (int)nodes.live,
                                                "roster", (int)nodes.roster, "derivation",
                                                explain_share(client, local, limit->size, nodes)));
    }
    return json_pack("{s:s, s:s, s:s, s:o, s:o*}", "name", client->name.data, "counting",
                     local ? "local" : "shared", "on_outage",
                     client->fail_closed ? "closed" : "open", "limits", limits, "domain",
                     domain_describe(client->domain));
}

/* The position of the first client whose name sorts after `name`. */
static size_t first_after(const struct client_index *index, struct str name)
{
    char *text = str_copy(name);
    size_t low = 0;
    for (size_t high = index->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(index->clients[middle]->name.data, text) > 0)
            high = middle;
        else
            low = middle + 1;
    }
    free(text);
    return low;
}

/* Of `only`, or if that is NULL, of the page of clients that follows `after`. */
static json_t *describe_clients(struct node *node, const struct engine_status *status,
                                const struct client *only, struct str after)
{
    const struct client_index *index = current_index(node);
    json_t *shares = json_array();
    const char *next = NULL;
    if (only) {
        json_array_append_new(shares, describe_shares(only, status));
    } else {
        size_t start = first_after(index, after);
        size_t end = MIN(start + STATUS_SHARES_MAX, index->count);
        for (size_t i = start; i < end; i++)
            json_array_append_new(shares, describe_shares(index->clients[i], status));
        next = end < index->count ? index->clients[end - 1]->name.data : NULL;
    }
    return json_pack("{s:I, s:I, s:o, s:s?}", "count", (json_int_t)index->count, "fail_closed",
                     (json_int_t)index->fail_closed_count, "shares", shares, "next_after", next);
}

static void put(json_t *object, const char *name, json_t *value)
{
    json_object_set_new(object, name, value);
}

static void put_count(json_t *object, const char *name, uint64_t count)
{
    put(object, name, json_integer((json_int_t)count));
}

static json_t *describe_redis(const struct node *node, const struct engine_status *status)
{
    json_t *redis = json_object();
    put(redis, "configured", json_boolean(status->mode != MODE_LOCAL));
    put(redis, "connected", json_boolean(status->redis.connected));
    put(redis, "breaker", json_string(breaker_state_name(status->redis.breaker)));
    put(redis, "last_error", text_or_null(status->redis.last_error));
    put(redis, "eviction_policy", text_or_null(status->redis.eviction_policy));
    put(redis, "clock_offset_ms", json_integer(status->redis.clock_offset_ms));
    put_count(redis, "calls", status->redis.calls);
    put_count(redis, "failures", status->redis.failures);
    put_count(redis, "breaker_trips", status->redis.breaker_trips);
    put_count(redis, "state_losses", status->redis.state_losses);
    redis_status_describe(store_redis(node->store), redis);
    return redis;
}

static json_t *describe_recovery(const struct engine_status *status)
{
    json_t *recovery = json_object();
    put_count(recovery, "owed", status->recovery.owed);
    put_count(recovery, "deferred", status->recovery.deferred);
    put(recovery, "restoring", json_boolean(status->recovery.restoring));
    put(recovery, "holding_closed", json_boolean(status->recovery.holding_closed));
    put(recovery, "guards", json_boolean(status->recovery.guards));
    return recovery;
}

static json_t *describe_table(const struct node *node, const struct engine_status *status)
{
    json_t *table = json_object();
    put_count(table, "counters", status->table.counters);
    put_count(table, "bytes", status->table.bytes);
    put_count(table, "bytes_max", status->table.bytes_max);
    put_count(table, "evictions", status->table.evictions);
    put(table, "ledger_error", text_or_null(store_ledger_error(node->store)));
    return table;
}

static json_t *describe_checks(const struct node *node, const struct engine_status *status)
{
    uint64_t totals[2] = {0};
    for (size_t source = 0; source < SOURCE_COUNT; source++)
        for (size_t reason = 0; reason < REASON_COUNT; reason++)
            for (size_t allowed = 0; allowed < 2; allowed++)
                totals[allowed] += node->metrics.decisions[source][reason][allowed];

    const struct listener *port = node->ports[PORT_CHECKS];
    json_t *checks = json_object();
    put_count(checks, "allowed", totals[true]);
    put_count(checks, "refused", totals[false]);
    put_count(checks, "waiting", status->waiting);
    put_count(checks, "held", status->held);
    put_count(checks, "pauses", status->pauses);
    put_count(checks, "connections", port->connections);
    put_count(checks, "connections_max", port->options.connections_max);
    return checks;
}

static json_t *describe_cluster(const struct node *node, const struct engine_status *status)
{
    json_t *cluster = json_object();
    put(cluster, "name", json_string(node->options->cluster));
    put_count(cluster, "live", status->cluster.live);
    put_count(cluster, "roster", status->cluster.roster);
    cluster_describe(node->cluster, cluster);
    return cluster;
}

static json_t *describe_address(const struct node *node, enum port port)
{
    return json_string(endpoint_format(&node->ports[port]->address).text);
}

static json_t *describe_node(struct node *node, const struct client *only, struct str after)
{
    struct engine_status status = engine_status(node->engine);
    int64_t now_ms = clock_now_ms();
    json_t *json = json_object();
    put(json, "node", json_string(node->name));
    put(json, "version", json_string(SENTINEL_VERSION));
    put(json, "ready", json_boolean(!status_why_unready(node)));
    put(json, "uptime_ms", json_integer(now_ms - node->started_ms));
    put(json, "listen", describe_address(node, PORT_CHECKS));
    put(json, "admin", describe_address(node, PORT_ADMIN));
    put(json, "grpc", services_status(node->ports[PORT_GRPC]));
    put(json, "tls", certificate_describe(node->certificate));
    put(json, "mode", json_string(engine_mode_name(status.mode)));
    put(json, "mode_for_ms", json_integer(now_ms - status.mode_since_ms));
    put(json, "redis", describe_redis(node, &status));
    put(json, "recovery", describe_recovery(&status));
    put(json, "table", describe_table(node, &status));
    put(json, "checks", describe_checks(node, &status));
    put(json, "cluster", describe_cluster(node, &status));
    put(json, "policies", policies_status(node->policies));
    put(json, "audit",
        node->audit ? audit_status(node->audit)
                    : json_pack("{s:b, s:i}", "enabled", false, "pending", 0));
    put(json, "clients", describe_clients(node, &status, only, after));
    return json;
}

void status_get(void *context, const struct route_call *call)
{
    static const char *const parameters[] = {"client", "after", NULL};
    struct node *node = context;
    struct http_query query;
    struct error error;
    if (!http_query_parse(&query, call->request->query, parameters, &error)) {
        http_reply_problem(call->reply, 400, &error);
        return;
    }

    struct str name = http_query_get(&query, "client");
    const struct client *only = catalog_find(policies_catalog(node->policies), name);
    if (name.data && !only) {
        error_field(&error, "client", "there is no client named \"%.*s\"", STR_ARG(name));
        http_reply_problem(call->reply, 404, &error);
        return;
    }
    http_reply_json(call->reply, 200, describe_node(node, only, http_query_get(&query, "after")));
}
