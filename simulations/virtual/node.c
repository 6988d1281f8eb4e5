#include <assert.h>

#include "base/clock.h"
#include "base/mem.h"
#include "simulations/virtual/world.h"

enum {
    BYTES_PER_COUNTER = 4096,  /* more than the largest takes */
    BACKLOG_PACKETS_MAX = 200, /* what a socket's buffer holds */
    LEDGER_SLACK = 16 * 1024,  /* small, so that faults often meet a rewrite */
    TURN_US = 20,
};

/* A check on its way through the engine. */
struct pending {
    struct virtual_node *node;
    struct inquiry *inquiry;
};

static int64_t node_clock_ms(const struct virtual_node *node)
{
    return node_clock_us(node) / 1000;
}

bool node_defers(struct virtual_node *node, const struct event *event)
{
    if (node->is_paused)
        list_push(&node->backlog,
                  &event_new(event->happen, node, event->tag, event_bytes(event))->link);
    return node->is_paused;
}

static void on_packet(struct event *event)
{
    struct virtual_node *node = event->subject;
    if (!node->gossip || (node->is_paused && node->backlog_packets++ >= BACKLOG_PACKETS_MAX) ||
        node_defers(node, event))
        return;
    gossip_receive(node->gossip, node->world->nodes[event->tag].name, event_bytes(event),
                   node_clock_ms(node));
    node_turn(node);
}

static bool chance(struct rng *rng, int64_t percent)
{
    return percent && (int64_t)rng_below(rng, 100) < percent;
}

static void send_packet(void *context, const char *address, struct str packet)
{
    struct virtual_node *node = context;
    struct world *world = node->world;
    const struct situation *situation = world->situation;
    size_t to = strtoul(address + 1, NULL, 10) - 1;
    if (situation->unreachable[node->index] & node_bit(to) ||
        chance(&world->rng, situation->loss_percent))
        return;
    for (int copies = 1 + chance(&world->rng, situation->duplicate_percent); copies; copies--) {
        int64_t delay_us =
            (int64_t)rng_below(&world->rng, (uint64_t)situation->delay_ms * 1000 + 1);
        agenda_add(&world->agenda, world->agenda.now_us + world_latency_us(&world->rng) + delay_us,
                   event_new(on_packet, &world->nodes[to], node->index, packet));
    }
}

static void save_page(void *context, struct str page)
{
    struct virtual_node *node = context;
    if (!node->is_crashing)
        item_add(&node->ledger.pages, page);
}

static void tend_ledger(struct virtual_node *node)
{
    if (engine_is_rewriting(node->engine))
        return;
    if (node->ledger.obsolete) {
        buf_drop(&node->ledger.pages, node->ledger.obsolete);
        node->ledger.obsolete = 0;
        node->ledger.rewrite_at = 4 * node->ledger.pages.len;
    } else if (node->ledger.pages.len > node->ledger.rewrite_at + LEDGER_SLACK) {
        node->ledger.obsolete = node->ledger.pages.len;
        engine_rewrite(node->engine);
    }
}

static void start_gossip(struct virtual_node *node)
{
    struct world *world = node->world;
    const struct gossip_options options = {
        node->name, node->name, &world->keys, rng_next(&world->rng), send_packet, node,
    };
    node->gossip = gossip_new(&options, node_clock_ms(node));
    const char *seeds[NODES_MAX];
    for (size_t i = 0; i < world->scenario->node_count; i++)
        seeds[i] = world->nodes[i].name;
    gossip_set_seeds(node->gossip, seeds, world->scenario->node_count, node_clock_ms(node));
}

/* Room for every counter, and little more, since the engine sweeps all the room that it has. */
static size_t table_size(const struct scenario *scenario)
{
    size_t counters = 256;
    for (size_t i = 0; i < scenario->flow_count; i++)
        counters += scenario->flows[i].keys * scenario->flows[i].client->limit_count;
    return counters * BYTES_PER_COUNTER;
}

static void start_engine(struct virtual_node *node)
{
    struct world *world = node->world;
    const struct scenario *scenario = world->scenario;
    const struct engine_options options = {
        .name = node->name,
        .cluster = "sentinel",
        .address = scenario->has_gossip ? node->name : NULL,
        .joins = scenario->has_gossip,
        .min_nodes = scenario->min_nodes,
        .redis_timeout_ms = scenario->redis_timeout_ms,
        .memory_max = table_size(scenario),
    };
    struct engine_host host = {.context = node, .seed = rng_next(&world->rng), .save = save_page};
    if (scenario->has_redis) {
        host.lane_count = 1;
        host.connect = connection_open;
        host.send = connection_send;
        host.disconnect = connection_close;
    }
    node->engine = engine_create(&options, &host, node_clock_us(node));
    struct error error;
    for (struct str rest = buf_str(&node->ledger.pages); rest.len;)
        if (!engine_load(node->engine, item_take(&rest), node_clock_us(node), &error))
            record_violation(world->stage.record, world_now_ms(world), "ledger", "%s",
                             error.message);
    engine_set_policies(node->engine, scenario->policies.clients);
}

void node_start(struct virtual_node *node)
{
    node->starts_again = node->is_leaving;
    if (node->engine)
        return;
    start_engine(node);
    if (node->world->scenario->has_gossip)
        start_gossip(node);
    node->membership = membership_new(node->name, node->engine, node->gossip);
    node->alarm_us = CLOCK_NEVER;
    node_turn(node);
}

static void stop(struct virtual_node *node)
{
    membership_free(node->membership);
    gossip_free(node->gossip);
    engine_destroy(node->engine, node_clock_us(node));
    node->membership = NULL;
    node->gossip = NULL;
    node->engine = NULL;
    node->ledger.obsolete = 0;
    node->is_paused = node->is_leaving = false;
    for (struct list *link; (link = list_pop(&node->backlog));)
        free(CONTAINER_OF(link, struct event, link));
    node->backlog_packets = 0;
}

static void on_exited(struct event *event)
{
    struct virtual_node *node = event->subject;
    if (node->starts_again)
        node_start(node);
}

static void exit_node(struct virtual_node *node)
{
    struct agenda *agenda = &node->world->agenda;
    if (node->gossip)
        gossip_leave(node->gossip);
    stop(node);
    agenda_add(agenda, agenda->now_us, event_new(on_exited, node, 0, STR("")));
}

void node_crash(struct virtual_node *node)
{
    /* The engine has only an orderly end, so what it saves and answers there is thrown away. */
    node->is_crashing = true;
    if (node->engine)
        stop(node);
    node->is_crashing = node->starts_again = false;
}

void node_leave(struct virtual_node *node)
{
    node_resume(node);
    node->starts_again = false;
    if (!node->engine)
        return;
    node->is_leaving = true;
    engine_leave(node->engine, node_clock_us(node));
    node_turn(node);
}

void node_pause(struct virtual_node *node)
{
    /* One that was restarting gets there at once, so that there is a process to pause. */
    if (node->starts_again) {
        if (node->engine)
            exit_node(node);
        node_start(node);
    }
    node->is_paused = node->engine != NULL;
}

void node_resume(struct virtual_node *node)
{
    if (!node->is_paused)
        return;
    /* A real loop reads all that has arrived before it takes its turn. */
    node->is_paused = false;
    node->is_catching_up = true;
    for (struct list *link; (link = list_pop(&node->backlog));) {
        struct event *event = CONTAINER_OF(link, struct event, link);
        event->happen(event);
        free(event);
    }
    node->is_catching_up = false;
    node->backlog_packets = 0;
    node_turn(node);
}

static void on_alarm(struct event *event)
{
    struct virtual_node *node = event->subject;
    if (node->alarm_us != node->world->agenda.now_us)
        return;
    node->alarm_us = CLOCK_NEVER;
    node_turn(node);
}

void node_turn(struct virtual_node *node)
{
    if (!node->engine || node->is_paused || node->is_catching_up)
        return;
    int64_t now_us = node_clock_us(node);
    if (node->gossip && gossip_deadline_ms(node->gossip) <= now_us / 1000)
        gossip_tick(node->gossip, now_us / 1000);
    tend_ledger(node);
    int64_t due_us = engine_tick(node->engine, now_us);
    membership_turn(node->membership, &(struct node_facts){0}, now_us / 1000);
    if (engine_has_left(node->engine)) {
        exit_node(node);
        return;
    }

    int64_t gossip_due_ms = node->gossip ? gossip_deadline_ms(node->gossip) : CLOCK_NEVER;
    if (gossip_due_ms <= due_us / 1000)
        due_us = gossip_due_ms * 1000;
    struct agenda *agenda = &node->world->agenda;
    int64_t alarm_us = agenda->now_us + MAX(due_us - now_us, TURN_US);
    if (alarm_us < node->alarm_us) {
        node->alarm_us = alarm_us;
        agenda_add(agenda, alarm_us, event_new(on_alarm, node, 0, STR("")));
    }
}

static void on_decided(void *context, const struct decision *decision)
{
    struct pending *pending = context;
    const struct virtual_node *node = pending->node;
    struct world *world = node->world;
    struct answer answer = {
        .node = node->index,
        .source = decision->source,
        .reason = decision->reason,
        .allowed = decision->allowed,
        .at_once = node->is_submitting,
        .cluster = engine_status(node->engine).cluster,
        .standing_count = decision->standing_count,
    };
    for (size_t i = 0; i < decision->standing_count; i++) {
        answer.standings[i].size = decision->standings[i].size;
        answer.standings[i].remaining = decision->standings[i].remaining;
    }
    if (node->is_crashing)
        judge_lose(world->stage.judge, pending->inquiry, node->index, world_now_ms(world));
    else
        judge_answer(world->stage.judge, pending->inquiry, &answer, world_now_ms(world));
    free(pending);
}

void node_check(struct virtual_node *node, const struct arrival *arrival, bool peek)
{
    assert(node_is_ready(node));
    struct world *world = node->world;
    struct traffic_request request;
    traffic_request(world->scenario, arrival->flow, arrival->key, &request);
    request.check.peek = peek;
    struct pending *pending = mem_alloc(sizeof *pending);
    *pending =
        (struct pending){node, judge_ask(world->stage.judge, arrival, peek, world_now_ms(world))};

    struct error error;
    node->is_submitting = true;
    if (engine_submit(node->engine, world->scenario->flows[arrival->flow].client, &request.check,
                      on_decided, pending, node_clock_us(node), &error) != ENGINE_ACCEPTED) {
        judge_lose(world->stage.judge, pending->inquiry, node->index, world_now_ms(world));
        free(pending);
    }
    node->is_submitting = false;
    node_turn(node);
}
