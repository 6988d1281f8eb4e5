#include "node/api/forward.h"

#include <ctype.h>

#include "node/api/check_input.h"
#include "node/api/check_output.h"
#include "node/api/forward/keys.h"
#include "node/api/gate.h"
#include "node/node.h"

static void end_reply(struct http_reply *reply)
{
    http_reply_end(reply, STR(""), STR(""));
}

/* nginx tells our 403 from the application's by this header. */
static void add_reason(struct buf *headers, struct str reason)
{
    buf_add(headers, STR("Sentinel-Reason: "));
    buf_add(headers, reason);
    buf_add(headers, STR("\r\n"));
}

static void answer(struct http_reply *reply, const struct decision *decision, int refusal)
{
    struct buf *headers = http_reply_begin(reply, decision->allowed ? 200 : refusal);
    check_output_headers(headers, decision);
    if (!decision->allowed)
        add_reason(headers, reason_name(decision->reason));
    end_reply(reply);
}

/* A function for each, so that a check needs no memory to remember its status. */
static void answer_429(void *reply, const struct decision *decision)
{
    answer(reply, decision, 429);
}

static void answer_403(void *reply, const struct decision *decision)
{
    answer(reply, decision, 403);
}

static void answer_503(void *reply, const struct decision *decision)
{
    answer(reply, decision, 503);
}

static const struct refusal {
    const char *text;
    int status;
    decision_fn *answer;
} refusals[] = {{"429", 429, answer_429}, {"403", 403, answer_403}, {"503", 503, answer_503}};

/* The user will see this status, and a 401, 403 or 404 would blame them for the operator's slip. */
static void fail(struct http_reply *reply, int status, const struct error *error)
{
    struct buf *headers = http_reply_begin(reply, status == 503 ? 503 : 500);
    if (status == 503)
        buf_add(headers, STR("Retry-After: 1\r\n"));
    buf_add(headers, STR("Sentinel-Error: "));
    for (const char *c = error->message; *c; c++)
        buf_add(headers, isprint((unsigned char)*c) ? (struct str){c, 1} : STR("?"));
    buf_add(headers, STR("\r\n"));
    end_reply(reply);
}

static bool choose_refusal(const struct refusal **refusal, struct str text, struct error *error)
{
    for (*refusal = refusals; *refusal < refusals + COUNT_OF(refusals); ++*refusal)
        if (str_equal(text, str_from((*refusal)->text)))
            return true;
    return error_field(error, "status", "must be 429, 403 or 503");
}

/* Not those that would hold the check, or give a ticket that a proxy cannot settle. */
static bool is_check_field(struct str name)
{
    static const char *const groups[] = {"key", "keys", "cost", "plan", "caller"};
    struct str group = str_split(&name, '.');
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        if (str_equal(group, str_from(groups[i])))
            return true;
    return false;
}

/* The path's options are a check's query parameters, with slashes between them. */
static bool parse_path(struct str path, struct http_query *query, const struct refusal **refusal,
                       struct error *error)
{
    struct str client = str_split(&path, '/');
    if (!http_query_parse_path(query, path, error))
        return false;

    size_t count = query->count;
    query->count = 0;
    for (size_t i = 0; i < count; i++) {
        struct http_field option = query->parameters[i];
        if (is_check_field(option.name))
            query->parameters[query->count++] = option;
        else if (!str_equal(option.name, STR("status")))
            return http_refuse_field(error, option.name,
                                     "unknown option; there are status, key, keys.NAME, cost, "
                                     "cost.UNIT, plan and caller");
        else if (!choose_refusal(refusal, option.value, error))
            return false;
    }
    if (query->count == HTTP_PARAMETERS_MAX)
        return error_set(error, "the path has too many options");
    query->parameters[query->count++] = (struct http_field){STR("client"), client};
    return true;
}

static void refuse_bad_key(struct http_reply *reply, const struct client *client, int refusal)
{
    struct buf *headers = http_reply_begin(reply, client->shadow ? 200 : refusal);
    if (!client->shadow)
        add_reason(headers, STR("bad_key"));
    end_reply(reply);
}

static int submit(struct node *node, const struct route_call *call, struct error *error)
{
    const struct identity *who = NULL;
    int status = access_admit_proxy(&node->access, call->request, &who, error);
    if (status != ACCESS_GRANTED)
        return status;

    struct http_query query;
    struct check_input input;
    const struct refusal *refusal = refusals;
    if (!parse_path(call->segments[0], &query, &refusal, error) ||
        !check_input_from_query(&input, &query, error))
        return 400;
    const struct client *client = NULL;
    status = gate_find_client(node, who, input.client, &client, error);
    if (status != GATE_ACCEPTED)
        return status;

    struct forward_keys room;
    switch (forward_keys_fill(&room, &input.request, client, &node->options->trusted_proxies,
                              call->request, error)) {
    case FORWARD_OK:
        return gate_check(node, who, input.client, &input.request, refusal->answer, call->reply,
                          call->request->arrived_us, error);
    case FORWARD_BAD_KEY:
        refuse_bad_key(call->reply, client, refusal->status);
        return GATE_ACCEPTED;
    default:
        return 400;
    }
}

void forward_get(void *node, const struct route_call *call)
{
    struct error error;
    int status = submit(node, call, &error);
    if (status != GATE_ACCEPTED)
        fail(call->reply, status, &error);
}
