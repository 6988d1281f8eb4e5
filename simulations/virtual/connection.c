/* Like TCP, it keeps order, and delivers what was sent even after the sender has hung up. */
#include "base/mem.h"
#include "simulations/virtual/world.h"

/* The event's tag holds both the connection's number and its Redis's boot. */
enum { BOOT_BITS = 16 };

static uint64_t tag_of(const struct connection *connection)
{
    return connection->number << BOOT_BITS | connection->redis_boot;
}

static void carry(struct virtual_node *node, int64_t *last_us, struct event *event)
{
    struct world *world = node->world;
    int64_t at_us = world->agenda.now_us + world_latency_us(&world->rng) +
                    world->situation->redis_delay_ms * 1000 / 2;
    *last_us = MAX(*last_us, at_us);
    agenda_add(&world->agenda, *last_us, event);
}

static bool is_current(const struct event *event)
{
    const struct connection *connection = &((struct virtual_node *)event->subject)->connection;
    return connection->is_open && event->tag == tag_of(connection);
}

static bool gets_through(const struct event *event)
{
    struct virtual_node *node = event->subject;
    const struct situation *situation = node->world->situation;
    uint64_t number = event->tag >> BOOT_BITS;
    if (situation->redis_silent || (situation->redis_cut & node_bit(node->index)))
        node->connection.broken = MAX(node->connection.broken, number);
    return number > node->connection.broken;
}

/* The engine's side of an event that has reached its machine. */
static void on_failed(struct event *event)
{
    struct virtual_node *node = event->subject;
    if (!is_current(event) || node_defers(node, event))
        return;
    engine_failed(node->engine, 0, "the connection was refused or reset", node_clock_us(node));
    node_turn(node);
}

static void on_answered(struct event *event)
{
    struct virtual_node *node = event->subject;
    if (!is_current(event) || node_defers(node, event))
        return;
    struct script_reply reply = {0};
    for (struct str rest = event_bytes(event); rest.len; item_take(&rest))
        reply.count++;
    if (reply.count) {
        struct str *items = mem_resize(NULL, reply.count, sizeof *items);
        struct str rest = event_bytes(event);
        for (size_t i = 0; i < reply.count; i++)
            items[i] = item_take(&rest);
        reply.items = items;
        engine_replied(node->engine, 0, reply, node_clock_us(node));
        free(items);
    } else {
        engine_connected(node->engine, 0, node_clock_us(node));
    }
    node_turn(node);
}

static void on_reaching_node(struct event *event)
{
    if (gets_through(event))
        on_answered(event);
}

static void send_back(const struct event *request, event_fn *happen, struct str bytes)
{
    struct virtual_node *node = request->subject;
    if (is_current(request))
        carry(node, &node->connection.down_us, event_new(happen, node, request->tag, bytes));
}

/* A request without bytes is the handshake, and so is its answer. */
static void on_reaching_redis(struct event *event)
{
    struct world *world = ((struct virtual_node *)event->subject)->world;
    if (!gets_through(event))
        return;
    if (world->situation->redis_stopped || event->tag % (1 << BOOT_BITS) != world->redis_boot) {
        send_back(event, on_failed, STR(""));
        return;
    }
    struct error error;
    world->scratch.len = 0;
    if (!event->len || virtual_redis_call(world->redis, event_bytes(event), world->agenda.now_us,
                                          &world->scratch, &error)) {
        send_back(event, on_reaching_node, buf_str(&world->scratch));
    } else {
        record_violation(world->stage.record, world_now_ms(world), "script", "%s", error.message);
        world->stage.is_broken = true;
    }
}

static void send_up(struct virtual_node *node, struct str bytes)
{
    carry(node, &node->connection.up_us,
          event_new(on_reaching_redis, node, tag_of(&node->connection), bytes));
}

void connection_open(void *context, size_t lane)
{
    (void)lane;
    struct virtual_node *node = context;
    node->connection = (struct connection){
        .number = node->connection.number + 1,
        .redis_boot = node->world->redis_boot,
        .is_open = true,
        .broken = node->connection.broken,
    };
    send_up(node, STR(""));
}

void connection_send(void *context, size_t lane, const struct script_call *call)
{
    (void)lane;
    struct virtual_node *node = context;
    struct buf *bytes = &node->world->scratch;
    bytes->len = 0;
    item_add(bytes, call->argument);
    for (size_t i = 0; i < call->key_count; i++)
        item_add(bytes, call->keys[i]);
    send_up(node, buf_str(bytes));
}

void connection_close(void *context, size_t lane)
{
    (void)lane;
    ((struct virtual_node *)context)->connection.is_open = false;
}

void connection_reset(struct virtual_node *node)
{
    const struct event notice = {.subject = node, .tag = tag_of(&node->connection)};
    if (gets_through(&notice))
        send_back(&notice, on_failed, STR(""));
}
