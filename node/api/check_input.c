#include "node/api/check_input.h"

#include <stdio.h>

#include "node/http/json.h"

static const char unknown[] = "unknown field; a check has client, key, keys, cost, plan, caller, "
                              "request_id, peek, reserve, wait_ms and idempotency_key";

/* Ignoring the query of a POST would make "?peek=true" spend. */
json_t *check_input_borrow(const struct http_request *request, size_t size_max, int *status,
                           struct error *error)
{
    struct str query = request->query;
    *status = 400;
    if (request->body.len > size_max) {
        *status = 413;
        error_set(error, "the body may have %zu bytes", size_max);
    } else if (query.len) {
        query = str_split(&query, '&');
        http_refuse_field(error, str_split(&query, '='),
                          "a POST takes its fields in the body alone");
    } else {
        return http_json_borrow(request->body, error);
    }
    return NULL;
}

static void clear(struct check_input *input)
{
    /* All but the arrays, which are many times the size of the rest. */
    input->client = (struct str){0};
    memset(&input->request, 0, offsetof(struct check_request, keys));
}

/* Blames "GROUP.MEMBER", or "GROUP" if there is no member. */
static bool refuse(struct error *error, const char *group, struct str member, const char *complaint)
{
    char field[sizeof error->field];
    (void)snprintf(field, sizeof field, "%s%s%.*s", group, member.len ? "." : "", STR_ARG(member));
    return error_field(error, field, "%s", complaint);
}

static bool refuse_amount(struct error *error, struct str unit)
{
    return refuse(error, "cost", unit, "must be a whole number from 0 to 10^12");
}

static bool add_key(struct check_request *request, struct str name, struct str value,
                    struct error *error)
{
    if (request->key_count == CHECK_KEYS_MAX)
        return error_field(error, "keys", "a check may have %d at most", CHECK_KEYS_MAX);
    request->keys[request->key_count++] = (struct check_key){name, value};
    return true;
}

static bool add_cost(struct check_cost *costs, size_t *count, struct str unit, uint64_t amount,
                     struct error *error)
{
    if (*count == POLICY_UNITS_MAX)
        return error_field(error, "cost", "a check may have %d units at most", POLICY_UNITS_MAX);
    costs[(*count)++] = (struct check_cost){unit, amount};
    return true;
}

/* Where a field that is plain text goes; NULL for any other name. */
static struct str *text_field(struct check_input *input, struct str name)
{
    if (str_equal(name, STR("client")))
        return &input->client;
    if (str_equal(name, STR("plan")))
        return &input->request.plan;
    if (str_equal(name, STR("caller")))
        return &input->request.caller;
    if (str_equal(name, STR("request_id")))
        return &input->request.request_id;
    if (str_equal(name, STR("idempotency_key")))
        return &input->request.idempotency_key;
    return NULL;
}

/* The same for one that is true or false. */
static bool *switch_field(struct check_request *request, struct str name)
{
    if (str_equal(name, STR("peek")))
        return &request->peek;
    return str_equal(name, STR("reserve")) ? &request->reserve : NULL;
}

static bool require_client(const struct check_input *input, struct error *error)
{
    return input->client.len || error_field(error, "client", "is missing");
}

/* A null is a field left out, as many encoders write one. */
static bool read_text(const json_t *json, struct str *text)
{
    *text = (struct str){json_string_value(json), json_string_length(json)};
    return text->data || json_is_null(json);
}

/* Languages whose numbers are all floating may write 1200.0. */
static bool read_amount(const json_t *json, uint64_t *amount)
{
    double value = json_number_value(json);
    if (!json_is_number(json) || value < 0 || value > (double)RULE_LIMIT_MAX)
        return false;
    *amount = (uint64_t)value;
    return (double)*amount == value;
}

static bool read_keys(struct check_request *request, json_t *keys, struct error *error)
{
    if (!json_is_object(keys))
        return error_field(error, "keys", "must be an object, such as {\"account\": \"acme\"}");
    struct str name;
    json_t *value;
    json_object_keylen_foreach(keys, name.data, name.len, value)
    {
        struct str text;
        if (!read_text(value, &text))
            return refuse(error, "keys", name, "must be a string");
        if (text.data && !add_key(request, name, text, error))
            return false;
    }
    return true;
}

static bool read_duration(const json_t *json, const char *name, int64_t *ms, struct error *error)
{
    uint64_t amount = 0;
    if (!json_is_null(json) && !read_amount(json, &amount))
        return error_field(error, name, "must be a whole number of milliseconds");
    *ms = (int64_t)amount;
    return true;
}

static bool read_cost(struct check_cost *costs, size_t *count, json_t *cost, struct error *error)
{
    uint64_t amount;
    if (json_is_null(cost))
        return true;
    if (!json_is_object(cost))
        return read_amount(cost, &amount) ? add_cost(costs, count, STR("requests"), amount, error)
                                          : refuse_amount(error, STR(""));
    struct str unit;
    json_t *value;
    json_object_keylen_foreach(cost, unit.data, unit.len, value)
    {
        if (!read_amount(value, &amount))
            return refuse_amount(error, unit);
        if (!add_cost(costs, count, unit, amount, error))
            return false;
    }
    return true;
}

static bool read_field(struct check_input *input, struct str name, json_t *value,
                       struct error *error)
{
    struct check_request *request = &input->request;
    struct str key;
    struct str *text = str_equal(name, STR("key")) ? &key : text_field(input, name);
    if (text) {
        if (!read_text(value, text))
            return http_refuse_field(error, name, "must be a string");
        return text != &key || !key.data || add_key(request, name, key, error);
    }
    if (str_equal(name, STR("cost")))
        return read_cost(request->costs, &request->cost_count, value, error);
    if (str_equal(name, STR("keys")))
        return json_is_null(value) || read_keys(request, value, error);
    if (str_equal(name, STR("wait_ms")))
        return read_duration(value, "wait_ms", &request->wait_ms, error);
    bool *on = switch_field(request, name);
    if (!on)
        return http_refuse_field(error, name, unknown);
    *on = json_is_true(value);
    return json_is_boolean(value) || json_is_null(value) ||
           http_refuse_field(error, name, "must be true or false");
}

bool check_input_from_json(struct check_input *input, json_t *json, struct error *error)
{
    if (!json_is_object(json))
        return error_set(error, "a check is a JSON object, such as {\"client\": \"bank\"}");
    clear(input);
    struct str name;
    json_t *value;
    json_object_keylen_foreach(json, name.data, name.len, value)
    {
        if (!read_field(input, name, value, error))
            return false;
    }
    return require_client(input, error);
}

static bool parse_cost(struct check_request *request, struct str unit, struct str text,
                       struct error *error)
{
    uint64_t amount;
    return str_to_u64(text, RULE_LIMIT_MAX, &amount)
               ? add_cost(request->costs, &request->cost_count, unit.data ? unit : STR("requests"),
                          amount, error)
               : refuse_amount(error, unit);
}

static bool parse_wait(struct check_request *request, struct str text, struct error *error)
{
    uint64_t ms;
    if (!str_to_u64(text, RULE_LIMIT_MAX, &ms))
        return error_field(error, "wait_ms", "must be a whole number of milliseconds");
    request->wait_ms = (int64_t)ms;
    return true;
}

static bool parse_switch(bool *on, struct str name, struct str text, struct error *error)
{
    *on = str_equal_fold(text, STR("true")) || str_equal(text, STR("1"));
    return *on || str_equal_fold(text, STR("false")) || str_equal(text, STR("0")) ||
           http_refuse_field(error, name, "must be true or false");
}

static bool read_parameter(struct check_input *input, struct str name, struct str value,
                           struct error *error)
{
    struct check_request *request = &input->request;
    struct str *text = text_field(input, name);
    if (text) {
        *text = value;
        return true;
    }
    if (str_equal(name, STR("key")))
        return add_key(request, name, value, error);
    if (str_equal(name, STR("cost")))
        return parse_cost(request, (struct str){0}, value, error);
    if (str_equal(name, STR("wait_ms")))
        return parse_wait(request, value, error);
    bool *on = switch_field(request, name);
    if (on)
        return parse_switch(on, name, value, error);
    if (str_equal(name, STR("keys")))
        return error_field(error, "keys", "needs the key's name, as in keys.account=acme");

    struct str member = name;
    struct str group = str_split(&member, '.');
    if (str_equal(group, STR("keys")))
        return add_key(request, member, value, error);
    if (str_equal(group, STR("cost")))
        return parse_cost(request, member, value, error);
    return http_refuse_field(error, name, unknown);
}

bool check_input_from_query(struct check_input *input, const struct http_query *query,
                            struct error *error)
{
    clear(input);
    for (size_t i = 0; i < query->count; i++)
        if (!read_parameter(input, query->parameters[i].name, query->parameters[i].value, error))
            return false;
    return require_client(input, error);
}

struct str check_input_idempotency_key(const struct http_request *request)
{
    struct str key = http_header(request, STR("idempotency-key"));
    if (key.len >= 2 && key.data[0] == '"' && key.data[key.len - 1] == '"')
        return (struct str){key.data + 1, key.len - 2};
    return key;
}

static bool read_named_text(const json_t *json, struct str name, struct str *text,
                            struct error *error)
{
    return read_text(json, text) || http_refuse_field(error, name, "must be a string");
}

bool check_input_amendment(struct amend_request *request, json_t *json, struct error *error)
{
    if (!json_is_object(json))
        return error_set(error, "the body must be a JSON object with the check's \"ticket\"");
    struct str name;
    json_t *value;
    json_object_keylen_foreach(json, name.data, name.len, value)
    {
        bool ok;
        if (str_equal(name, STR("ticket")))
            ok = read_named_text(value, name, &request->ticket, error);
        else if (str_equal(name, STR("cost")))
            ok = read_cost(request->costs, &request->cost_count, value, error);
        else
            ok = http_refuse_field(error, name, "unknown field; give ticket and, to settle, cost");
        if (!ok)
            return false;
    }
    return request->ticket.len || error_field(error, "ticket", "is missing");
}

bool check_input_pause(struct pause_order *order, json_t *json, struct error *error)
{
    if (!json_is_object(json))
        return error_set(error, "a pause is a JSON object with \"client\" and \"for_ms\"");
    struct str name;
    json_t *value;
    json_object_keylen_foreach(json, name.data, name.len, value)
    {
        bool ok;
        if (str_equal(name, STR("client")))
            ok = read_named_text(value, name, &order->client, error);
        else if (str_equal(name, STR("key")))
            ok = read_named_text(value, name, &order->key, error);
        else if (str_equal(name, STR("caller")))
            ok = read_named_text(value, name, &order->caller, error);
        else if (str_equal(name, STR("for_ms")))
            ok = read_duration(value, "for_ms", &order->for_ms, error);
        else
            ok = http_refuse_field(error, name,
                                   "unknown field; a pause has client, for_ms, key and caller");
        if (!ok)
            return false;
    }
    order->has_key = order->key.data != NULL;
    return order->client.len || error_field(error, "client", "is missing");
}
