/* A peer that is gone is kept until its room is needed. Its record then defeats old rumours, and
 * its address heals a partition of any length. */
#include <assert.h>

#include "base/mem.h"
#include "gossip/core.h"

const char *member_state_name(enum member_state state)
{
    static const char *const names[] = {
        [MEMBER_STRANGER] = "stranger", [MEMBER_ALIVE] = "alive", [MEMBER_SUSPECT] = "suspect",
        [MEMBER_DEAD] = "dead",         [MEMBER_LEFT] = "left",   [MEMBER_FORGOTTEN] = "forgotten",
    };
    return names[state];
}

bool member_text_is_valid(struct str text, size_t len_max)
{
    for (size_t i = 0; i < text.len; i++)
        if (text.data[i] <= ' ' || text.data[i] > '~')
            return false;
    return text.len && text.len <= len_max;
}

void member_set_address(struct member *member, struct str address)
{
    assert(address.len <= GOSSIP_ADDRESS_MAX);
    memcpy(member->address, address.data, address.len);
    member->address[address.len] = '\0';
}

bool peer_is_listed(const struct peer *peer, int64_t now_ms)
{
    if (peer->member.state == MEMBER_DEAD || peer->member.state == MEMBER_LEFT)
        return now_ms - peer->since_ms < GOSSIP_LISTED_MS;
    return member_is_live(&peer->member);
}

struct peer *peers_find(const struct gossip *gossip, struct str name)
{
    return map_get(&gossip->peers, name);
}

static bool make_room(struct gossip *gossip)
{
    if (gossip->peers.count < GOSSIP_PEERS_MAX)
        return true;
    struct list *oldest = list_pop(&gossip->gone);
    if (!oldest) {
        gossip->counters.turned_away++;
        return false;
    }
    struct peer *peer = CONTAINER_OF(oldest, struct peer, gone);
    news_remove(gossip, peer);
    list_remove(&peer->watch);
    free(map_remove(&gossip->peers, str_from(peer->member.name)));
    return true;
}

struct peer *peers_obtain(struct gossip *gossip, struct str name, int64_t now_ms)
{
    struct peer *peer = peers_find(gossip, name);
    if (peer || !make_room(gossip))
        return peer;

    assert(name.len <= GOSSIP_NAME_MAX);
    peer = mem_alloc(sizeof *peer);
    memcpy(peer->member.name, name.data, name.len);
    peer->since_ms = now_ms;
    list_init(&peer->news);
    list_init(&peer->watch);
    list_push(&gossip->gone, &peer->gone);
    map_put(&gossip->peers, str_from(peer->member.name), peer);
    return peer;
}

static void ring_place(struct gossip *gossip, struct peer *peer, size_t index)
{
    gossip->ring[index] = peer;
    peer->ring_index = index;
}

/* At a random place, so that no two nodes probe in the same order. */
static void ring_add(struct gossip *gossip, struct peer *peer)
{
    size_t index = rng_below(&gossip->rng, gossip->ring_len + 1);
    if (index < gossip->ring_len)
        ring_place(gossip, gossip->ring[index], gossip->ring_len);
    ring_place(gossip, peer, index);
    gossip->ring_len++;
}

static void ring_remove(struct gossip *gossip, const struct peer *peer)
{
    ring_place(gossip, gossip->ring[--gossip->ring_len], peer->ring_index);
    if (gossip->probe.target == peer)
        gossip->probe.target = NULL;
}

static void change_state(struct gossip *gossip, struct peer *peer, enum member_state state)
{
    bool was_live = member_is_live(&peer->member);
    gossip->suspect_count -= peer->member.state == MEMBER_SUSPECT;
    gossip->suspect_count += state == MEMBER_SUSPECT;
    peer->member.state = state;

    list_remove(&peer->gone);
    if (!member_is_live(&peer->member)) {
        list_push(&gossip->gone, &peer->gone);
        if (was_live)
            ring_remove(gossip, peer);
    } else if (!was_live) {
        ring_add(gossip, peer);
    }

    list_remove(&peer->watch);
    memset(&peer->suspicion, 0, sizeof peer->suspicion);
    memset(&peer->check, 0, sizeof peer->check);
}

void peers_settle(struct gossip *gossip, struct peer *peer, enum member_state state, int64_t now_ms)
{
    enum member_state was = peer->member.state;
    if (state != was) {
        change_state(gossip, peer, state);
        peer->since_ms = now_ms;
    }
    if (gossip->observer)
        gossip->observer(gossip->observer_context, &peer->member, was);
}

struct peer *peers_pick(struct gossip *gossip, const struct peer *other)
{
    size_t start = gossip->ring_len ? rng_below(&gossip->rng, gossip->ring_len) : 0;
    for (size_t i = 0; i < gossip->ring_len; i++) {
        struct peer *peer = gossip->ring[(start + i) % gossip->ring_len];
        if (peer != other && peer->member.state == MEMBER_ALIVE)
            return peer;
    }
    return NULL;
}
