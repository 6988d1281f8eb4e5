/* A probe is a ping, then twice a ping and three relayed ones. With a tenth of all packets lost, a
 * ping fails with chance 0.19 and a relayed one with 0.34, so one probe in 90,000 fails falsely:
 * even among 1,000 nodes, loss causes too few suspicions to show in the traffic. */
#include <math.h>

#include "gossip/core.h"

enum {
    ROUND_MS = 250,
    ROUNDS = 3,
    RELAYS = 3,
    SUSPICION_MIN_MS = 3000, /* up to ten nodes; then it grows with the time that news takes */
    SUSPICION_SPREAD = 4,    /* the longest, for one that nobody confirms, over the shortest */
    CHECK_TRIES = 4,
    CHECK_GAP_BEATS = 3,
    CHECKS_PER_BEAT_MAX = 64, /* so that the answers fit the socket's buffer */
};

void probe_slow_down(struct gossip *gossip)
{
    gossip->probe.slowdown = MIN(gossip->probe.slowdown + 1, SLOWDOWN_MAX);
}

static void ping(struct gossip *gossip, const struct peer *target, uint32_t number, size_t relays)
{
    Wire__Packet packet = WIRE__PACKET__INIT;
    packet.kind = WIRE__KIND__PING;
    packet.probe = number;
    send_packet(gossip, recipient_of(target), &packet);

    Wire__Record subject = record_of(target);
    packet.kind = WIRE__KIND__RELAY;
    packet.subject = &subject;
    const struct peer *first = relays ? peers_pick(gossip, target) : NULL;
    for (size_t i = 0; first && relays && i < gossip->ring_len; i++) {
        const struct peer *relay = gossip->ring[(first->ring_index + i) % gossip->ring_len];
        if (relay != target && relay->member.state == MEMBER_ALIVE) {
            send_packet(gossip, recipient_of(relay), &packet);
            relays--;
        }
    }
}

static void fail_probe(struct gossip *gossip, int64_t now_ms)
{
    /* If no relay answered either, the fault is more likely here than there. */
    if (!gossip->probe.receipted)
        probe_slow_down(gossip);
    probe_suspect(gossip, gossip->probe.target, gossip->self.instance, now_ms);
}

static void start_probe(struct gossip *gossip)
{
    gossip->probe.target =
        gossip->ring_len ? gossip->ring[gossip->probe.cursor++ % gossip->ring_len] : NULL;
    gossip->probe.number = gossip->probe.number % UINT32_MAX + 1;
    gossip->probe.receipted = false;
    gossip->probe.round = 0;
}

void probe_tick(struct gossip *gossip, int64_t now_ms)
{
    if (now_ms < gossip->probe.due_ms)
        return;
    if (++gossip->probe.round >= ROUNDS) {
        if (gossip->probe.target)
            fail_probe(gossip, now_ms);
        start_probe(gossip);
    }
    if (gossip->probe.target)
        ping(gossip, gossip->probe.target, gossip->probe.number, gossip->probe.round ? RELAYS : 0);
    gossip->probe.due_ms = now_ms + ROUND_MS * (1 + (int64_t)gossip->probe.slowdown);
}

static void receive_ack(struct gossip *gossip, const Wire__Packet *packet)
{
    if (*packet->origin) {
        const struct peer *origin = peers_find(gossip, str_from(packet->origin));
        Wire__Packet ack = WIRE__PACKET__INIT;
        ack.kind = WIRE__KIND__ACK;
        ack.probe = packet->probe;
        ack.subject = packet->sender;
        if (origin)
            send_packet(gossip, recipient_of(origin), &ack);
    } else if (packet->probe == gossip->probe.number && gossip->probe.target) {
        gossip->probe.target = NULL;
        gossip->probe.slowdown -= gossip->probe.slowdown > 0;
    }
}

void probe_receive(struct gossip *gossip, const Wire__Packet *packet, struct recipient sender)
{
    Wire__Packet reply = WIRE__PACKET__INIT;
    reply.probe = packet->probe;
    if (packet->kind == WIRE__KIND__PING) {
        reply.kind = WIRE__KIND__ACK;
        reply.origin = packet->origin;
        send_packet(gossip, sender, &reply);
    } else if (packet->kind == WIRE__KIND__RELAY) {
        reply.kind = WIRE__KIND__RECEIPT;
        if (packet->probe)
            send_packet(gossip, sender, &reply);
        reply.kind = WIRE__KIND__PING;
        reply.subject = packet->subject;
        reply.origin = packet->sender->name;
        send_packet(gossip,
                    (struct recipient){packet->subject->address, packet->subject->instance, NULL},
                    &reply);
    } else if (packet->kind == WIRE__KIND__RECEIPT) {
        gossip->probe.receipted |= packet->probe == gossip->probe.number;
    } else {
        receive_ack(gossip, packet);
    }
}

void probe_check(struct gossip *gossip, struct peer *peer)
{
    if (!peer->check.tries_left)
        peer->check.tries_left = CHECK_TRIES;
    if (list_is_empty(&peer->watch))
        list_push(&gossip->watched, &peer->watch);
}

static bool add_accuser(struct peer *peer, uint64_t accuser)
{
    for (size_t i = 0; i < peer->suspicion.accuser_count; i++)
        if (peer->suspicion.accusers[i] == accuser)
            return false;
    if (peer->suspicion.accuser_count == ACCUSERS_MAX)
        return false;
    peer->suspicion.accusers[peer->suspicion.accuser_count++] = accuser;
    return true;
}

void probe_suspect(struct gossip *gossip, struct peer *peer, uint64_t accuser, int64_t now_ms)
{
    if (peer->member.state == MEMBER_ALIVE) {
        gossip->counters.suspicions++;
        peers_settle(gossip, peer, MEMBER_SUSPECT, now_ms);
        probe_check(gossip, peer);
        /* Its refutation usually comes first, and spares it a ping from every node. */
        if (accuser != gossip->self.instance)
            peer->check.beats_left = CHECK_GAP_BEATS;
    }
    if (!accuser)
        peer->suspicion.condemned = true;
    else if (add_accuser(peer, accuser))
        news_add(gossip, peer);
}

/* Lifeguard's rule: it shrinks, by the logarithm, as independent probes confirm the suspicion. */
static double suspicion_ms(const struct gossip *gossip, const struct peer *peer)
{
    double shortest_ms = SUSPICION_MIN_MS * fmax(1, log10((double)gossip->ring_len + 1));
    size_t possible = MIN(ACCUSERS_MAX, 1 + gossip->ring_len - gossip->suspect_count);
    if (peer->suspicion.condemned || peer->suspicion.accuser_count >= possible)
        return shortest_ms;
    double confirmed = log(peer->suspicion.accuser_count) / log((double)possible);
    return shortest_ms * (SUSPICION_SPREAD - (SUSPICION_SPREAD - 1) * confirmed);
}

/* Returns whether it sent a ping. */
static bool advance_check(struct gossip *gossip, struct peer *peer)
{
    if (!peer->check.tries_left || (peer->check.beats_left && --peer->check.beats_left))
        return false;
    ping(gossip, peer, 0, peer->check.tries_left < CHECK_TRIES);
    peer->check.tries_left--;
    peer->check.beats_left = CHECK_GAP_BEATS;
    return true;
}

void probe_beat(struct gossip *gossip, int64_t now_ms)
{
    size_t checks = 0;
    LIST_EACH (link, &gossip->watched) {
        struct peer *peer = CONTAINER_OF(link, struct peer, watch);
        if (checks < CHECKS_PER_BEAT_MAX)
            checks += advance_check(gossip, peer);

        if (peer->member.state != MEMBER_SUSPECT) {
            if (!peer->check.tries_left)
                list_remove(link);
        } else if (peer->suspicion.beats++ * BEAT_MS >= suspicion_ms(gossip, peer) &&
                   !peer->check.tries_left) {
            gossip->counters.deaths++;
            news_add(gossip, peer);
            peers_settle(gossip, peer, MEMBER_DEAD, now_ms);
        }
    }
}
