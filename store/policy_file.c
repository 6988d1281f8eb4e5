#include "store/policy_file.h"

#include "base/mem.h"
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
static bool read_domains(struct policy_file *file, json_t *domains, bool has_redis,
                         struct error *error)
{
    if (!value_is_mapping(domains, CATALOG_CLIENTS_MAX, error))
        return false;
    file->domains = mem_check(json_object());
    const char *name;
    json_t *given;
    json_object_foreach (domains, name, given) {
        const struct client *client = client_compile_domain(str_from(name), given, error);
        if (!client)
            return error_within(error, str_from(name));
        json_t *settings = mem_check(value_parse(client->document, error));
        json_object_del(settings, "domain");
        json_object_set_new(file->domains, name, settings);
        bool works = has_redis || client_works_without_redis(client, error);
        client_release(client);
        if (!works)
            return error_within(error, str_from(name));
    }
    return true;
}

static bool compile_sections(struct policy_file *file, json_t *fields, bool has_redis,
                             struct error *error)
{
    json_t *clients = json_object_get(fields, "clients");
    json_t *keys = json_object_get(fields, "keys");
    json_t *domains = json_object_get(fields, "domains");
    /* A file that was cut short after its keys must not pass for one that has no clients. */
    if (!clients)
        return error_field(error, "clients", "is missing; for none, write \"clients: {}\"");
    if (domains && !read_domains(file, domains, has_redis, error))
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

bool policy_file_assemble(struct policy_file *file, json_t *own, json_t *envoy, bool has_redis,
                          struct error *error)
{
    void *given = json_object_iter(own);
    if (!given)
        *file = (struct policy_file){.clients = catalog_new()};
    else if (!policy_file_parse(file, json_object_iter_key(given),
                                value_text(json_object_iter_value(given)), has_redis, error))
        return false;
    const char *path;
    json_t *text;
    json_object_foreach (envoy, path, text) {
        if (!envoy_config_add(file, path, value_text(text), error)) {
            policy_file_free(file);
            return false;
        }
    }
    return true;
}

bool policy_file_load(struct policy_file *file, const struct policy_sources *sources,
                      struct error *error)
{
    *file = (struct policy_file){0};
    const char *folder = sources->envoy_config;
    json_t *own = fileset_read(&(struct fileset){.path = sources->file}, error);
    json_t *envoy = own ? fileset_read(&(struct fileset){folder, true}, error) : NULL;
    bool ok = envoy && policy_file_assemble(file, own, envoy, sources->has_redis, error) &&
              (!folder || envoy_config_check_settings(file, folder, error));
    json_decref(own);
    json_decref(envoy);
    if (!ok)
        policy_file_free(file);
    return ok;
}

void policy_file_free(struct policy_file *file)
{
    catalog_free(file->clients);
    file->clients = NULL;
    keyring_free(&file->keys);
    json_decref(file->domains);
    file->domains = NULL;
}
