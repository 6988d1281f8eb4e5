/* One client's usage against its quota, from a peek. */
#include "base/clock.h"
#include "base/mem.h"
#include "node/api/usage/common.h"

struct peek {
    struct http_reply *reply;
    unsigned unknown;
};

static void reply(struct http_reply *to, const struct client *client, enum source source,
                  json_t *limits)
{
    json_t *body = usage_describe_client(client, source);
    json_object_set_new(body, "limits", limits);
    http_reply_json(to, 200, body);
}

static void on_decision(void *context, const struct decision *decision)
{
    struct peek *peek = context;
    const struct client *client = decision->client;
    json_t *limits = json_array();
    for (size_t i = 0; i < client->limit_count; i++) {
        struct reading reading = usage_read(decision, i, peek->unknown);
        json_array_append_new(limits, usage_describe_reading(client, &reading));
    }
    reply(peek->reply, client, decision->source, limits);
    free(peek);
}

static bool read_request(const struct http_query *query, struct check_request *request,
                         struct error *error)
{
    for (size_t i = 0; i < query->count; i++) {
        struct str name = query->parameters[i].name;
        struct str value = query->parameters[i].value;
        if (str_equal(name, STR("plan"))) {
            request->plan = value;
            continue;
        }
        if (str_starts_with(name, STR("keys.")))
            name = str_skip(name, strlen("keys."));
        else if (!str_equal(name, STR("key")))
            return error_set(error, "unknown parameter \"%.*s\": use key, keys.NAME or plan",
                             STR_ARG(name));
        if (request->key_count == CHECK_KEYS_MAX)
            return error_field(error, "keys", "at most %d may be given", CHECK_KEYS_MAX);
        if (value.len)
            request->keys[request->key_count++] = (struct check_key){name, value};
    }
    return true;
}

void usage_of_client(void *context, const struct route_call *call)
{
    struct usage *usage = context;
    const struct client *client = usage_find_client(usage, call);
    if (!client)
        return;
    if (client->domain) {
        reply(call->reply, client, usage_domain_source(usage, client), json_array());
        return;
    }
    struct http_query query;
    struct check_request request = {0};
    struct error error;
    if (!http_query_parse(&query, call->request->query, NULL, &error) ||
        !read_request(&query, &request, &error)) {
        http_reply_problem(call->reply, 400, &error);
        return;
    }

    struct peek *peek = mem_alloc(sizeof *peek);
    *peek = (struct peek){call->reply, usage_complete_peek(client, &request)};
    enum engine_intake intake =
        engine_submit(usage->engine, client, &request, on_decision, peek, clock_now_us(), &error);
    if (intake != ENGINE_ACCEPTED) {
        http_reply_problem(call->reply, intake == ENGINE_INVALID ? 400 : 503, &error);
        free(peek);
    }
}
