/* ShouldRateLimit over HTTP, in protobuf's JSON form: a field goes by either of its two names, a
 * number may be quoted, and null is as good as absent. */
#include "node/http/json.h"

#include "base/mem.h"
#include "node/envoy/routes.h"
#include "node/envoy/service.h"
#include "store/policy/fields.h"

/* Whether `given` is `name`, which is in snake case, or its lowerCamelCase form. */
static bool is_spelling_of(const char *name, const char *given)
{
    if (strcmp(name, given) == 0)
        return true;
    for (; *name; name++, given++)
        if (*given != (*name == '_' ? *++name - 'a' + 'A' : *name))
            return false;
    return !*given;
}

/* Sets `values[i]`, which starts as NULL, to the field that `known[i]` names. */
static bool open_message(json_t *message, const char *const *known, json_t **values,
                         struct error *error)
{
    if (!value_is_mapping(message, SIZE_MAX, error))
        return false;
    const char *name;
    json_t *value;
    json_object_foreach (message, name, value) {
        size_t i = 0;
        while (known[i] && !is_spelling_of(known[i], name))
            i++;
        if (!known[i] || values[i])
            return http_refuse_field(error, str_from(name),
                                     known[i] ? "is given twice" : "unknown field");
        values[i] = json_is_null(value) ? NULL : value;
    }
    return true;
}

static bool has_type(const json_t *value, json_type type, const char *name, struct error *error)
{
    return !value || json_typeof(value) == type ||
           error_field(error, name, "must be %s", type == JSON_ARRAY ? "a list" : "text");
}

static bool read_number(const json_t *value, const char *name, uint64_t max, uint64_t *number,
                        struct error *error)
{
    return !value || value_number(value, 0, max, number, error) ||
           error_within(error, str_from(name));
}

static bool read_entry(struct descriptor_entry *entry, json_t *message, struct error *error)
{
    json_t *values[2] = {0};
    bool ok = open_message(message, (const char *const[]){"key", "value", NULL}, values, error) &&
              has_type(values[0], JSON_STRING, "key", error) &&
              has_type(values[1], JSON_STRING, "value", error);
    *entry = (struct descriptor_entry){value_text(values[0]), value_text(values[1])};
    return ok;
}

static bool read_override(struct question *question, json_t *message, struct error *error)
{
    static const char *const known[] = {"requests_per_unit", "unit", NULL};
    json_t *values[2] = {0};
    uint64_t size = 0;
    if (!open_message(message, known, values, error) ||
        !read_number(values[0], "requestsPerUnit", UINT32_MAX, &size, error))
        return error_within(error, STR("limit"));
    const ProtobufCEnumValue *unit = json_is_string(values[1])
                                         ? protobuf_c_enum_descriptor_get_value_by_name(
                                               &rls__unit__descriptor, json_string_value(values[1]))
                                         : NULL;
    json_int_t number = unit ? unit->value : json_integer_value(values[1]);
    return question_override(question, (uint32_t)size, (uint64_t)number, error) ||
           error_field(error, "limit.unit", "must be SECOND, MINUTE, HOUR, DAY, MONTH or YEAR");
}

static bool read_descriptor(struct question *question, json_t *message, struct error *error)
{
    enum { ENTRIES, LIMIT, HITS, NEGATIVE, COUNT };
    static const char *const known[] = {"entries", "limit", "hits_addend", "is_negative_hits",
                                        NULL};
    json_t *values[COUNT] = {0};
    if (!open_message(message, known, values, error) ||
        !has_type(values[ENTRIES], JSON_ARRAY, "entries", error))
        return false;
    struct descriptor_entry *entries =
        question_add(question, json_array_size(values[ENTRIES]), error);
    if (!entries)
        return false;
    for (size_t i = 0; i < json_array_size(values[ENTRIES]); i++)
        if (!read_entry(&entries[i], json_array_get(values[ENTRIES], i), error))
            return error_within_item(error, "entries", i);

    struct descriptor *descriptor = &question->descriptors[question->count - 1];
    if (values[NEGATIVE] && !json_is_boolean(values[NEGATIVE]))
        return error_field(error, "isNegativeHits", "must be true or false");
    descriptor->refund = json_is_true(values[NEGATIVE]);
    descriptor->has_own_hits = values[HITS] != NULL;
    return read_number(values[HITS], "hitsAddend", RULE_LIMIT_MAX, &descriptor->hits, error) &&
           (!values[LIMIT] || read_override(question, values[LIMIT], error));
}

static bool read_question(struct question *question, json_t *message, struct error *error)
{
    enum { DOMAIN, DESCRIPTORS, HITS, COUNT };
    static const char *const known[] = {"domain", "descriptors", "hits_addend", NULL};
    json_t *values[COUNT] = {0};
    uint64_t hits = 0;
    if (!open_message(message, known, values, error) ||
        !has_type(values[DOMAIN], JSON_STRING, "domain", error) ||
        !has_type(values[DESCRIPTORS], JSON_ARRAY, "descriptors", error) ||
        !read_number(values[HITS], "hitsAddend", UINT32_MAX, &hits, error))
        return false;
    question->domain = value_text(values[DOMAIN]);
    question->hits = (uint32_t)hits;
    question->count = question->entry_count = 0;
    for (size_t i = 0; i < json_array_size(values[DESCRIPTORS]); i++) {
        if (!read_descriptor(question, json_array_get(values[DESCRIPTORS], i), error))
            return strcmp(error->field, "descriptors") != 0 &&
                   error_within_item(error, "descriptors", i);
    }
    return true;
}

static const char *name_of(const ProtobufCEnumDescriptor *type, int value)
{
    return protobuf_c_enum_descriptor_get_value(type, value)->name;
}

/* Zero and empty fields are left out. */
static json_t *number_or_absent(uint32_t number)
{
    return number ? json_integer(number) : NULL;
}

static json_t *text_or_absent(ProtobufCBinaryData text)
{
    return text.len ? json_stringn((const char *)text.data, text.len) : NULL;
}

static json_t *describe_status(const Rls__Status *status)
{
    const Rls__Limit *limit = status->current_limit;
    json_t *described = NULL;
    json_t *reset = NULL;
    if (limit) {
        described = json_pack("{s:o*, s:s, s:o*}", "requestsPerUnit",
                              number_or_absent(limit->requests_per_unit), "unit",
                              name_of(&rls__unit__descriptor, (int)limit->unit), "name",
                              text_or_absent(limit->name));
        reset = json_sprintf("%llds", (long long)status->duration_until_reset->seconds);
    }
    return json_pack("{s:s, s:o*, s:o*, s:o*}", "code",
                     name_of(&rls__code__descriptor, (int)status->code), "currentLimit", described,
                     "limitRemaining", number_or_absent(status->limit_remaining),
                     "durationUntilReset", reset);
}

static json_t *describe_response(const Rls__Response *response)
{
    json_t *statuses = json_array();
    for (size_t i = 0; i < response->n_statuses; i++)
        json_array_append_new(statuses, describe_status(response->statuses[i]));
    json_t *headers = response->n_response_headers_to_add ? json_array() : NULL;
    for (size_t i = 0; i < response->n_response_headers_to_add; i++) {
        const Rls__Pair *header = response->response_headers_to_add[i];
        json_array_append_new(headers, json_pack("{s:o, s:o}", "key", text_or_absent(header->key),
                                                 "value", text_or_absent(header->value)));
    }
    return json_pack("{s:s, s:o, s:o*}", "overallCode",
                     name_of(&rls__code__descriptor, (int)response->overall_code), "statuses",
                     statuses, "responseHeadersToAdd", headers);
}

struct exchange {
    struct http_reply *reply;
    max_align_t inquiry[];
};

static void reply(void *context, const Rls__Response *response)
{
    struct exchange *exchange = context;
    http_reply_json(exchange->reply, response->overall_code == RLS__CODE__OK ? 200 : 429,
                    describe_response(response));
    free(exchange);
}

static int ask(void *node, const struct route_call *call, json_t *message, struct error *error)
{
    struct question question;
    if (!message || !read_question(&question, message, error))
        return 400;
    question.arrived_us = call->request->arrived_us;
    question.deadline_ms = 0;
    struct exchange *exchange = mem_alloc(sizeof *exchange + inquiry_size(&question));
    struct inquiry *inquiry = (struct inquiry *)exchange->inquiry;
    exchange->reply = call->reply;
    *inquiry = (struct inquiry){.answered = reply, .context = exchange};
    int status = inquiry_start(inquiry, node, call->who, &question, error);
    if (status != GATE_ACCEPTED)
        free(exchange);
    return status;
}

void envoy_post_json(void *node, const struct route_call *call)
{
    enum { BODY_MAX = 4 * GRPC_MESSAGE_MAX };
    if (call->request->body.len > BODY_MAX) {
        http_reply_fail(call->reply, 413, "a request may have %d bytes", BODY_MAX);
        return;
    }
    struct error error;
    json_t *message = http_json_borrow(call->request->body, &error);
    int status = ask(node, call, message, &error);
    http_json_release(message);
    if (status != GATE_ACCEPTED)
        http_reply_problem(call->reply, status, &error);
}
