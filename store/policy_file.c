#include "store/policy_file.h"

#include "base/file.h"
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

static bool compile_sections(struct policy_file *file, json_t *fields, bool has_redis,
                             struct error *error)
{
    json_t *clients = json_object_get(fields, "clients");
    json_t *keys = json_object_get(fields, "keys");
    /* A file that was cut short after its keys must not pass for one that has no clients. */
    if (!clients)
        return error_field(error, "clients", "is missing; for none, write \"clients: {}\"");
    file->has_keys = keys != NULL;
    file->clients = catalog_compile(clients, error);
    return file->clients && (has_redis || all_work_without_redis(file->clients, error)) &&
           (!keys || keyring_compile(&file->keys, keys, error));
}

bool policy_file_compile(struct policy_file *file, json_t *root, bool has_redis,
                         struct error *error)
{
    static const char *const known[] = {"clients", "keys", NULL};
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

bool policy_file_load(struct policy_file *file, const char *path, bool has_redis,
                      struct error *error)
{
    *file = (struct policy_file){0};
    struct buf text = {0};
    bool ok = file_read(path, POLICY_FILE_MAX, &text, error) &&
              policy_file_parse(file, path, buf_str(&text), has_redis, error);
    buf_free(&text);
    return ok;
}

void policy_file_free(struct policy_file *file)
{
    catalog_free(file->clients);
    file->clients = NULL;
    keyring_free(&file->keys);
}
