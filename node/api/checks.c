#include "node/api/checks.h"

#include <stdio.h>

#include "base/mem.h"
#include "node/api/check_input.h"
#include "node/api/check_output.h"
#include "node/http/json.h"
#include "node/node.h"

static void reply_with_decision(void *reply, const struct decision *decision)
{
    if (decision->fault) {
        struct error error;
        http_reply_problem(reply, gate_explain_fault(decision->fault, &error), &error);
        return;
    }
    static struct buf body; /* kept, so that a check allocates nothing */
    body.len = 0;
    check_output_json(&body, decision);
    buf_add_char(&body, '\n');
    check_output_headers(http_reply_begin(reply, decision->allowed ? 200 : 429), decision);
    http_reply_end(reply, STR("application/json"), buf_str(&body));
}

static void cancel_check(void *engine, struct http_reply *reply)
{
    engine_cancel(engine, reply);
}

static int submit_one(struct node *node, const struct route_call *call, struct check_input *input,
                      struct error *error)
{
    struct check_request *request = &input->request;
    struct str key = check_input_idempotency_key(call->request);
    if (key.len && request->idempotency_key.len && !str_equal(key, request->idempotency_key)) {
        error_field(error, "idempotency_key", "differs from the Idempotency-Key header");
        return 400;
    }
    if (key.len)
        request->idempotency_key = key;
    if (request->wait_ms)
        http_reply_watch(call->reply, cancel_check, node->engine);
    return gate_check(node, call->who, input->client, request, reply_with_decision, call->reply,
                      call->request->arrived_us, error);
}

void checks_get(void *node, const struct route_call *call)
{
    struct http_query query;
    struct check_input input;
    struct error error;
    int status = 400;
    if (http_query_parse(&query, call->request->query, NULL, &error) &&
        check_input_from_query(&input, &query, &error))
        status = submit_one(node, call, &input, &error);
    if (status != GATE_ACCEPTED)
        http_reply_problem(call->reply, status, &error);
}

void checks_post(void *node, const struct route_call *call)
{
    struct check_input input;
    struct error error;
    int status;
    json_t *json = check_input_borrow(call->request, CHECK_INPUT_BODY_MAX, &status, &error);
    if (json && check_input_from_json(&input, json, &error))
        status = submit_one(node, call, &input, &error);
    http_json_release(json);
    if (status != GATE_ACCEPTED)
        http_reply_problem(call->reply, status, &error);
}

/* Decisions come in any order, so each is written to `text` and its slot notes where. */
struct batch {
    struct http_reply *reply;
    struct engine *engine;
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

static void fill_with_problem(struct slot *slot, int status, const struct error *error)
{
    json_t *problem = http_problem(status, error);
    slot->start = slot->batch->text.len;
    http_json_add(&slot->batch->text, problem);
    slot->end = slot->batch->text.len;
    json_decref(problem);
}

static void fill_with_decision(void *context, const struct decision *decision)
{
    struct slot *slot = context;
    struct buf *text = &slot->batch->text;
    if (decision->fault) {
        struct error error;
        fill_with_problem(slot, gate_explain_fault(decision->fault, &error), &error);
    } else {
        slot->start = text->len;
        check_output_json(text, decision);
        if (decision->replayed) {
            text->len--; /* an element has no headers to say it in, so reopen the object */
            buf_add(text, STR(",\"replayed\":true}"));
        }
        slot->end = text->len;
    }
    release_batch(slot->batch);
}

static void cancel_batch(void *context, struct http_reply *reply)
{
    (void)reply;
    struct batch *batch = context;
    for (size_t i = 0; i < batch->count; i++)
        engine_cancel(batch->engine, &batch->slots[i]);
}

/* The call's Idempotency-Key, with "#" and the position, serves a check that has none. */
static int submit_element(struct node *node, const struct route_call *call, struct str key,
                          json_t *json, struct slot *slot, struct error *error)
{
    struct check_input input;
    if (!check_input_from_json(&input, json, error))
        return 400;
    char own_key[CHECK_LABEL_MAX + 2]; /* so that one which is cut short is still too long */
    if (key.len && !input.request.idempotency_key.len) {
        (void)snprintf(own_key, sizeof own_key, "%.*s#%td", STR_ARG(key),
                       slot - slot->batch->slots);
        input.request.idempotency_key = str_from(own_key);
    }
    if (input.request.wait_ms)
        http_reply_watch(call->reply, cancel_batch, slot->batch);
    return gate_check(node, call->who, input.client, &input.request, fill_with_decision, slot,
                      call->request->arrived_us, error);
}

static void submit_batch(struct node *node, const struct route_call *call, json_t *checks)
{
    size_t count = json_array_size(checks);
    struct str key = check_input_idempotency_key(call->request);
    struct batch *batch = mem_alloc(sizeof *batch + count * sizeof batch->slots[0]);
    *batch = (struct batch){call->reply, node->engine, .count = count, .holds = count + 1};
    for (size_t i = 0; i < count; i++) {
        struct slot *slot = &batch->slots[i];
        struct error error;
        slot->batch = batch;
        int status = submit_element(node, call, key, json_array_get(checks, i), slot, &error);
        if (status != GATE_ACCEPTED) {
            fill_with_problem(slot, status, &error);
            batch->holds--;
        }
    }
    release_batch(batch);
}

void checks_post_many(void *node, const struct route_call *call)
{
    struct error error;
    int status;
    json_t *json = check_input_borrow(call->request, SIZE_MAX, &status, &error);
    if (!json)
        http_reply_problem(call->reply, status, &error);
    else if (!json_is_array(json))
        http_reply_fail(call->reply, 400, "the body must be a JSON array of checks");
    else if (json_array_size(json) > CHECKS_BATCH_MAX)
        http_reply_fail(call->reply, 413, "%zu checks are more than the %d that one call may have",
                        json_array_size(json), CHECKS_BATCH_MAX);
    else
        submit_batch(node, call, json);
    http_json_release(json);
}
