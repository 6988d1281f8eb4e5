/* Gossip packets, through membership to the engine's roster. Each piece is a byte that says who
 * sends it and how, and then a packet, or a payload to be sealed with the cluster's secret. */
#include <stdlib.h>

#include "node/parts/membership.h"
#include "tests/fuzz/workload.h"

enum manner { SEALED, KNOCK, RAW, THEN_WAIT };
enum { SENDERS = 4, WAIT_STEPS = 16, STEP_US = 500 * 1000 };

struct target {
    struct workload workload;
    struct gossip *gossip;
    struct membership *membership;
    struct seal senders[SENDERS];
};

static void on_send(void *context, const char *address, struct str packet)
{
    (void)context;
    assert(strlen(address) <= GOSSIP_ADDRESS_MAX);
    assert(packet.len >= SEAL_OVERHEAD && packet.len <= SEAL_PACKET_MAX);
}

static void step(struct target *target)
{
    int64_t now_ms = (fuzz_now_us += STEP_US) / 1000;
    gossip_tick(target->gossip, now_ms);
    engine_tick(target->workload.engine, fuzz_now_us);
    membership_turn(target->membership, &(struct node_facts){0}, now_ms);
}

static void deliver(struct target *target, struct str piece)
{
    uint8_t choice = fuzz_byte(&piece);
    enum manner manner = choice / SENDERS % (THEN_WAIT + 1);
    char packet[SEAL_PACKET_MAX];
    if (manner != RAW) {
        uint64_t to = manner == KNOCK ? 0 : gossip_status(target->gossip).self->instance;
        piece.len = MIN(piece.len, SEAL_PAYLOAD_MAX);
        piece =
            (struct str){packet, seal_wrap(&target->senders[choice % SENDERS], to, piece, packet)};
    }
    gossip_receive(target->gossip, "a2", piece, fuzz_now_us / 1000);
    for (int steps = manner == THEN_WAIT ? WAIT_STEPS : 1; steps; steps--)
        step(target);
}

void fuzz_one(struct str input)
{
    static const struct seal_keys keys = {.count = 1};
    struct target target;
    for (size_t i = 0; i < SENDERS; i++)
        target.senders[i] = (struct seal){.keys = keys, .instance = i + 1};
    workload_open(&target.workload, (struct engine_host){0});
    workload_set_clients(&target.workload, fuzz_clients());
    const struct gossip_options options = {"n1", "a1", &keys, .seed = 1, .send = on_send};
    target.gossip = gossip_new(&options, fuzz_now_us / 1000);
    target.membership = membership_new("n1", target.workload.engine, target.gossip);

    while (input.len)
        deliver(&target, fuzz_piece(&input));

    size_t count;
    free(membership_list(target.membership, &count));
    struct headcount cluster = engine_status(target.workload.engine).cluster;
    assert(cluster.live == gossip_status(target.gossip).live && cluster.live <= cluster.roster);
    gossip_leave(target.gossip);
    membership_free(target.membership);
    gossip_free(target.gossip);
    workload_close(&target.workload);
}
