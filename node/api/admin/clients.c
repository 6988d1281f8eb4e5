/* /v1/clients and /v1/apply. */
#include "node/api/admin/change.h"
#include "node/api/admin/page.h"
#include "node/quota.h"
#include "store/counter.h"
#include "store/envoy/domain.h"

static const char *owner_of(const struct admin *admin, const struct client *client)
{
    return catalog_find(policies_file(admin->policies)->clients, client->name) ? "file"
                                                                               : "postgres";
}

static json_t *describe_limit(const struct client *client, const struct limit *limit)
{
    const struct rule *rule = &limit->rule;
    json_t *burst = rule->algorithm == ALGORITHM_BUCKET
                        ? json_integer((json_int_t)rule_capacity(rule, limit->size))
                        : NULL;
    const char *zone = *rule->timezone ? rule->timezone : "UTC";
    /* clang-format off */
    return json_pack("{s:s, s:I, s:b, s:s, s:I, s:s*, s:s, s:s, s:s*, s:o*, s:s}",
        "name", limit->name.data,
        "limit", (json_int_t)limit->size,
        "concurrent", rule->concurrent,
        "window", quota_window(rule).text,
        "window_ms", (json_int_t)rule->window_ms,
        "timezone", rule->calendar ? zone : NULL,
        "unit", client->units[limit->unit].data,
        "per", limit->per.len ? limit->per.data : "client",
        "algorithm", rule->concurrent ? NULL : algorithm_name(rule->algorithm),
        "burst", burst,
        "quota", quota_describe(client, limit, limit->size).text);
    /* clang-format on */
}

/* With defaults filled in, and without the plans and overrides, which can be huge. */
static json_t *describe_client(const void *admin, const void *value)
{
    const struct client *client = value;
    json_t *limits = json_array();
    for (size_t i = 0; i < client->limit_count; i++)
        json_array_append_new(limits, describe_limit(client, &client->limits[i]));
    return json_pack("{sssssssssssbsoso*}", "name", client->name.data, "owner",
                     owner_of(admin, client), "on_outage", client->fail_closed ? "closed" : "open",
                     "counting", client->counts_locally ? "local" : "shared", "audit",
                     client->audits_decisions ? "decisions" : "counts", "shadow", client->shadow,
                     "limits", limits, "domain", domain_describe(client->domain));
}

void admin_list_clients(void *context, const struct route_call *call)
{
    const struct admin *admin = context;
    struct page page;
    if (!page_begin(&page, call, NULL))
        return;
    const struct catalog *catalog = policies_catalog(admin->policies);
    size_t cursor = 0;
    for (const struct client *client; (client = catalog_next(catalog, &cursor));)
        page_offer(&page, client->name, client);
    http_reply_json(call->reply, 200, page_finish(&page, "clients", describe_client, admin));
}

void admin_get_client(void *context, const struct route_call *call)
{
    const struct admin *admin = context;
    const struct client *client = admin_find_client(admin, call);
    if (!client)
        return;
    struct buf headers = {0};
    buf_printf(&headers, "ETag: %s\r\nSentinel-Owner: %s\r\n", admin_etag(client->document).text,
               owner_of(admin, client));
    admin_reply_text(call->reply, 200, buf_str(&headers), client->document);
    buf_free(&headers);
}

static bool compile_client(struct change *change, json_t *body, struct error *error)
{
    const struct client *client = client_compile(str_from(change->name), body, error);
    if (!client)
        return false;
    change->wanted.clients = catalog_new();
    catalog_put(change->wanted.clients, client);
    buf_printf(&change->headers, "ETag: %s\r\n", admin_etag(client->document).text);
    return change->admin->options.has_redis || client_works_without_redis(client, error);
}

void admin_put_client(void *context, const struct route_call *call)
{
    struct error error;
    if (!admin_may_change(context, ENTRY_CLIENT, call->segments[0], &error)) {
        http_reply_problem(call->reply, 409, &error);
        return;
    }
    struct change *change = change_begin(context, call, CHANGE_DRY_RUN);
    if (!change)
        return;
    change_set_subject(change, call->segments[0]);
    change->compile = compile_client;
    change_submit(change);
}

void admin_delete_client(void *context, const struct route_call *call)
{
    change_remove(context, call, ENTRY_CLIENT);
}

static bool compile_file(struct change *change, json_t *body, struct error *error)
{
    if (!policy_file_compile(&change->wanted, body, change->admin->options.has_redis, error))
        return false;
    if (change->wanted.domains)
        return error_field(error, "domains", "can only be in a node's own policy file");
    /* A file that says nothing of keys leaves them to /v1/keys. */
    change->write.prune_keys = change->write.prune_clients && change->wanted.has_keys;
    return true;
}

void admin_apply(void *context, const struct route_call *call)
{
    struct change *change = change_begin(context, call, CHANGE_PRUNE);
    if (!change)
        return;
    change->compile = compile_file;
    change_submit(change);
}
