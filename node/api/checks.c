#include "node/api/checks.h"

#include "base/mem.h"
#include "node/api/check_input.h"
#include "node/api/check_output.h"
#include "node/http/json.h"
#include "node/node.h"
#include "node/policies.h"

enum { ACCEPTED = 0 };

static bool bind_caller(const struct identity *who, struct check_request *request,
                        struct error *error)
{
    if (!who->caller.len)
        return true;
    if (request->caller.len && !str_equal(request->caller, who->caller))
        return error_field(error, "caller", "this key is bound to \"%.*s\"", STR_ARG(who->caller));
    request->caller = who->caller;
    return true;
}

static int explain_missing_client(const struct node *node, struct str name, struct error *error)
{
    if (!policies_ready(node->policies)) {
        error_set(error, "this node is still waiting for its policies");
        return 503;
    }
    error_field(error, "client", "there is no client named \"%.*s\"", STR_ARG(name));
    return 404;
}

/* Returns ACCEPTED, after which `done` is called once; or else the status of the problem. */
static int submit(struct node *node, const struct route_call *call, struct check_input *input,
                  decision_fn *done, void *context, struct error *error)
{
    if (!access_covers(call->who, input->client, error) ||
        !bind_caller(call->who, &input->request, error))
        return 403;
    const struct client *client = catalog_find(policies_catalog(node->policies), input->client);
    if (!client)
        return explain_missing_client(node, input->client, error);

    static const int statuses[] = {
        [ENGINE_ACCEPTED] = ACCEPTED, [ENGINE_INVALID] = 400, [ENGINE_OVERLOADED] = 503};
    return statuses[engine_submit(node->engine, client, &input->request, done, context,
                                  call->request->arrived_us, error)];
}

static void reply_with_decision(void *reply, const struct decision *decision)
{
    static struct buf body; /* kept, so that a check allocates nothing */
    body.len = 0;
    check_output_json(&body, decision);
    buf_add_char(&body, '\n');
    check_output_headers(http_reply_begin(reply, decision->allowed ? 200 : 429), decision);
    http_reply_end(reply, STR("application/json"), buf_str(&body));
}

void checks_get(void *node, const struct route_call *call)
{
    struct http_query query;
    struct check_input input;
    struct error error;
    int status = 400;
    if (http_query_parse(&query, call->request->query, NULL, &error) &&
        check_input_from_query(&input, &query, &error))
        status = submit(node, call, &input, reply_with_decision, call->reply, &error);
    if (status != ACCEPTED)
        http_reply_problem(call->reply, status, &error);
}

/* Ignoring the query of a POST would make "?peek=true" spend. */
static json_t *borrow_body(const struct http_request *request, struct error *error)
{
    struct str query = request->query;
    if (!query.len)
        return http_json_borrow(request->body, error);
    query = str_split(&query, '&');
    http_refuse_field(error, str_split(&query, '='), "a POST takes its fields in the body alone");
    return NULL;
}

static int submit_json(struct node *node, const struct route_call *call, json_t *json,
                       decision_fn *done, void *context, struct error *error)
{
    struct check_input input;
    if (!check_input_from_json(&input, json, error))
        return 400;
    return submit(node, call, &input, done, context, error);
}

void checks_post(void *node, const struct route_call *call)
{
    if (call->request->body.len > CHECKS_ONE_BODY_MAX) {
        http_reply_fail(call->reply, 413, "a check may have %d bytes", CHECKS_ONE_BODY_MAX);
        return;
    }
    struct error error;
    json_t *json = borrow_body(call->request, &error);
    int status =
        json ? submit_json(node, call, json, reply_with_decision, call->reply, &error) : 400;
    http_json_release(json);
    if (status != ACCEPTED)
        http_reply_problem(call->reply, status, &error);
}

/* Decisions come in any order, so each is written to `text` and its slot notes where. */
struct batch {
    struct http_reply *reply;
    struct buf text;
    size_t count;
    size_t holds; /* one for each undecided check, and one while they are submitted */
    struct slot {
        struct batch *batch;
        size_t start, end;
    } slots[];
};

static void release_batch(struct batch *batch)
{
    if (--batch->holds)
        return;
    struct buf body = {0};
    buf_reserve(&body, batch->text.len + batch->count + sizeof "[]\n");
    buf_add_char(&body, '[');
    for (const struct slot *slot = batch->slots; slot < batch->slots + batch->count; slot++) {
        if (slot > batch->slots)
            buf_add_char(&body, ',');
        buf_add(&body, (struct str){batch->text.data + slot->start, slot->end - slot->start});
    }
    buf_add(&body, STR("]\n"));
    http_reply_begin(batch->reply, 200);
    http_reply_end(batch->reply, STR("application/json"), buf_str(&body));
    buf_free(&body);
    buf_free(&batch->text);
    free(batch);
}

static void fill_with_decision(void *context, const struct decision *decision)
{
    struct slot *slot = context;
    slot->start = slot->batch->text.len;
    check_output_json(&slot->batch->text, decision);
    slot->end = slot->batch->text.len;
    release_batch(slot->batch);
}

static void fill_with_problem(struct slot *slot, int status, const struct error *error)
{
    json_t *problem = http_problem(status, error);
    slot->start = slot->batch->text.len;
    http_json_add(&slot->batch->text, problem);
    slot->end = slot->batch->text.len;
    slot->batch->holds--;
    json_decref(problem);
}

static void submit_batch(struct node *node, const struct route_call *call, json_t *checks)
{
    size_t count = json_array_size(checks);
    struct batch *batch = mem_alloc(sizeof *batch + count * sizeof batch->slots[0]);
    *batch = (struct batch){.reply = call->reply, .count = count, .holds = count + 1};
    for (size_t i = 0; i < count; i++) {
        struct slot *slot = &batch->slots[i];
        struct error error;
        slot->batch = batch;
        int status =
            submit_json(node, call, json_array_get(checks, i), fill_with_decision, slot, &error);
        if (status != ACCEPTED)
            fill_with_problem(slot, status, &error);
    }
    release_batch(batch);
}

void checks_post_many(void *node, const struct route_call *call)
{
    struct error error;
    json_t *json = borrow_body(call->request, &error);
    if (!json)
        http_reply_problem(call->reply, 400, &error);
    else if (!json_is_array(json))
        http_reply_fail(call->reply, 400, "the body must be a JSON array of checks");
    else if (json_array_size(json) > CHECKS_BATCH_MAX)
        http_reply_fail(call->reply, 413, "%zu checks are more than the %d that one call may have",
                        json_array_size(json), CHECKS_BATCH_MAX);
    else
        submit_batch(node, call, json);
    http_json_release(json);
}
