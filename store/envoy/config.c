#include "store/envoy/config.h"

#include "store/envoy/domain.h"
#include "store/policy/document.h"
#include "store/policy/fields.h"

#define EVERY_DOMAIN "*"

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

bool envoy_config_add(struct policy_file *file, const char *path, struct str text,
                      struct error *error)
{
    json_t *root = document_read(path, text, error);
    bool ok = root && (add_document(file, root, error) || document_blame(path, text, error));
    json_decref(root);
    return ok;
}

bool envoy_config_check_settings(const struct policy_file *file, const char *path,
                                 struct error *error)
{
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
