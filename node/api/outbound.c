#include "node/api/outbound.h"

#include "node/api/check_input.h"
#include "node/api/check_output.h"
#include "node/http/json.h"

static void reply_with_amendment(void *reply, const struct amendment *amendment)
{
    struct error error;
    int status = gate_explain_amendment(amendment, &error);
    if (status != 200) {
        http_reply_problem(reply, status, &error);
        return;
    }
    static struct buf body; /* kept, as for a check */
    body.len = 0;
    check_output_amendment(&body, amendment);
    buf_add_char(&body, '\n');
    http_reply_begin(reply, 200);
    http_reply_end(reply, STR("application/json"), buf_str(&body));
}

static void amend(struct node *node, const struct route_call *call, bool renew)
{
    struct amend_request request = {.renew = renew};
    struct error error;
    int status;
    json_t *json = check_input_borrow(call->request, CHECK_INPUT_BODY_MAX, &status, &error);
    if (json && check_input_amendment(&request, json, &error))
        status = gate_amend(node, call->who, &request, reply_with_amendment, call->reply,
                            call->request->arrived_us, &error);
    http_json_release(json);
    if (status != GATE_ACCEPTED)
        http_reply_problem(call->reply, status, &error);
}

void outbound_settle(void *node, const struct route_call *call)
{
    amend(node, call, false);
}

void outbound_renew(void *node, const struct route_call *call)
{
    amend(node, call, true);
}

static void reply_with_pause(void *reply, int64_t for_ms, bool shared)
{
    http_reply_json(reply, 200,
                    json_pack("{s:I, s:b}", "for_ms", (json_int_t)for_ms, "shared", shared));
}

void outbound_pause(void *node, const struct route_call *call)
{
    struct pause_order order = {0};
    struct error error;
    int status;
    json_t *json = check_input_borrow(call->request, CHECK_INPUT_BODY_MAX, &status, &error);
    if (json && check_input_pause(&order, json, &error))
        status = gate_pause(node, call->who, &order, reply_with_pause, call->reply,
                            call->request->arrived_us, &error);
    http_json_release(json);
    if (status != GATE_ACCEPTED)
        http_reply_problem(call->reply, status, &error);
}
