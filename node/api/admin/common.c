#include "node/api/admin/common.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/mem.h"
#include "store/policy/fields.h"

enum { TIMEOUT_MS = 20000, SMALL_BODY_MAX = 16 * 1024 };

struct admin *admin_open(uv_loop_t *loop, struct policies *policies,
                         const struct policies_options *options, struct error *error)
{
    struct postgres_options connection = {options->postgres_url, TIMEOUT_MS, tables_migrate};
    struct postgres_pool *pool = NULL;
    if (options->postgres_url && !(pool = postgres_pool_open(loop, &connection, 1, error)))
        return NULL;
    struct admin *admin = mem_alloc(sizeof *admin);
    *admin = (struct admin){policies, *options, pool};
    return admin;
}

void admin_close(struct admin *admin)
{
    if (admin->pool)
        postgres_pool_close(admin->pool);
    free(admin);
}

bool admin_may_change(const struct admin *admin, enum entry_kind kind, struct str name,
                      struct error *error)
{
    const struct policy_file *file = policies_file(admin->policies);
    if (kind == ENTRY_CLIENT ? !catalog_find(file->clients, name)
                             : !keyring_named(&file->keys, name))
        return true;
    if (kind == ENTRY_CLIENT && catalog_find(file->clients, name)->domain)
        return error_set(error, "the client \"%.*s\" is an Envoy domain: change it in %s",
                         STR_ARG(name), admin->options.envoy_config);
    return error_set(error, "the %s \"%.*s\" belongs to the policy file: change it in %s",
                     entry_kind_name(kind), STR_ARG(name), admin->options.file);
}

const struct client *admin_find_client(const struct admin *admin, const struct route_call *call)
{
    const struct client *client =
        catalog_find(policies_catalog(admin->policies), call->segments[0]);
    if (!client)
        http_reply_fail(call->reply, 404, "there is no client called \"%.*s\"",
                        STR_ARG(call->segments[0]));
    return client;
}

json_t *admin_read_fields(const struct route_call *call, const char *const *known)
{
    struct str body = call->request->body;
    if (body.len > SMALL_BODY_MAX) {
        http_reply_fail(call->reply, 413, "the body is over %d bytes long", SMALL_BODY_MAX);
        return NULL;
    }
    struct error error;
    json_t *mapping = value_parse(body.len ? body : STR("{}"), &error);
    json_t *fields = mapping ? fields_open(mapping, known, &error) : NULL;
    json_decref(mapping);
    if (!fields)
        http_reply_problem(call->reply, 400, &error);
    return fields;
}

void admin_reply_text(struct http_reply *reply, int status, struct str headers, struct str json)
{
    buf_add(http_reply_begin(reply, status), headers);
    http_reply_end(reply, STR("application/json"), json);
}

struct etag admin_etag(struct str document)
{
    struct etag etag;
    (void)snprintf(etag.text, sizeof etag.text, "\"%016" PRIx64 "\"", hash_stable(document));
    return etag;
}
