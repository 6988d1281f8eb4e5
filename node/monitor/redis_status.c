#include "node/monitor/redis_status.h"

#include "node/http/json.h"
#include "node/monitor/prometheus.h"

static json_t *describe_lanes(const struct redis_status *status,
                              const struct redis_server_status *server)
{
    json_t *lanes = json_array();
    for (size_t i = 0; i < status->lane_count; i++) {
        const struct redis_lane_status *lane = &status->lanes[i];
        if (lane->server == server)
            json_array_append_new(
                lanes,
                json_pack("{s:s?, s:s, s:b}", "tag",
                          status->topology == REDIS_CLUSTER ? script_tags[i] : NULL, "breaker",
                          breaker_state_name(lane->breaker), "migrating", lane->migrating));
    }
    return lanes;
}

static json_t *describe_server(const struct redis_status *status,
                               const struct redis_server_status *server)
{
    json_t *lanes = describe_lanes(status, server);
    bool has_lanes = json_array_size(lanes);
    const char *role = server->is_sentinel ? "sentinel" : has_lanes ? "primary" : "other";
    return json_pack("{s:s, s:s, s:o?, s:o}", "address", endpoint_format(server->endpoint).text,
                     "role", role, "error", server->error[0] ? http_json_text(server->error) : NULL,
                     "lanes", lanes);
}

void redis_status_describe(const struct redis *redis, json_t *object)
{
    if (!redis)
        return;
    struct redis_status status;
    redis_describe(redis, &status);
    json_t *servers = json_array();
    for (size_t i = 0; i < status.server_count; i++)
        json_array_append_new(servers, describe_server(&status, &status.servers[i]));
    json_object_set_new(object, "topology", json_string(redis_topology_name(status.topology)));
    json_object_set_new(object, "tls", json_boolean(status.tls));
    json_object_set_new(object, "servers", servers);
}

static void add_lane_counts(struct buf *out, const struct redis_status *status,
                            const struct redis_server_status *server)
{
    size_t by_openness[2] = {0};
    for (size_t i = 0; i < status->lane_count; i++)
        if (status->lanes[i].server == server)
            by_openness[status->lanes[i].breaker != BREAKER_CLOSED]++;
    for (size_t open = 0; open < 2; open++)
        prometheus_series(out, "redis_lanes", (double)by_openness[open],
                          "server=\"%s\",breaker=\"%s\"", endpoint_format(server->endpoint).text,
                          open ? "open" : "closed");
}

void redis_status_write_metrics(const struct redis *redis, struct buf *out)
{
    if (!redis)
        return;
    struct redis_status status;
    redis_describe(redis, &status);

    prometheus_describe(out, "redis_server_failing", "gauge",
                        "1 if the last thing asked of this Redis server failed.");
    for (size_t i = 0; i < status.server_count; i++)
        prometheus_series(out, "redis_server_failing", status.servers[i].error[0] != '\0',
                          "server=\"%s\"", endpoint_format(status.servers[i].endpoint).text);

    prometheus_describe(out, "redis_lanes", "gauge", "Lanes, by their last known server.");
    for (size_t i = 0; i < status.server_count; i++)
        if (!status.servers[i].is_sentinel)
            add_lane_counts(out, &status, &status.servers[i]);

    size_t migrating = 0;
    for (size_t i = 0; i < status.lane_count; i++)
        migrating += status.lanes[i].migrating;
    prometheus_gauge(out, "redis_lanes_migrating", "Lanes held up by the migration of their slot.",
                     (double)migrating);
}
