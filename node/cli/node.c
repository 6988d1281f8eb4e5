/* `sentinel node`: its flags. node.h has what it then does. */
#include "node/node.h"

#include <stdlib.h>

#include "base/units.h"
#include "node/cli/commands.h"
#include "node/cli/flags.h"

enum { LOCAL_MEMORY_MIN = 1024 * 1024 };

_Static_assert((int)POLICY_NAME_MAX <= (int)ROSTER_NAME_MAX, "a node is named like a client");

static const char about[] =
    "Serves checks. Only policies are needed: without --redis every client is counted in this\n"
    "process, and without --postgres there is no audit.\n\n"
    "  sentinel node --policies policies.yaml --no-auth\n\n"
    "Each flag is also a variable: --state-dir is SENTINEL_STATE_DIR. SIGHUP reloads the policy\n"
    "files; SIGTERM and SIGINT shut the node down without dropping a check.";

static void require_name(const struct command_line *line, const char *flag, const char *name)
{
    struct error error;
    if (name && !policy_check_name(str_from(name), &error))
        flags_reject(line, "--%s: %s", flag, error.message);
}

static void require_timeout(const struct command_line *line, const char *flag, int64_t timeout_ms)
{
    if (timeout_ms < 1 || timeout_ms > MS_PER_DAY)
        flags_reject(line, "--%s must be from 1ms to 1d", flag);
}

static struct endpoint require_endpoint(const struct command_line *line, const char *flag,
                                        const char *text)
{
    struct endpoint endpoint;
    struct error error;
    if (!endpoint_parse(&endpoint, str_from(text), 0, &error))
        flags_reject(line, "--%s: %s", flag, error.message);
    return endpoint;
}

static void validate(const struct command_line *line, const struct node_options *options)
{
    if (!options->policies && !options->envoy_config && !options->postgres)
        flags_reject(
            line,
            "a node needs policies: give --policies FILE, --postgres URL or --envoy-config PATH");
    if (options->postgres && !options->state_dir)
        flags_reject(line, "--postgres needs --state-dir, where the audit journal is kept");
    if (!options->tls_cert != !options->tls_key || (options->tls_on && !options->tls_cert))
        flags_reject(line, "TLS needs both --tls-cert and --tls-key");
    if (options->min_nodes < 1 || options->min_nodes > ROSTER_PEERS_MAX)
        flags_reject(line, "--min-nodes must be from 1 to %d", ROSTER_PEERS_MAX);
    if (options->max_connections < 1)
        flags_reject(line, "--max-connections must be at least 1");
    if (options->local_memory < LOCAL_MEMORY_MIN)
        flags_reject(line, "--local-memory must be at least 1MiB");
    require_name(line, "name", options->name);
    require_name(line, "cluster", options->cluster);
    require_timeout(line, "redis-timeout", options->redis_timeout_ms);
    require_timeout(line, "idle-timeout", options->idle_timeout_ms);
    require_timeout(line, "request-timeout", options->request_timeout_ms);
}

static void parse(struct node_options *to, int argc, char **argv)
{
    const char *listen, *admin, *grpc, *proxies;
    const struct flag flags[] = {
        {"policies", "FILE", "clients and keys; reloaded when it changes", .text = &to->policies},
        {"envoy-config", "PATH", "envoyproxy/ratelimit's file or folder; likewise",
         .text = &to->envoy_config},
        {"listen", "HOST:PORT", "where to serve checks", "127.0.0.1:8080", .text = &listen},
        {"grpc", "HOST:PORT", "where to serve checks over gRPC", .text = &grpc},
        {"admin", "HOST:PORT", "status and administration", "127.0.0.1:9090", .text = &admin},
        {"no-auth", NULL, "serve checks without keys", .on = &to->no_auth},
        {"admin-token", "TOKEN", "may do anything; else generated into the state directory",
         .secret = &to->admin_token},
        {"trusted-proxies", "CIDR,...", "whose X-Forwarded-For to believe in forward auth",
         .text = &proxies},
        {"name", "NAME", "unique in the cluster (default HOSTNAME-PORT)", .text = &to->name},
        {"state-dir", "DIR", "keeps local counts, the roster and the audit journal over a restart",
         .text = &to->state_dir},

        {"tls-cert", "FILE", "serve TLS with this PEM chain; reloaded when it changes",
         .text = &to->tls_cert},
        {"tls-key", "FILE", "its private key", .text = &to->tls_key},
        {"tls-on", "LIST", "which of checks,admin,grpc serve TLS (default all)",
         .text = &to->tls_on},

        {"redis", "URL", "the shared count: redis[s][+sentinel|+cluster]://HOST:PORT",
         .secret = &to->redis.url},
        {"redis-password", "TEXT", "in place of the URL's", .secret = &to->redis.password},
        {"redis-sentinel-user", "NAME", "for the Redis Sentinels themselves",
         .text = &to->redis.sentinel_user},
        {"redis-sentinel-password", "TEXT", "likewise", .secret = &to->redis.sentinel_password},
        {"redis-ca", "FILE", "trust these authorities for rediss://, and not the system's",
         .text = &to->redis.tls.ca_path},
        {"redis-cert", "FILE", "a certificate, for a Redis that asks for one",
         .text = &to->redis.tls.certificate_path},
        {"redis-key", "FILE", "its key", .text = &to->redis.tls.key_path},
        {"redis-unverified", NULL, "accept any certificate from Redis",
         .on = &to->redis.tls.unverified},
        {"redis-timeout", "DURATION", "the longest that a check waits for Redis", "100ms",
         .duration_ms = &to->redis_timeout_ms},
        {"local-memory", "SIZE", "the cap on local counts", "384MiB", .bytes = &to->local_memory},

        {"cluster", "NAME", "keeps deployments apart", "sentinel", .text = &to->cluster},
        {"gossip", "HOST:PORT", "the UDP address for membership", .text = &to->gossip},
        {"advertise", "HOST:PORT", "where peers reach that address", .text = &to->advertise},
        {"join", "HOST:PORT,...", "peers to start from", .text = &to->join},
        {"cluster-secret", "TEXT", "seals gossip", .secret = &to->cluster_secret,
         .secret_path = &to->cluster_secret_path},
        {"min-nodes", "N", "divide quotas among at least this many", "1", .number = &to->min_nodes},

        {"postgres", "URL", "the audit, and policies that change live", .secret = &to->postgres},
        {"no-worker", NULL, "leave the journal to a separate worker", .on = &to->no_worker},
        {"journal-max", "SIZE", "the cap on the journal", "4GiB", .bytes = &to->journal_max},
        {"keep-decisions", "DURATION", "how long the audit keeps each decision; 0 is for ever",
         RETENTION_DECISIONS_DEFAULT, .duration_ms = &to->retention.decisions_ms},
        {"keep-counts", "DURATION", "the same for counts", "0",
         .duration_ms = &to->retention.counts_ms},
        {"audit-key-secret", "TEXT", "record keys in the audit as hashes under this secret",
         .secret = &to->audit_key_secret},

        {"max-connections", "N", "for checks; fewer if descriptors are short", "50000",
         .number = &to->max_connections},
        {"idle-timeout", "DURATION", "close a connection unused for this long", "5m",
         .duration_ms = &to->idle_timeout_ms},
        {"request-timeout", "DURATION", "time to send a request, or to take a reply", "10s",
         .duration_ms = &to->request_timeout_ms},
        {"shutdown-delay", "DURATION", "keep serving after readiness fails, for a balancer to see",
         "2s", .duration_ms = &to->shutdown_delay_ms},
        {0},
    };
    struct command_line line = {"node [OPTIONS]", about, flags, .variables = true};
    flags_parse(&line, argc, argv);
    to->listen = require_endpoint(&line, "listen", listen);
    to->admin = require_endpoint(&line, "admin", admin);
    to->grpc = grpc ? require_endpoint(&line, "grpc", grpc) : (struct endpoint){0};
    struct error error;
    if (!proxies_parse(&to->trusted_proxies, str_from(proxies ? proxies : ""), &error))
        flags_reject(&line, "--trusted-proxies: %s", error.message);
    validate(&line, to);
}

int command_node(int argc, char **argv)
{
    struct node_options options;
    parse(&options, argc, argv);
    struct error error;
    return node_run(&options, &error) ? EXIT_SUCCESS
                                      : command_fail(EXIT_FAILURE, "%s", error.message);
}
