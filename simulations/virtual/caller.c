/* Callers that do more than one check: they wait, hang up, retry, renew, settle, crash and pause.
 * An answer arrives where the engine may not be called, so each next step is an event. */
#include "base/mem.h"
#include "simulations/virtual/world.h"

enum { RETRY_AFTER_MS = 20, REPEAT_AFTER_MS = 50 };

struct caller {
    struct list link;
    struct world *world;
    const struct flow *flow;
    struct outcall first, retry;
    struct outcall *call; /* the one that is being asked, and then the one whose ticket it holds */
    struct buf idempotency_key, ticket;
    bool loses_reply, crashes, is_waiting;
    int64_t renewed_ms; /* when it last asked */
};

static void after(struct caller *caller, int64_t delay_ms, event_fn *happen)
{
    struct agenda *agenda = &caller->world->agenda;
    agenda_add(agenda, agenda->now_us + delay_ms * 1000, event_new(happen, caller, 0, STR("")));
}

static void keep_ticket(struct caller *caller, struct str ticket)
{
    caller->ticket.len = 0;
    buf_add(&caller->ticket, ticket);
}

static void on_amended(void *context, const struct amendment *amendment)
{
    struct caller *caller = context;
    provider_amend(caller->world->provider, caller->call, amendment,
                   amendment->renew ? caller->renewed_ms : world_now_ms(caller->world));
    if (amendment->ticket.len)
        keep_ticket(caller, amendment->ticket);
}

static void amend(struct caller *caller, bool renew)
{
    const struct client *client = caller->flow->client;
    struct virtual_node *node = world_balance(caller->world, &caller->call->arrival);
    if (!node)
        return;
    struct amend_request request = {.ticket = buf_str(&caller->ticket), .renew = renew};
    for (size_t i = 0; !renew && i < client->unit_count; i++)
        request.costs[request.cost_count++] =
            (struct check_cost){client->units[i], caller->flow->settled_costs[i]};
    struct error error;
    if (engine_amend(node->engine, &request, on_amended, caller, node_clock_us(node), &error) ==
        ENGINE_INVALID)
        record_violation(caller->world->stage.record, world_now_ms(caller->world), "answered",
                         "%s refused a ticket: %s", node->name, error.message);
    node_turn(node);
}

/* Every ticket is settled twice, through the balancer, as by a caller that lost the first reply. */
static void settle(struct event *event)
{
    struct caller *caller = event->subject;
    if (!caller->call->is_settled)
        after(caller, REPEAT_AFTER_MS, settle);
    caller->call->is_settled = true;
    amend(caller, false);
}

static void renew(struct event *event)
{
    struct caller *caller = event->subject;
    if (caller->call->is_settled)
        return;
    after(caller, caller->flow->renew_ms, renew);
    caller->renewed_ms = world_now_ms(caller->world);
    amend(caller, true);
}

static void hang_up(struct event *event)
{
    struct caller *caller = event->subject;
    struct virtual_node *node = &caller->world->nodes[caller->call->node];
    /* An earlier event may be the first call's, while the retry waits. */
    if (!caller->is_waiting ||
        world_now_ms(caller->world) < caller->call->asked_ms + caller->flow->hang_up_ms)
        return;
    caller->call->hung_up_ms = world_now_ms(caller->world);
    engine_cancel(node->engine, caller);
    node_turn(node);
}

static event_fn ask;

static void on_decided(void *context, const struct decision *decision)
{
    struct caller *caller = context;
    struct world *world = caller->world;
    caller->is_waiting = false;
    if (world->nodes[caller->call->node].is_crashing) {
        provider_lose(caller->call);
        return;
    }
    provider_answer(world->provider, caller->call, decision, world_now_ms(world));
    if (decision->replayed)
        caller->call = &caller->first;
    if (caller->loses_reply && !decision->fault) {
        caller->loses_reply = false;
        caller->retry = (struct outcall){caller->first.arrival, .repeats = &caller->first};
        caller->call = &caller->retry;
        after(caller, RETRY_AFTER_MS, ask);
    } else if (decision->ticket.len && !caller->crashes) {
        keep_ticket(caller, decision->ticket);
        after(caller, caller->flow->lasts_ms, settle);
        if (caller->flow->renew_ms)
            after(caller, caller->flow->renew_ms, renew);
    }
}

static void on_paused(void *context, int64_t for_ms, bool shared)
{
    struct caller *caller = context;
    int64_t now_ms = world_now_ms(caller->world);
    if (!caller->world->nodes[caller->call->node].is_crashing)
        provider_pause(caller->world->provider, caller->call, shared, now_ms, now_ms + for_ms);
}

static void check(struct caller *caller, struct virtual_node *node)
{
    const struct flow *flow = caller->flow;
    struct outcall *call = caller->call;
    struct traffic_request request;
    traffic_request(caller->world->scenario, call->arrival.flow, call->arrival.key, &request);
    request.check.idempotency_key = buf_str(&caller->idempotency_key);
    provider_ask(caller->world->provider, call);
    caller->is_waiting = true;
    if (engine_submit(node->engine, flow->client, &request.check, on_decided, caller,
                      node_clock_us(node), &(struct error){0}) != ENGINE_ACCEPTED) {
        provider_lose(call);
        caller->is_waiting = false;
    } else if (flow->hang_up_ms) {
        after(caller, flow->hang_up_ms, hang_up);
    }
}

static void ask(struct event *event)
{
    struct caller *caller = event->subject;
    const struct flow *flow = caller->flow;
    struct virtual_node *node = world_balance(caller->world, &caller->call->arrival);
    if (!node)
        return;
    caller->call->node = node->index;
    caller->call->asked_ms = world_now_ms(caller->world);
    if (flow->pause_ms)
        engine_pause(node->engine, flow->client, flow->key, flow->pause_ms, on_paused, caller,
                     node_clock_us(node), &(struct error){0});
    else
        check(caller, node);
    node_turn(node);
}

void caller_start(struct world *world, const struct arrival *arrival)
{
    const struct flow *flow = &world->scenario->flows[arrival->flow];
    struct caller *caller = mem_alloc(sizeof *caller);
    *caller = (struct caller){.world = world, .flow = flow, .first.arrival = *arrival};
    caller->call = &caller->first;
    caller->loses_reply = rng_below(&world->rng, 100) < flow->lost_percent;
    caller->crashes = rng_below(&world->rng, 100) < flow->crash_percent;
    if (flow->lost_percent)
        buf_add_decimal(&caller->idempotency_key, rng_next(&world->rng));
    list_push(&world->callers, &caller->link);
    after(caller, 0, ask);
}

void callers_free(struct world *world)
{
    LIST_EACH (link, &world->callers) {
        struct caller *caller = CONTAINER_OF(link, struct caller, link);
        buf_free(&caller->idempotency_key);
        buf_free(&caller->ticket);
        free(caller);
    }
}
