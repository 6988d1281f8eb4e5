/* POST /v1/clients/NAME/reset. This node resets the counter here and in Redis, and then logs that
 * in PostgreSQL, from where the other nodes learn to forget what they hold of it. */
#include "base/clock.h"
#include "base/mem.h"
#include "node/api/admin/change.h"
#include "store/policy/fields.h"
#include "store/policy/ip.h"

static const struct limit *read_limit(const struct client *client, json_t *fields,
                                      struct error *error)
{
    if (client->domain) {
        error_set(error, "an Envoy domain's counter is cleared by a refund: send its descriptor "
                         "with isNegativeHits to POST /json");
        return NULL;
    }
    struct str name = client->limits[0].name;
    if ((client->limit_count > 1 && !fields_require(fields, "limit", error)) ||
        !fields_name(fields, "limit", &name, error))
        return NULL;
    const struct limit *limit = client_limit(client, name);
    if (!limit)
        error_field(error, "limit", "the client has none called \"%s\"", name.data);
    else
        json_object_set_new(fields, "limit", json_string(limit->name.data));
    return limit;
}

/* Leaves the field in the spelling that names its counter. */
static bool read_key(const struct limit *limit, json_t *fields, struct error *error)
{
    struct str key = {0};
    if (!fields_text(fields, "key", POLICY_KEY_MAX, &key, error))
        return false;
    if (key.len && !limit->per.len)
        return error_field(error, "key", "does not divide the limit \"%s\"", limit->name.data);
    if (!key.len && limit->per.len)
        return error_field(error, "key", "is missing: it divides the limit \"%s\"",
                           limit->name.data);
    if (limit->key_type == KEY_TEXT)
        return true;
    struct ip ip;
    char room[IP_SPELLING_MAX];
    if (!ip_parse(&ip, key))
        return error_field(error, "key", "must be an IP address");
    key = ip_spell(&ip, room);
    json_object_set_new(fields, "key", json_stringn(key.data, key.len));
    return true;
}

static bool reset_here(const struct admin *admin, const struct client *client,
                       const struct limit *limit, const json_t *fields, struct error *error)
{
    return engine_reset(admin->options.engine, limit, value_text(json_object_get(fields, "key")),
                        admin->options.has_redis && !client->counts_locally, clock_now_ms(), error);
}

static void reset_alone(const struct admin *admin, const struct route_call *call,
                        const struct client *client, const struct limit *limit,
                        const json_t *fields)
{
    struct http_query query;
    struct error error;
    if (!http_query_parse(&query, call->request->query, (const char *const[]){NULL}, &error))
        http_reply_problem(call->reply, 400, &error);
    else if (!reset_here(admin, client, limit, fields, &error))
        http_reply_problem(call->reply, 503, &error);
    else
        http_reply_json(
            call->reply, 200,
            json_pack("{so}", "nodes", follower_alone(admin->options.engine, admin->options.node)));
}

static void reset_everywhere(struct admin *admin, const struct route_call *call,
                             const struct client *client, const struct limit *limit,
                             const json_t *fields)
{
    struct change *change = change_begin(admin, call, CHANGE_PLAIN);
    if (!change)
        return;
    struct error error;
    if (!reset_here(admin, client, limit, fields, &error)) {
        change_refuse(change, 503, &error);
        return;
    }
    struct str document = value_dump(fields);
    change_add_edit(change, ENTRY_RESET, client->name, document);
    free((char *)document.data);
    change->if_unstored = "the counter was reset here and in Redis, but other nodes were not told";
    change_submit(change);
}

void admin_reset(void *context, const struct route_call *call)
{
    static const char *const known[] = {"limit", "key", NULL};
    struct admin *admin = context;
    const struct client *client = admin_find_client(admin, call);
    if (!client)
        return;
    json_t *fields = admin_read_fields(call, known);
    if (!fields)
        return;
    struct error error;
    const struct limit *limit = read_limit(client, fields, &error);
    if (!limit || !read_key(limit, fields, &error))
        http_reply_problem(call->reply, 400, &error);
    else if (admin->pool)
        reset_everywhere(admin, call, client, limit, fields);
    else
        reset_alone(admin, call, client, limit, fields);
    json_decref(fields);
}
