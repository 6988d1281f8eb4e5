#include "store/policy_file.h"

#include "base/file.h"
#include "store/envoy/config.h"
#include "store/policy/document.h"
#include "store/policy/fields.h"

static bool all_work_without_redis(const struct catalog *clients, struct error *error)
{
    size_t cursor = 0;
    for (const struct client *client; (client = catalog_next(clients, &cursor));) {
        if (!client_works_without_redis(client, error)) {
            error_within(error, client->name);
            return error_within(error, STR("clients"));
        }
    }
    return true;
}

/* They are judged now, when an error can name its line, and compiled again with their rules. */
static bool check_domains(json_t *domains, bool has_redis, struct error *error)
{
    if (!value_is_mapping(domains, CATALOG_CLIENTS_MAX, error))
        return false;
    const char *name;
    json_t *settings;
    json_object_foreach (domains, name, settings) {
        const struct client *client = client_compile_domain(str_from(name), settings, error);
        bool ok = client && (has_redis || client_works_without_redis(client, error));
        if (client)
            client_release(client);
        if (!ok)
            return error_within(error, str_from(name));
    }
    return true;
}

static bool compile_sections(struct policy_file *file, json_t *fields, bool has_redis,
                             struct error *error)
{
    json_t *clients = json_object_get(fields, "clients");
    json_t *keys = json_object_get(fields, "keys");
    /* A file that was cut short after its keys must not pass for one that has no clients. */
    if (!clients)
        return error_field(error, "clients", "is missing; for none, write \"clients: {}\"");
    file->domains = json_incref(json_object_get(fields, "domains"));
    if (file->domains && !check_domains(file->domains, has_redis, error))
        return error_within(error, STR("domains"));
    file->has_keys = keys != NULL;
    file->clients = catalog_compile(clients, error);
    return file->clients && (has_redis || all_work_without_redis(file->clients, error)) &&
           (!keys || keyring_compile(&file->keys, keys, error));
}

bool policy_file_compile(struct policy_file *file, json_t *root, bool has_redis,
                         struct error *error)
{
    static const char *const known[] = {"clients", "keys", "domains", NULL};
    *file = (struct policy_file){0};
    json_t *fields = fields_open(root, known, error);
    bool ok = fields && compile_sections(file, fields, has_redis, error);
    json_decref(fields);
    if (!ok)
        policy_file_free(file);
    return ok;
}

bool policy_file_parse(struct policy_file *file, const char *path, struct str text, bool has_redis,
                       struct error *error)
{
    *file = (struct policy_file){0};
    json_t *root = document_read(path, text, error);
    if (!root)
        return false;
    bool ok = policy_file_compile(file, root, has_redis, error);
    json_decref(root);
    return ok || document_blame(path, text, error);
}

bool policy_file_load(struct policy_file *file, const struct policy_sources *sources,
                      struct error *error)
{
    *file = (struct policy_file){0};
    struct buf text = {0};
    bool ok = true;
    if (sources->file)
        ok = file_read(sources->file, POLICY_FILE_MAX, &text, error) &&
             policy_file_parse(file, sources->file, buf_str(&text), sources->has_redis, error);
    else
        file->clients = catalog_new();
    buf_free(&text);
    if (ok && (!sources->envoy_config || envoy_config_load(file, sources->envoy_config, error)))
        return true;
    policy_file_free(file);
    return false;
}

void policy_file_free(struct policy_file *file)
{
    catalog_free(file->clients);
    file->clients = NULL;
    keyring_free(&file->keys);
    json_decref(file->domains);
    file->domains = NULL;
}
