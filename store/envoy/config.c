#include "store/envoy/config.h"

#include <errno.h>
#include <fts.h>

#include "base/file.h"
#include "base/mem.h"
#include "store/envoy/domain.h"
#include "store/policy/document.h"
#include "store/policy/fields.h"

#define EVERY_DOMAIN "*"

static int compare_names(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* Kubernetes keeps a second copy of a mounted folder's files under "..data". */
static bool is_skipped(const FTSENT *entry)
{
    return entry->fts_level &&
           (entry->fts_name[0] == '.' || entry->fts_name[entry->fts_namelen - 1] == '~');
}

static bool walk(FTS *tree, const char *path, envoy_file_fn *visit, void *context,
                 struct error *error)
{
    size_t count = 0;
    for (FTSENT *entry; (entry = fts_read(tree));) {
        if (is_skipped(entry)) {
            fts_set(tree, entry, FTS_SKIP);
        } else if (entry->fts_info == FTS_F) {
            if (++count > ENVOY_FILES_MAX)
                return error_set(error, "%s holds over %d files", path, ENVOY_FILES_MAX);
            if (!visit(context, entry->fts_path, error))
                return false;
        } else if (entry->fts_info != FTS_D && entry->fts_info != FTS_DP) {
            return error_set(error, "cannot read %s: %s", entry->fts_path,
                             entry->fts_errno ? strerror(entry->fts_errno) : "it is not a file");
        }
    }
    if (errno)
        return error_system(error, "cannot read %s", path);
    return count || error_set(error, "%s holds no files", path);
}

bool envoy_config_each_file(const char *path, envoy_file_fn *visit, void *context,
                            struct error *error)
{
    FTS *tree = fts_open((char *const[]){(char *)path, NULL}, FTS_LOGICAL, compare_names);
    if (!tree)
        return error_system(error, "cannot read %s", path);
    bool ok = walk(tree, path, visit, context, error);
    fts_close(tree);
    return ok;
}

/* The client that serves the domain, made if this is its first file. */
static const struct client *client_for(struct policy_file *file, struct str domain,
                                       struct error *error)
{
    char room[POLICY_NAME_MAX + 1];
    const struct client *client = catalog_find(file->clients, domain_client_name(domain, room));
    if (domain_is_served_by(domain, client))
        return client;
    if (client) {
        error_field(error, "domain", "would be the client \"%s\", but %s has that name", room,
                    client->domain ? "another domain" : "a client in the policy file");
        return NULL;
    }
    json_t *settings = json_object_get(file->domains, domain.data);
    client = client_compile_domain(
        domain, settings ? settings : json_object_get(file->domains, EVERY_DOMAIN), error);
    if (client)
        catalog_put(file->clients, client);
    return client;
}

static bool add_document(struct policy_file *file, json_t *root, struct error *error)
{
    static const char *const known[] = {"domain", "descriptors", NULL};
    struct str domain;
    const struct client *client = NULL;
    json_t *fields = domain_open_fields(root, known, error);
    bool ok = fields && fields_require(fields, "domain", error) &&
              fields_text(fields, "domain", DOMAIN_TEXT_MAX, &domain, error) &&
              (client = client_for(file, domain, error)) &&
              domain_add(client->domain, fields, error);
    json_decref(fields);
    return ok;
}

static bool add_file(void *file, const char *path, struct error *error)
{
    struct buf text = {0};
    json_t *root = file_read(path, POLICY_FILE_MAX, &text, error)
                       ? document_read(path, buf_str(&text), error)
                       : NULL;
    bool ok =
        root && (add_document(file, root, error) || document_blame(path, buf_str(&text), error));
    json_decref(root);
    buf_free(&text);
    return ok;
}

bool envoy_config_load(struct policy_file *file, const char *path, struct error *error)
{
    if (!envoy_config_each_file(path, add_file, file, error))
        return false;

    /* A misspelled name would leave its domain failing open, unnoticed. */
    const char *name;
    json_t *settings;
    json_object_foreach (file->domains, name, settings) {
        char room[POLICY_NAME_MAX + 1];
        struct str domain = str_from(name);
        const struct client *client = catalog_find(file->clients, domain_client_name(domain, room));
        if (!str_equal(domain, STR(EVERY_DOMAIN)) && !domain_is_served_by(domain, client))
            return error_set(error,
                             "the policy file has settings for the domain \"%.*s\", which is not "
                             "in %s",
                             FIELDS_QUOTE_MAX, name, path);
    }
    return true;
}
