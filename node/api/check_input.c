#include "node/api/check_input.h"

#include <stdio.h>

static const char unknown[] = "unknown field; a check has client, key, keys, cost, plan, caller, "
                              "request_id and peek";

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

static bool add_cost(struct check_request *request, struct str unit, uint64_t amount,
                     struct error *error)
{
    if (request->cost_count == POLICY_UNITS_MAX)
        return error_field(error, "cost", "a check may have %d units at most", POLICY_UNITS_MAX);
    request->costs[request->cost_count++] = (struct check_cost){unit, amount};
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
    return NULL;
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

static bool read_cost(struct check_request *request, json_t *cost, struct error *error)
{
    uint64_t amount;
    if (!json_is_object(cost))
        return read_amount(cost, &amount) ? add_cost(request, STR("requests"), amount, error)
                                          : refuse_amount(error, STR(""));
    struct str unit;
    json_t *value;
    json_object_keylen_foreach(cost, unit.data, unit.len, value)
    {
        if (!read_amount(value, &amount))
            return refuse_amount(error, unit);
        if (!add_cost(request, unit, amount, error))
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
        return json_is_null(value) || read_cost(request, value, error);
    if (str_equal(name, STR("keys")))
        return json_is_null(value) || read_keys(request, value, error);
    if (!str_equal(name, STR("peek")))
        return http_refuse_field(error, name, unknown);
    request->peek = json_is_true(value);
    return json_is_boolean(value) || json_is_null(value) ||
           error_field(error, "peek", "must be true or false");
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
               ? add_cost(request, unit.data ? unit : STR("requests"), amount, error)
               : refuse_amount(error, unit);
}

static bool parse_peek(struct check_request *request, struct str text, struct error *error)
{
    request->peek = str_equal_fold(text, STR("true")) || str_equal(text, STR("1"));
    return request->peek || str_equal_fold(text, STR("false")) || str_equal(text, STR("0")) ||
           error_field(error, "peek", "must be true or false");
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
    if (str_equal(name, STR("peek")))
        return parse_peek(request, value, error);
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
