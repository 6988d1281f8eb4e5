#include "node/parts.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/log.h"
#include "base/mem.h"
#include "node/api/admin.h"
#include "node/api/routes.h"
#include "node/api/usage.h"
#include "node/grpc/services.h"
#include "node/parts/audit.h"
#include "node/parts/certificate.h"
#include "node/parts/cluster.h"
#include "node/parts/policies.h"
#include "node/parts/state_dir.h"

enum {
    CHECKS_BODY_MAX = 2 * 1024 * 1024,
    ADMIN_BODY_MAX = 64 * 1024 * 1024,
    ADMIN_CONNECTIONS_MAX = 1024,
    DESCRIPTORS_RESERVED = 64, /* for files, Redis, PostgreSQL and libuv itself */
    HOST_PART_MAX = ROSTER_NAME_MAX - (sizeof "-65535" - 1),
    HOST_NAME_KEPT = HOST_PART_MAX - (sizeof "-ffffffff" - 1),
};

/* Two hosts whose long names start alike must still differ, so a hash stands in for the rest. */
static void choose_name(struct node *node)
{
    if (node->options->name) {
        (void)snprintf(node->name, sizeof node->name, "%s", node->options->name);
        return;
    }
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    if (strlen(host) > HOST_PART_MAX)
        (void)snprintf(host + HOST_NAME_KEPT, sizeof host - HOST_NAME_KEPT, "-%08" PRIx32,
                       (uint32_t)hash_stable(str_from(host)));
    for (char *c = host; *c; c++)
        if (!isalnum((unsigned char)*c) && *c != '.')
            *c = '-';
    (void)snprintf(node->name, sizeof node->name, "%.*s-%s", HOST_PART_MAX, host,
                   node->ports[PORT_CHECKS]->address.port);
}

/* Out of descriptors, libuv drops connections unseen and the journal cannot open a file. */
static size_t descriptors_for_connections(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    getrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur - MIN(DESCRIPTORS_RESERVED, limit.rlim_cur / 2);
}

static bool open_certificate(struct node *node, struct error *error)
{
    const struct node_options *options = node->options;
    if (!options->tls_cert)
        return true;
    struct certificate_options certificate = {options->tls_cert, options->tls_key, options->tls_on};
    node->certificate = certificate_open(&node->loop, &certificate, error);
    return node->certificate != NULL;
}

static struct listener_options settings_for(const struct node *node, enum port port,
                                            const struct endpoint *endpoint, size_t connections_max)
{
    return (struct listener_options){
        .endpoint = *endpoint,
        .tls = certificate_for(node->certificate, port),
        .connections_max = connections_max,
        .idle_timeout_ms = node->options->idle_timeout_ms,
        .request_timeout_ms = node->options->request_timeout_ms,
    };
}

static bool open_ports(struct node *node, struct error *error)
{
    const struct node_options *options = node->options;
    bool has_grpc = options->grpc.port[0];
    size_t descriptors = descriptors_for_connections();
    size_t admin_max = MIN(ADMIN_CONNECTIONS_MAX, descriptors / 4);
    size_t each_max = MIN(options->max_connections, (descriptors - admin_max) / (has_grpc ? 2 : 1));
    size_t session_size = sizeof(struct access_session);

    struct listener_options settings = settings_for(node, PORT_CHECKS, &options->listen, each_max);
    struct http_service checks = {routes_serve_checks, node, session_size, CHECKS_BODY_MAX};
    node->ports[PORT_CHECKS] = http_listen(&node->loop, &settings, &checks, error);
    if (!node->ports[PORT_CHECKS])
        return error_wrap(error, "--listen");

    if (has_grpc) {
        settings = settings_for(node, PORT_GRPC, &options->grpc, each_max);
        struct grpc_service grpc = {services_methods, services_abandon, node, session_size};
        node->ports[PORT_GRPC] = grpc_listen(&node->loop, &settings, &grpc, error);
        if (!node->ports[PORT_GRPC])
            return error_wrap(error, "--grpc");
    }

    settings = settings_for(node, PORT_ADMIN, &options->admin, admin_max);
    struct http_service admin = {routes_serve_admin, node, session_size, ADMIN_BODY_MAX};
    node->ports[PORT_ADMIN] = http_listen(&node->loop, &settings, &admin, error);
    return node->ports[PORT_ADMIN] || error_wrap(error, "--admin");
}

static bool open_cluster(struct node *node, struct error *error)
{
    const struct node_options *options = node->options;
    struct cluster_options cluster = {
        .name = node->name,
        .cluster = options->cluster,
        .gossip = options->gossip,
        .advertise = options->advertise,
        .join = options->join,
        .secret = options->cluster_secret,
        .secret_file = options->cluster_secret_path,
    };
    node->cluster = cluster_open(&node->loop, &cluster, error);
    return node->cluster != NULL;
}

static void on_decision(void *context, const struct decision *decision)
{
    struct node *node = context;
    metrics_record(&node->metrics, decision);
    if (node->audit)
        audit_record(node->audit, decision);
}

static void on_amendment(void *context, const struct amendment *amendment)
{
    struct node *node = context;
    metrics_record_amendment(&node->metrics, amendment);
    if (node->audit)
        audit_record_amendment(node->audit, amendment);
}

static bool open_store(struct node *node, struct error *error)
{
    const struct node_options *options = node->options;
    struct store_options store = {
        .engine.name = node->name,
        .engine.cluster = options->cluster,
        .engine.address = cluster_address(node->cluster),
        .engine.joins = options->join != NULL,
        .engine.min_nodes = (uint32_t)options->min_nodes,
        .engine.redis_timeout_ms = options->redis_timeout_ms,
        .engine.memory_max = options->local_memory,
        .redis = options->redis,
        .state_dir = options->state_dir,
    };
    node->store = store_open(&node->loop, &store, error);
    if (!node->store)
        return false;
    node->engine = store_engine(node->store);
    engine_observe(node->engine, on_decision, node);
    engine_observe_amendments(node->engine, on_amendment, node);
    return true;
}

static bool open_policies(struct node *node, struct error *error)
{
    const struct node_options *options = node->options;
    struct policies_options policies = {
        .file = options->policies,
        .envoy_config = options->envoy_config,
        .postgres_url = options->postgres,
        .state_dir = options->state_dir,
        .node = node->name,
        .has_redis = options->redis.url != NULL,
        .engine = node->engine,
    };
    node->policies = policies_open(&node->loop, &policies, error);
    if (node->policies)
        node->admin = admin_open(&node->loop, node->policies, &policies, error);
    return node->admin != NULL;
}

static bool open_access(struct node *node, struct error *error)
{
    const struct node_options *options = node->options;
    char *generated = NULL;
    if (!options->admin_token && options->state_dir) {
        generated = state_dir_ensure_token(options->state_dir, error);
        if (!generated)
            return false;
    }
    struct access_options access = {
        .policies = node->policies,
        .admin_token = generated ? generated : options->admin_token,
        .no_auth = options->no_auth,
        .checks_address = &node->ports[PORT_CHECKS]->address,
        .admin_address = &node->ports[PORT_ADMIN]->address,
    };
    access_init(&node->access, &access);
    free(generated);
    return true;
}

static bool open_usage(struct node *node, struct error *error)
{
    const struct node_options *options = node->options;
    struct usage_options usage = {
        .engine = node->engine,
        .policies = node->policies,
        .postgres_url = options->postgres,
        .key_secret = options->audit_key_secret,
    };
    node->usage = usage_open(&node->loop, &usage, error);
    return node->usage != NULL;
}

static bool open_audit(struct node *node, struct error *error)
{
    const struct node_options *options = node->options;
    if (!options->postgres)
        return true;
    struct audit_options audit = {
        .node_name = node->name,
        .state_dir = options->state_dir,
        .postgres_url = options->postgres,
        .key_secret = options->audit_key_secret,
        .journal_max = options->journal_max,
        .no_worker = options->no_worker,
        .retention = options->retention,
    };
    node->audit = audit_open(&node->loop, &audit, error);
    return node->audit != NULL;
}

static void announce(const struct node *node, enum port port, const char *what, const char *remark)
{
    const struct listener *listener = node->ports[port];
    if (listener)
        log_info("serving %s on %s%s%s", what, listener->options.tls ? "https://" : "",
                 endpoint_format(&listener->address).text, remark);
}

bool parts_open(struct node *node, struct error *error)
{
    const char *state_dir = node->options->state_dir;
    if ((state_dir && !state_dir_claim(state_dir, error)) || !open_certificate(node, error) ||
        !open_ports(node, error))
        return false;
    choose_name(node);

    const struct endpoint *admin = &node->ports[PORT_ADMIN]->address;
    struct sockaddr_storage admin_address;
    if (!endpoint_resolve(admin, &admin_address, error) || !open_cluster(node, error) ||
        !open_store(node, error) || !open_policies(node, error) || !open_access(node, error) ||
        !open_audit(node, error) || !open_usage(node, error))
        return false;
    cluster_start(node->cluster, node->engine, (struct sockaddr *)&admin_address);

    log_info("sentinel " SENTINEL_VERSION " is node %s", node->name);
    announce(node, PORT_CHECKS, "checks", node->options->no_auth ? " without keys" : "");
    announce(node, PORT_GRPC, "gRPC", "");
    announce(node, PORT_ADMIN, "administration", "");
    return true;
}

void parts_close_ports(struct node *node)
{
    for (size_t port = 0; port < PORT_COUNT; port++) {
        if (node->ports[port])
            listener_close(node->ports[port]);
        node->ports[port] = NULL;
    }
    certificate_close(node->certificate);
    node->certificate = NULL;
}

void parts_close_deciders(struct node *node)
{
    if (node->cluster)
        cluster_close(node->cluster);
    if (node->store)
        store_close(node->store);
    if (node->usage)
        usage_close(node->usage);
    if (node->admin)
        admin_close(node->admin);
    if (node->policies)
        policies_close(node->policies);
    client_index_free(&node->client_index);
    node->cluster = NULL;
    node->store = NULL;
    node->engine = NULL;
    node->usage = NULL;
    node->admin = NULL;
    node->policies = NULL;
}

void parts_close_audit(struct node *node)
{
    if (node->audit)
        audit_close(node->audit);
    node->audit = NULL;
}
