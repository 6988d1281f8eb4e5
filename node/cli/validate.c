/* `sentinel validate`: loads a policy file as a node would, and shows what comes of it. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/buf.h"
#include "node/cli/policy_commands.h"
#include "node/quota.h"
#include "store/envoy/domain.h"
#include "store/policy/fields.h"
#include "store/policy_file.h"
#include "store/roster.h"
#include "store/share.h"

#define SHARE_ROW "%-16s %-16s %-36s %-9s"

static void print_share(const struct client *client, size_t index, const struct plan *plan,
                        uint32_t node_count)
{
    const struct limit *limit = &client->limits[index];
    uint64_t size = plan ? plan->sizes[index] : limit->size;
    if (size == POLICY_UNLIMITED || (plan && size == limit->size))
        return;
    struct buf name = {0};
    buf_printf(&name, plan ? "%s (%s)" : "%s%s", limit->name.data, plan ? plan->name : "");

    bool local = client->counts_locally;
    struct headcount whole = share_headcount(limit, (struct headcount){node_count, node_count});
    struct headcount alone = share_headcount(limit, (struct headcount){1, node_count});
    uint64_t share = share_size(client, local, size, whole);
    const char *basis = client->fail_closed ? "refused" : "fallback";
    (void)printf(SHARE_ROW " %10" PRIu64 " %10" PRIu64 " %10" PRIu64 "\n", client->name.data,
                 name.data, quota_describe(client, limit, size).text, local ? "local" : basis,
                 share, share * whole.live, share_size(client, local, size, alone));
    buf_free(&name);
}

static void print_shares(const struct catalog *catalog, uint32_t node_count)
{
    (void)printf("\nWhat %" PRIu32 " nodes spend without Redis:\n" SHARE_ROW " %10s %10s %10s\n",
                 node_count, "CLIENT", "LIMIT (PLAN)", "QUOTA", "BASIS", "EACH", "TOGETHER",
                 "CUT OFF");
    const struct client **clients = catalog_sorted(catalog);
    for (const struct client **client = clients; *client; client++) {
        for (size_t i = 0; i < (*client)->limit_count; i++) {
            print_share(*client, i, NULL, node_count);
            size_t cursor = 0;
            for (const struct plan *plan; (plan = map_next(&(*client)->plans, &cursor));)
                print_share(*client, i, plan, node_count);
        }
    }
    free(clients);
}

static void print_normalised(const struct policy_file *file)
{
    json_t *clients = json_object();
    json_t *keys = json_object();
    json_t *trees = json_object();
    struct error ignored; /* the documents are our own */
    size_t cursor = 0;
    for (const struct client *client; (client = catalog_next(file->clients, &cursor));)
        if (client->domain)
            json_object_set_new(trees, client->name.data, domain_spell(client->domain));
        else
            json_object_set_new(clients, client->name.data,
                                value_parse(client->document, &ignored));
    cursor = 0;
    for (const struct api_key *key; (key = keyring_next(&file->keys, &cursor));)
        json_object_set_new(keys, key->name.data, value_parse(key->document, &ignored));
    json_t *root = json_pack("{sososo}", "clients", clients, "keys", keys, "envoy_config", trees);
    if (!json_object_size(trees))
        json_object_del(root, "envoy_config");
    if (!file->has_keys)
        json_object_del(root, "keys");
    if (file->domains)
        json_object_set(root, "domains", file->domains);
    print_json(root);
    json_decref(root);
}

static void warn_of_strays(const struct policy_file *file)
{
    size_t cursor = 0;
    for (const struct api_key *key; (key = keyring_next(&file->keys, &cursor));)
        if (key->client.len && !catalog_find(file->clients, key->client))
            command_fail(EXIT_SUCCESS,
                         "warning: the key \"%s\" is for the client \"%s\", which is not in this "
                         "file",
                         key->name.data, key->client.data);
}

static void print_domains(const struct catalog *catalog)
{
    const struct client **clients = catalog_sorted(catalog);
    for (const struct client **each = clients; *each; each++) {
        const struct client *client = *each;
        if (client->domain)
            (void)printf("  %s (descriptors: %zu, rules: %zu, algorithm: %s, on_outage: %s)\n",
                         client->name.data, client->domain->descriptor_count,
                         client->domain->rule_count, algorithm_name(client->domain->algorithm),
                         client->fail_closed ? "closed" : "open");
    }
    free(clients);
}

static void print_summary(const struct policy_sources *sources, const struct policy_file *file)
{
    size_t client_count = 0;
    size_t cursor = 0;
    for (const struct client *client; (client = catalog_next(file->clients, &cursor));)
        client_count += !client->domain;
    if (sources->file)
        (void)printf("%s is valid (clients: %zu, keys: %zu)\n", sources->file, client_count,
                     file->keys.by_name.count);
    if (sources->envoy_config) {
        (void)printf("%s is valid. Its domains are these clients:\n", sources->envoy_config);
        print_domains(file->clients);
    }
}

int command_validate(int argc, char **argv)
{
    const char *path;
    const char *envoy_config;
    uint64_t node_count;
    bool no_redis;
    bool as_json;
    const struct flag flags[] = {
        {"policies", "FILE", "the file, if it is not an operand", .variable = true, .text = &path},
        {"envoy-config", "PATH", "envoyproxy/ratelimit's file or folder", .variable = true,
         .text = &envoy_config},
        {"nodes", "N", "print the shares in a cluster of this size", .number = &node_count},
        {"no-redis", NULL, "check it for a node that has no --redis", .on = &no_redis},
        {"json", NULL, "print the policies as they were understood", .on = &as_json},
        {0},
    };
    struct command_line line = {
        .usage = "validate [OPTIONS] FILE",
        .about = "Checks a policy file as a node would. Exits with 1 if it is wrong.\n\n"
                 "--nodes shows what may be spent without asking Redis: by EACH node, by all\n"
                 "TOGETHER, and by a node that is CUT OFF from all its peers.\n\n"
                 "  sentinel validate policies.yaml --nodes 12\n"
                 "  sentinel validate --envoy-config ratelimit/config",
        .flags = flags,
        .operands_max = 1,
    };
    flags_parse(&line, argc, argv);
    if (line.operand_count)
        path = line.operands[0];
    if (!path && !envoy_config)
        flags_reject(&line, "which file?");
    if (node_count > ROSTER_PEERS_MAX)
        flags_reject(&line, "--nodes must be at most %d", ROSTER_PEERS_MAX);
    if (node_count && as_json)
        flags_reject(&line, "--nodes and --json cannot be combined");

    struct policy_sources sources = {path, envoy_config, !no_redis};
    struct policy_file file;
    struct error error;
    if (!policy_file_load(&file, &sources, &error))
        return command_fail(EXIT_FAILURE, "%s", error.message);
    warn_of_strays(&file);
    if (as_json)
        print_normalised(&file);
    else
        print_summary(&sources, &file);
    if (node_count)
        print_shares(file.clients, (uint32_t)node_count);
    policy_file_free(&file);
    return EXIT_SUCCESS;
}
