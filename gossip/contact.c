/* Each second a node knocks at one seed and two lost members at most, so redialling for ever costs
 * the same in a cluster of any size or history. One answer is enough: it starts a state exchange,
 * which names everyone on the far side. */
#include <assert.h>
#include <stdio.h>

#include "base/mem.h"
#include "gossip/core.h"

enum {
    REDIAL_MS = 1000,
    SYNC_MS = 5000,
    SYNC_PER_PEER_MS = 100, /* a table grows with the cluster, so it is asked for less often */
    SYNC_GAP_MS = 1000,
    RIVAL_REDIALS = 5,
};

void contact_knock(struct gossip *gossip, const char *address)
{
    send_kind(gossip, (struct recipient){.address = address}, WIRE__KIND__PING);
}

static bool is_taken(const struct gossip *gossip, const char *address)
{
    for (size_t i = 0; i < gossip->ring_len; i++)
        if (strcmp(gossip->ring[i]->member.address, address) == 0)
            return true;
    return strcmp(gossip->self.address, address) == 0;
}

/* A node that is alone tries them all. */
static void redial_seeds(struct gossip *gossip)
{
    for (size_t i = 0; i < gossip->contact.seed_count; i++) {
        size_t index = gossip->contact.seed_cursor++ % gossip->contact.seed_count;
        if (is_taken(gossip, gossip->contact.seeds[index]))
            continue;
        contact_knock(gossip, gossip->contact.seeds[index]);
        if (gossip->ring_len)
            return;
    }
}

/* The recently lost are drawn apart, so that a long history does not slow a fresh heal. */
static void redial_lost(struct gossip *gossip, int64_t now_ms)
{
    struct draw {
        const struct peer *peer;
        size_t candidates;
    } draws[2] = {0};
    LIST_EACH (link, &gossip->gone) {
        const struct peer *peer = CONTAINER_OF(link, struct peer, gone);
        if (peer->member.state != MEMBER_DEAD && peer->member.state != MEMBER_STRANGER)
            continue;
        struct draw *draw = &draws[now_ms - peer->since_ms < GOSSIP_LISTED_MS];
        if (rng_below(&gossip->rng, ++draw->candidates) == 0)
            draw->peer = peer;
    }
    for (size_t i = 0; i < COUNT_OF(draws); i++)
        if (draws[i].peer)
            contact_knock(gossip, draws[i].peer->member.address);
}

static uint64_t fingerprint(const struct member *member)
{
    return rng_next(&(struct rng){hash_stable(str_from(member->name)) + member->incarnation});
}

static uint64_t digest(const struct gossip *gossip)
{
    uint64_t sum = fingerprint(&gossip->self);
    for (size_t i = 0; i < gossip->ring_len; i++)
        sum += fingerprint(&gossip->ring[i]->member);
    return sum;
}

static void send_sync(struct gossip *gossip, struct recipient to, bool reciprocal)
{
    Wire__Packet packet = WIRE__PACKET__INIT;
    packet.kind = WIRE__KIND__SYNC;
    packet.digest = digest(gossip);
    packet.reciprocal = reciprocal;
    send_packet(gossip, to, &packet);
}

void contact_answer_sync(struct gossip *gossip, const Wire__Packet *packet, struct recipient sender,
                         int64_t now_ms)
{
    if (packet->digest == digest(gossip))
        return;
    if (!packet->reciprocal)
        send_sync(gossip, sender, true);
    send_table(gossip, sender, now_ms);
}

void contact_sync_soon(struct gossip *gossip)
{
    gossip->contact.sync_ms = gossip->contact.synced_ms + SYNC_GAP_MS;
}

void contact_greet(struct gossip *gossip, struct recipient sender, bool is_new, int64_t now_ms)
{
    if (is_new && now_ms - gossip->contact.synced_ms >= SYNC_GAP_MS) {
        gossip->contact.synced_ms = now_ms;
        send_sync(gossip, sender, false);
    } else {
        /* It did not act on the knock, so this is the first that it hears of this node. */
        send_kind(gossip, sender, WIRE__KIND__NEWS);
    }
    if (is_new)
        contact_sync_soon(gossip);
}

void contact_meet_rival(struct gossip *gossip, const Wire__Record *record)
{
    (void)snprintf(gossip->rival.address, sizeof gossip->rival.address, "%s", record->address);
    gossip->rival.instance = record->instance;
    gossip->rival.redials_left = record->state == MEMBER_ALIVE ? RIVAL_REDIALS : 0;
}

void contact_tick(struct gossip *gossip, int64_t now_ms)
{
    if (now_ms >= gossip->contact.redial_ms) {
        gossip->contact.redial_ms = now_ms + REDIAL_MS;
        redial_seeds(gossip);
        redial_lost(gossip, now_ms);
        if (gossip->rival.redials_left) {
            gossip->rival.redials_left--;
            contact_knock(gossip, gossip->rival.address);
        }
    }
    if (now_ms >= gossip->contact.sync_ms) {
        int64_t period_ms = MAX(SYNC_MS, SYNC_PER_PEER_MS * (int64_t)gossip->ring_len);
        gossip->contact.sync_ms = now_ms + period_ms;
        const struct peer *peer = peers_pick(gossip, NULL);
        if (peer) {
            gossip->contact.synced_ms = now_ms;
            send_sync(gossip, recipient_of(peer), false);
        }
    }
}

void gossip_set_seeds(struct gossip *gossip, const char *const *addresses, size_t count,
                      int64_t now_ms)
{
    assert(count <= GOSSIP_SEEDS_MAX);
    free(gossip->contact.seeds);
    gossip->contact.seeds = count ? mem_alloc(count * sizeof *gossip->contact.seeds) : NULL;
    gossip->contact.seed_count = count;
    for (size_t i = 0; i < count; i++)
        (void)snprintf(gossip->contact.seeds[i], sizeof *gossip->contact.seeds, "%s", addresses[i]);
    gossip->contact.redial_ms = now_ms;
}

void gossip_introduce(struct gossip *gossip, struct str name, struct str address, int64_t now_ms)
{
    if (!member_text_is_valid(name, GOSSIP_NAME_MAX) ||
        !member_text_is_valid(address, GOSSIP_ADDRESS_MAX) ||
        str_equal(name, str_from(gossip->self.name)))
        return;
    struct peer *peer = peers_obtain(gossip, name, now_ms);
    if (!peer || member_is_live(&peer->member) ||
        str_equal(address, str_from(peer->member.address)))
        return;
    member_set_address(&peer->member, address);
    probe_check(gossip, peer);
}
