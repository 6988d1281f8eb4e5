#include "node/api/gate.h"

#include "node/node.h"
#include "node/parts/audit.h"
#include "node/parts/policies.h"

static const int statuses[] = {[ENGINE_ACCEPTED] = GATE_ACCEPTED,
                               [ENGINE_INVALID] = 400,
                               [ENGINE_FORBIDDEN] = 403,
                               [ENGINE_OVERLOADED] = 503};

static bool bind_caller(const struct identity *who, struct str *caller, struct error *error)
{
    if (!who->caller.len)
        return true;
    if (caller->len && !str_equal(*caller, who->caller))
        return error_field(error, "caller", "this key is bound to \"%.*s\"", STR_ARG(who->caller));
    *caller = who->caller;
    return true;
}

static bool has_policies(const struct node *node, struct error *error)
{
    return policies_ready(node->policies) ||
           error_set(error, "this node is still waiting for its policies");
}

int gate_find_client(const struct node *node, const struct identity *who, struct str name,
                     const struct client **client, struct error *error)
{
    if (!access_covers(who, name, error))
        return 403;
    *client = catalog_find(policies_catalog(node->policies), name);
    if (*client)
        return GATE_ACCEPTED;
    if (!has_policies(node, error))
        return 503;
    error_field(error, "client", "there is no client named \"%.*s\"", STR_ARG(name));
    return 404;
}

int gate_check(struct node *node, const struct identity *who, struct str client,
               struct check_request *request, decision_fn *done, void *context, int64_t now_us,
               struct error *error)
{
    const struct client *found = NULL;
    int status = gate_find_client(node, who, client, &found, error);
    if (status != GATE_ACCEPTED)
        return status;
    if (!bind_caller(who, &request->caller, error))
        return 403;
    return statuses[engine_submit(node->engine, found, request, done, context, now_us, error)];
}

int gate_amend(struct node *node, const struct identity *who, struct amend_request *request,
               amendment_fn *done, void *context, int64_t now_us, struct error *error)
{
    if (!has_policies(node, error))
        return 503;
    request->client = who->client;
    return statuses[engine_amend(node->engine, request, done, context, now_us, error)];
}

int gate_pause(struct node *node, const struct identity *who, const struct pause_order *order,
               pause_fn *done, void *context, int64_t now_us, struct error *error)
{
    const struct client *client = NULL;
    int status = gate_find_client(node, who, order->client, &client, error);
    if (status != GATE_ACCEPTED)
        return status;
    struct str caller = order->caller;
    if (!bind_caller(who, &caller, error))
        return 403;
    /* A caller whose variable was empty must not stop every other key. */
    if (order->has_key && !order->key.len) {
        error_field(error, "key", "is empty; leave it out to pause the whole client");
        return 400;
    }
    if (!check_text("key", order->key, POLICY_KEY_MAX, error) ||
        !check_text("caller", caller, CHECK_LABEL_MAX, error))
        return 400;
    enum engine_intake intake =
        engine_pause(node->engine, client, order->key, order->for_ms, done, context, now_us, error);
    if (intake == ENGINE_ACCEPTED && node->audit)
        audit_record_pause(node->audit, client, order->key, caller, who->name,
                           MIN(order->for_ms, ENGINE_PAUSE_MAX_MS));
    return statuses[intake];
}

int gate_explain_fault(enum check_fault fault, struct error *error)
{
    switch (fault) {
    case FAULT_IN_PROGRESS:
        error_field(error, "idempotency_key", "an earlier check with this key is still undecided");
        return 409;
    case FAULT_KEY_REUSED:
        error_field(error, "idempotency_key", "was used for a different check");
        return 422;
    default:
        error_set(error, "the wait was ended, with nothing spent, because the caller closed its "
                         "side of the connection");
        return 408;
    }
}

int gate_explain_amendment(const struct amendment *amendment, struct error *error)
{
    if (!amendment->renew)
        return 200;
    switch (amendment->result) {
    case AMEND_SETTLED:
        error_field(error, "ticket", "has been settled, so it holds no lease");
        return 409;
    case AMEND_LAPSED:
        error_field(error, "ticket", "its lease has run out, and another caller may hold it");
        return 409;
    case AMEND_UNAVAILABLE:
        error_set(error, "this node cannot renew the lease without Redis");
        return 503;
    default:
        return 200;
    }
}

const char *gate_result_name(enum amend_result result)
{
    static const char *const names[] = {[AMEND_APPLIED] = "applied",
                                        [AMEND_DEFERRED] = "deferred",
                                        [AMEND_SETTLED] = "already_settled",
                                        [AMEND_LAPSED] = "lapsed",
                                        [AMEND_UNAVAILABLE] = "unavailable"};
    return names[result];
}
