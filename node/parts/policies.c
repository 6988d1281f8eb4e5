#include "node/parts/policies.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "node/http/json.h"
#include "node/monitor/prometheus.h"
#include "node/parts/policies/watch.h"
#include "store/policy/fields.h"

enum { FIRST_READ_PATIENCE_MS = 1000, REFUSALS_SHOWN_MAX = 100 };

struct policies {
    struct policies_options options;
    struct catalog *served; /* the file's clients, and the stored ones that they do not hide */
    uint64_t version;
    int64_t opened_ms;

    struct watch *watch; /* NULL without a file */
    struct policy_file file;
    int64_t file_loads;

    struct follower *follower; /* NULL without PostgreSQL */
    struct copy *copy;         /* likewise, or without a state directory */
    struct stored stored;
    enum { STORED_NOTHING, STORED_FROM_DISK, STORED_FROM_POSTGRES } origin;
    json_t *refusals; /* {"KIND NAME": why}, for those whose newest form this node cannot serve */
};

static void announce(struct policies *policies)
{
    policies->version++;
    engine_set_policies(policies->options.engine, policies->served);
}

static void add_all(struct catalog *to, const struct catalog *from)
{
    size_t cursor = 0;
    for (const struct client *client; (client = catalog_next(from, &cursor));)
        catalog_put(to, client_retain(client));
}

static void serve_afresh(struct policies *policies)
{
    struct catalog *old = policies->served;
    policies->served = catalog_new();
    add_all(policies->served, policies->stored.clients);
    add_all(policies->served, policies->file.clients);
    announce(policies);
    catalog_free(old);
}

static void on_file(void *context, const struct policy_file *file)
{
    struct policies *policies = context;
    policy_file_free(&policies->file);
    policies->file = *file;
    policies->file_loads++;
    serve_afresh(policies);
    const char *own = policies->options.file;
    const char *envoy = policies->options.envoy_config;
    log_info("loaded %zu clients and %zu keys from %s%s%s", catalog_count(file->clients),
             file->keys.by_name.count, own ? own : "", own && envoy ? " and " : "",
             envoy ? envoy : "");
}

/* Whether the node can serve the entry. Keeps `refusals` up to date. */
static bool admit(struct policies *policies, const struct entry *entry)
{
    struct error error;
    const char *refusal = entry->refusal;
    if (entry->client && !policies->options.has_redis &&
        !client_works_without_redis(entry->client, &error))
        refusal = error.message;
    if (!refusal && !json_object_size(policies->refusals))
        return true;

    struct buf label = {0};
    buf_printf(&label, "%s %s", entry_kind_name(entry->kind), entry->name.data);
    if (!refusal)
        json_object_del(policies->refusals, label.data);
    else if (json_object_size(policies->refusals) < REFUSALS_SHOWN_MAX) {
        json_object_set_new(policies->refusals, label.data, http_json_text(refusal));
        log_error("cannot use the stored %s: %s", label.data, refusal);
    }
    buf_free(&label);
    return !refusal;
}

static void put_or_remove(struct catalog *catalog, struct str name, const struct client *client)
{
    if (client)
        catalog_put(catalog, client_retain(client));
    else
        catalog_remove(catalog, name);
}

static void apply_reset(struct policies *policies, const struct entry *entry)
{
    const struct client *client = catalog_find(policies->served, entry->name);
    struct str name = value_text(json_object_get(entry->reset, "limit"));
    const struct limit *limit = client ? client_limit(client, name) : NULL;
    struct error error;
    if (limit && !engine_reset(policies->options.engine, limit,
                               value_text(json_object_get(entry->reset, "key")), false,
                               clock_now_ms(), &error))
        log_warn("cannot reset %s: %s", limit->id.data, error.message);
}

/* A refused client keeps its `previous` policy, as it would after a bad edit of the file. A refused
 * key is dropped: the edit may have been meant to narrow it. */
static bool apply_entry(struct policies *policies, struct entry *entry,
                        const struct catalog *previous)
{
    bool admitted = admit(policies, entry);
    if (entry->kind == ENTRY_CLIENT) {
        put_or_remove(policies->stored.clients, entry->name,
                      admitted ? entry->client : catalog_find(previous, entry->name));
    } else if (entry->key) {
        keyring_put(&policies->stored.keys, entry->key);
        entry->key = NULL;
    } else if (entry->kind == ENTRY_KEY) {
        keyring_remove(&policies->stored.keys, entry->name);
    }
    return admitted;
}

/* Takes time by the number of changes, not of clients. */
static void serve_changes(struct policies *policies, const struct entries *entries)
{
    for (size_t i = 0; i < entries->count; i++) {
        struct str name = entries->items[i].name;
        if (entries->items[i].kind == ENTRY_CLIENT && !catalog_find(policies->file.clients, name))
            put_or_remove(policies->served, name, catalog_find(policies->stored.clients, name));
    }
    announce(policies);
}

static bool apply_entries(struct policies *policies, int64_t version, struct entries *entries)
{
    struct catalog *previous = policies->stored.clients;
    if (entries->whole) {
        policies->stored.clients = catalog_new();
        keyring_free(&policies->stored.keys);
        json_object_clear(policies->refusals);
    }
    bool all_admitted = true;
    for (size_t i = 0; i < entries->count; i++)
        all_admitted &= apply_entry(policies, &entries->items[i], previous);
    policies->stored.version = version;
    if (entries->whole) {
        catalog_free(previous);
        serve_afresh(policies);
    } else {
        serve_changes(policies, entries);
    }
    for (size_t i = 0; i < entries->count; i++)
        if (entries->items[i].reset)
            apply_reset(policies, &entries->items[i]);
    return all_admitted;
}

static void log_stored(const struct policies *policies, const char *source)
{
    log_info("policies are at version %" PRId64 ", from %s: %zu clients and %zu keys",
             policies->stored.version, source, catalog_count(policies->stored.clients),
             policies->stored.keys.by_name.count);
}

static bool on_stored(void *context, int64_t version, struct entries *entries)
{
    struct policies *policies = context;
    bool all_admitted = apply_entries(policies, version, entries);
    policies->origin = STORED_FROM_POSTGRES;
    if (policies->copy)
        copy_update(policies->copy);
    log_stored(policies, "PostgreSQL");
    return all_admitted;
}

static bool follow_postgres(struct policies *policies, uv_loop_t *loop, struct error *error)
{
    const struct policies_options *options = &policies->options;
    struct follower_options follower = {options->postgres_url, options->node, options->engine,
                                        on_stored, policies};
    policies->follower = follower_open(loop, &follower, error);
    if (!policies->follower || !options->state_dir)
        return policies->follower;

    policies->copy = copy_open(loop, options->state_dir, &policies->stored, COPY_SIZE_MAX);
    struct entries entries = {0};
    int64_t version;
    if (copy_load(policies->copy, &version, &entries)) {
        apply_entries(policies, version, &entries);
        policies->origin = STORED_FROM_DISK;
        log_stored(policies, "the copy on disk");
    }
    entries_free(&entries);
    return true;
}

struct policies *policies_open(uv_loop_t *loop, const struct policies_options *options,
                               struct error *error)
{
    struct policies *policies = mem_alloc(sizeof *policies);
    policies->options = *options;
    policies->file.clients = catalog_new();
    policies->stored.clients = catalog_new();
    policies->refusals = mem_check(json_object());
    struct policy_sources sources = {options->file, options->envoy_config, options->has_redis};
    bool has_files = options->file || options->envoy_config;
    if (has_files)
        policies->watch = watch_open(loop, &sources, on_file, policies, error);
    if ((has_files && !policies->watch) ||
        (options->postgres_url && !follow_postgres(policies, loop, error))) {
        policies_close(policies);
        return NULL;
    }
    if (!policies->served)
        serve_afresh(policies);
    policies->opened_ms = clock_now_ms();
    return policies;
}

void policies_leave(struct policies *policies)
{
    if (policies->follower)
        follower_leave(policies->follower);
}

bool policies_has_left(const struct policies *policies)
{
    return !policies->follower || follower_has_left(policies->follower);
}

void policies_close(struct policies *policies)
{
    if (policies->watch)
        watch_close(policies->watch);
    if (policies->follower)
        follower_close(policies->follower);
    if (policies->copy)
        copy_close(policies->copy);
    catalog_free(policies->served);
    policy_file_free(&policies->file);
    catalog_free(policies->stored.clients);
    keyring_free(&policies->stored.keys);
    json_decref(policies->refusals);
    free(policies);
}

void policies_reload(struct policies *policies)
{
    if (policies->watch)
        watch_reload(policies->watch);
}

bool policies_ready(const struct policies *policies)
{
    if (!policies->follower || policies->origin == STORED_FROM_POSTGRES)
        return true;
    return (policies->watch || policies->origin == STORED_FROM_DISK) &&
           (follower_error(policies->follower) ||
            clock_now_ms() - policies->opened_ms >= FIRST_READ_PATIENCE_MS);
}

uint64_t policies_version(const struct policies *policies)
{
    return policies->version;
}

const struct catalog *policies_catalog(const struct policies *policies)
{
    return policies->served;
}

const struct api_key *policies_find_key(const struct policies *policies,
                                        const struct api_key_hash *hash)
{
    const struct api_key *key = keyring_find(&policies->file.keys, hash);
    if (key)
        return key;
    key = keyring_find(&policies->stored.keys, hash);
    return key && !keyring_named(&policies->file.keys, key->name) ? key : NULL;
}

const struct policy_file *policies_file(const struct policies *policies)
{
    return &policies->file;
}

const struct stored *policies_stored(const struct policies *policies)
{
    return &policies->stored;
}

struct follower *policies_follower(const struct policies *policies)
{
    return policies->follower;
}

static json_t *text_or_null(const char *text)
{
    return text ? http_json_text(text) : json_null();
}

static size_t count_hidden(const struct policies *policies)
{
    return catalog_count(policies->file.clients) + catalog_count(policies->stored.clients) -
           catalog_count(policies->served);
}

json_t *policies_status(const struct policies *policies)
{
    static const char *const origins[] = {"none", "disk", "postgres"};
    size_t key_count = policies->file.keys.by_name.count + policies->stored.keys.by_name.count;
    json_t *status = json_pack(
        "{sIsIsI}", "version", (json_int_t)policies->file_loads + policies->stored.version,
        "clients", (json_int_t)catalog_count(policies->served), "keys", (json_int_t)key_count);
    if (policies->watch)
        json_object_set_new(status, "file",
                            json_pack("{sososIso}", "path", text_or_null(policies->options.file),
                                      "envoy_config", text_or_null(policies->options.envoy_config),
                                      "loads", (json_int_t)policies->file_loads, "error",
                                      text_or_null(watch_fault(policies->watch))));
    if (policies->follower)
        json_object_set_new(status, "postgres",
                            json_pack("{sIsssosIso}", "version",
                                      (json_int_t)policies->stored.version, "read_from",
                                      origins[policies->origin], "error",
                                      text_or_null(follower_error(policies->follower)),
                                      "hidden_by_file", (json_int_t)count_hidden(policies),
                                      "refused", json_copy(policies->refusals)));
    return status;
}

void policies_metrics(const struct policies *policies, struct buf *out)
{
    prometheus_gauge(out, "policy_clients", "Clients that this node serves.",
                     (double)catalog_count(policies->served));
    if (policies->watch)
        prometheus_gauge(out, "policy_file_ok",
                         "0 while the policy file, or one of Envoy's, cannot be loaded.",
                         !watch_fault(policies->watch));
    if (!policies->follower)
        return;
    prometheus_gauge(out, "policy_postgres_ok",
                     "0 while policies cannot be read from PostgreSQL, or some cannot be used.",
                     policies->origin == STORED_FROM_POSTGRES &&
                         !follower_error(policies->follower) &&
                         !json_object_size(policies->refusals));
    prometheus_gauge(out, "policy_postgres_version", "The version of the stored policies in force.",
                     (double)policies->stored.version);
}
