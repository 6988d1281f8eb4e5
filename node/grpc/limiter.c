#include "node/grpc/limiter.h"

#include "node/api/check_output.h"
#include "node/api/gate.h"
#include "node/grpc/services.h"
#include "proto/grpc/sentinel.pb-c.h"

_Static_assert(SENTINEL__V1__SOURCE__SOURCE_NONE == SOURCE_NONE + 1 && SOURCE_COUNT == 4,
               "sources are in the same order");
_Static_assert((int)SENTINEL__V1__REASON__REASON_PAUSED == REASON_PAUSED && REASON_COUNT == 5,
               "and so are reasons");

/* Valid until the next call. */
static ProtobufCBinaryData spell_id(const uint8_t *id)
{
    static struct buf text; /* kept, so that a check allocates nothing */
    text.len = 0;
    check_output_id(&text, id);
    return grpc_bytes(buf_str(&text));
}

static void describe_standing(const struct decision *decision, size_t index,
                              Sentinel__V1__Standing *out)
{
    const struct standing *standing = &decision->standings[index];
    sentinel__v1__standing__init(out);
    out->name = grpc_bytes(standing->limit->name);
    out->unit = grpc_bytes(decision->client->units[standing->limit->unit]);
    out->limit = standing->size;
    out->remaining = standing->remaining;
    out->reset_ms = (uint64_t)standing->reset_ms;
}

static void reply_with_decision(void *call, const struct decision *decision)
{
    if (decision->fault != FAULT_NONE) {
        struct error error;
        services_fail(call, gate_explain_fault(decision->fault, &error), &error);
        return;
    }
    Sentinel__V1__CheckResponse response = SENTINEL__V1__CHECK_RESPONSE__INIT;
    response.allowed = decision->allowed;
    if (!decision->peek)
        response.id = spell_id(decision->id);
    response.source = (Sentinel__V1__Source)(decision->source + 1);
    response.reason = (Sentinel__V1__Reason)decision->reason;
    response.retry_after_ms = (uint64_t)decision->retry_after_ms;
    response.ticket = grpc_bytes(decision->ticket);
    response.waited_ms = (uint64_t)decision->waited_ms;
    response.replayed = decision->replayed;

    Sentinel__V1__Standing standings[CHECK_CHARGES_MAX];
    Sentinel__V1__Standing *listed[CHECK_CHARGES_MAX];
    for (size_t i = 0; i < decision->standing_count; i++)
        describe_standing(decision, i, listed[i] = &standings[i]);
    if (decision->standing_count)
        response.tightest = &standings[decision->tightest];
    response.limits = listed;
    response.n_limits = decision->client->limit_count > 1 ? decision->standing_count : 0;
    grpc_reply(call, &response.base);
}

static bool require(const char *field, ProtobufCBinaryData text, struct error *error)
{
    return text.len || error_field(error, field, "is missing");
}

static bool has_room_for_costs(size_t count, struct error *error)
{
    return count <= POLICY_UNITS_MAX ||
           error_field(error, "cost", "may have %d units", POLICY_UNITS_MAX);
}

static bool read_check(const Sentinel__V1__CheckRequest *asked, struct check_request *check,
                       struct error *error)
{
    if (!require("client", asked->client, error) || !has_room_for_costs(asked->n_cost, error))
        return false;
    if (asked->n_keys + (asked->key.len > 0) > CHECK_KEYS_MAX)
        return error_field(error, "keys", "at most %d may be given", CHECK_KEYS_MAX);
    if (asked->key.len)
        check->keys[check->key_count++] = (struct check_key){STR("key"), grpc_text(asked->key)};
    for (size_t i = 0; i < asked->n_keys; i++)
        check->keys[check->key_count++] =
            (struct check_key){grpc_text(asked->keys[i]->key), grpc_text(asked->keys[i]->value)};
    for (size_t i = 0; i < asked->n_cost; i++)
        check->costs[check->cost_count++] =
            (struct check_cost){grpc_text(asked->cost[i]->key), asked->cost[i]->value};
    check->plan = grpc_text(asked->plan);
    check->caller = grpc_text(asked->caller);
    check->request_id = grpc_text(asked->request_id);
    check->idempotency_key = grpc_text(asked->idempotency_key);
    check->peek = asked->peek;
    check->reserve = asked->reserve;
    check->wait_ms = asked->wait_ms;
    return true;
}

void limiter_check(void *node, const struct grpc_request *request, struct grpc_call *call)
{
    const Sentinel__V1__CheckRequest *asked = request->message;
    const struct identity *who = services_admit(node, request, call);
    if (!who)
        return;
    struct check_request check = {.deadline_ms = request->deadline_ms};
    struct error error;
    int status = 400;
    if (read_check(asked, &check, &error))
        status = gate_check(node, who, grpc_text(asked->client), &check, reply_with_decision, call,
                            request->arrived_us, &error);
    if (status != GATE_ACCEPTED)
        services_fail(call, status, &error);
}

static void reply_with_settlement(void *call, const struct amendment *amendment)
{
    Sentinel__V1__SettleResponse__CostEntry costs[POLICY_UNITS_MAX];
    Sentinel__V1__SettleResponse__CostEntry *listed[POLICY_UNITS_MAX];
    Sentinel__V1__SettleResponse response = SENTINEL__V1__SETTLE_RESPONSE__INIT;
    response.id = spell_id(amendment->id);
    response.result = grpc_bytes(str_from(gate_result_name(amendment->result)));
    response.cost = listed;
    response.n_cost = amendment->client->unit_count;
    for (size_t i = 0; i < response.n_cost; i++) {
        sentinel__v1__settle_response__cost_entry__init(listed[i] = &costs[i]);
        costs[i].key = grpc_bytes(amendment->client->units[i]);
        costs[i].value = amendment->costs[i];
    }
    grpc_reply(call, &response.base);
}

void limiter_settle(void *node, const struct grpc_request *request, struct grpc_call *call)
{
    const Sentinel__V1__SettleRequest *asked = request->message;
    const struct identity *who = services_admit(node, request, call);
    if (!who)
        return;
    struct amend_request amend = {.ticket = grpc_text(asked->ticket), .cost_count = asked->n_cost};
    struct error error;
    int status = 400;
    if (require("ticket", asked->ticket, &error) && has_room_for_costs(asked->n_cost, &error)) {
        for (size_t i = 0; i < asked->n_cost; i++)
            amend.costs[i] =
                (struct check_cost){grpc_text(asked->cost[i]->key), asked->cost[i]->value};
        status =
            gate_amend(node, who, &amend, reply_with_settlement, call, request->arrived_us, &error);
    }
    if (status != GATE_ACCEPTED)
        services_fail(call, status, &error);
}

static void reply_with_renewal(void *call, const struct amendment *amendment)
{
    struct error error;
    int status = gate_explain_amendment(amendment, &error);
    if (status != 200) {
        services_fail(call, status, &error);
        return;
    }
    Sentinel__V1__RenewResponse response = SENTINEL__V1__RENEW_RESPONSE__INIT;
    response.id = spell_id(amendment->id);
    response.result = grpc_bytes(str_from(gate_result_name(amendment->result)));
    response.ticket = grpc_bytes(amendment->ticket);
    response.lease_ms = (uint64_t)amendment->lease_ms;
    grpc_reply(call, &response.base);
}

void limiter_renew(void *node, const struct grpc_request *request, struct grpc_call *call)
{
    const Sentinel__V1__RenewRequest *asked = request->message;
    const struct identity *who = services_admit(node, request, call);
    if (!who)
        return;
    struct amend_request amend = {.ticket = grpc_text(asked->ticket), .renew = true};
    struct error error;
    int status = 400;
    if (require("ticket", asked->ticket, &error))
        status =
            gate_amend(node, who, &amend, reply_with_renewal, call, request->arrived_us, &error);
    if (status != GATE_ACCEPTED)
        services_fail(call, status, &error);
}

static void reply_with_pause(void *call, int64_t for_ms, bool shared)
{
    Sentinel__V1__PauseResponse response = SENTINEL__V1__PAUSE_RESPONSE__INIT;
    response.for_ms = (uint64_t)for_ms;
    response.shared = shared;
    grpc_reply(call, &response.base);
}

void limiter_pause(void *node, const struct grpc_request *request, struct grpc_call *call)
{
    const Sentinel__V1__PauseRequest *asked = request->message;
    const struct identity *who = services_admit(node, request, call);
    if (!who)
        return;
    const struct pause_order order = {
        .client = grpc_text(asked->client),
        .key = grpc_text(asked->key),
        .has_key = asked->scope_case == SENTINEL__V1__PAUSE_REQUEST__SCOPE_KEY,
        .caller = grpc_text(asked->caller),
        .for_ms = (int64_t)MIN(asked->for_ms, INT64_MAX),
    };
    struct error error;
    int status = 400;
    if (require("client", asked->client, &error))
        status = gate_pause(node, who, &order, reply_with_pause, call, request->arrived_us, &error);
    if (status != GATE_ACCEPTED)
        services_fail(call, status, &error);
}
