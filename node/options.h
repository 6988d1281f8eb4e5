/* How a node is configured: the flags of `sentinel node`. Text that was not given is NULL. */
#pragma once

#include "audit/retention.h"
#include "base/endpoint.h"
#include "node/api/forward/proxies.h"
#include "store/redis/redis.h"

struct node_options {
    const char *name;
    const char *policies, *envoy_config;
    const char *state_dir;
    uint64_t local_memory;
    int64_t shutdown_delay_ms;

    struct endpoint listen, admin;
    struct endpoint grpc; /* its port is empty if it is not served */
    bool no_auth;
    const char *admin_token;
    struct proxies trusted_proxies;
    const char *tls_cert, *tls_key, *tls_on;
    uint64_t max_connections;
    int64_t idle_timeout_ms, request_timeout_ms;

    struct redis_options redis;
    int64_t redis_timeout_ms;

    const char *cluster, *gossip, *advertise, *join;
    const char *cluster_secret, *cluster_secret_path;
    uint64_t min_nodes;

    const char *postgres, *audit_key_secret;
    bool no_worker;
    uint64_t journal_max;
    struct retention retention;
};
