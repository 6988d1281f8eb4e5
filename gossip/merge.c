/* Hearsay never decides who is live. A peer becomes live only by answering, so a node with an old
 * view cannot bring back the dead. And it is declared dead only after this node's own suspicion has
 * run out, so a node back from the far side of a partition cannot evict the living. */
#include "gossip/core.h"

void merge_announce(struct gossip *gossip, uint64_t incarnation)
{
    gossip->self.incarnation = incarnation + 1;
    gossip->self_sends = news_sends(gossip);
}

static void merge_self(struct gossip *gossip, const Wire__Record *record)
{
    const struct member *self = &gossip->self;
    bool is_other = record->instance != self->instance;
    if (record->incarnation < self->incarnation || !(is_other || state_accuses(record->state)))
        return;

    /* Two live nodes with one name would outbid each other for ever, so one of them yields. */
    if (gossip->rival.redials_left && record->instance == gossip->rival.instance &&
        record->instance > self->instance)
        return;
    merge_announce(gossip, record->incarnation);
    gossip->counters.refutations++;
    if (!is_other)
        probe_slow_down(gossip);
    else if (*record->address && strcmp(record->address, self->address) != 0)
        contact_knock(gossip, record->address); /* an earlier process, or a rival? */
}

static void adopt_meta(struct member *member, const Wire__Record *record)
{
    member->meta_len = (uint8_t)record->meta.len;
    if (record->meta.len)
        memcpy(member->meta, record->meta.data, record->meta.len);
}

static void adopt(struct peer *peer, const Wire__Record *record)
{
    struct member *member = &peer->member;
    member_set_address(member, str_from(record->address));
    member->instance = record->instance;
    member->incarnation = record->incarnation;
    adopt_meta(member, record);
}

static void check_rumour(struct gossip *gossip, struct peer *peer, const Wire__Record *record)
{
    if (record->incarnation < peer->member.incarnation)
        return;
    if (!peer->member.instance)
        contact_sync_soon(gossip); /* there may be more where this one came from */
    member_set_address(&peer->member, str_from(record->address));
    peer->member.instance = record->instance;
    probe_check(gossip, peer);
}

static void merge_alive(struct gossip *gossip, const Wire__Record *record, bool first_hand,
                        int64_t now_ms)
{
    struct peer *peer = peers_obtain(gossip, str_from(record->name), now_ms);
    if (!peer)
        return;
    if (!first_hand && !member_is_live(&peer->member)) {
        check_rumour(gossip, peer, record);
    } else if (record->incarnation > peer->member.incarnation) {
        /* A newcomer is no news: it greets every member itself. */
        if (peer->member.state != MEMBER_STRANGER)
            news_add(gossip, peer);
        adopt(peer, record);
        peers_settle(gossip, peer, MEMBER_ALIVE, now_ms);
    } else if (first_hand && record->incarnation == peer->member.incarnation &&
               record->instance == peer->member.instance) {
        adopt_meta(&peer->member, record);
    }
}

static void merge_accusation(struct gossip *gossip, struct peer *peer, const Wire__Record *record,
                             int64_t now_ms)
{
    if (!peer || !member_is_live(&peer->member) || record->incarnation < peer->member.incarnation)
        return;
    if (record->incarnation > peer->member.incarnation) {
        /* It outlived any earlier suspicion, so this one starts afresh. */
        adopt(peer, record);
        peers_settle(gossip, peer, MEMBER_ALIVE, now_ms);
    }
    probe_suspect(gossip, peer, record->state == MEMBER_DEAD ? 0 : record->accuser, now_ms);
}

static void merge_left(struct gossip *gossip, struct peer *peer, const Wire__Record *record,
                       int64_t now_ms)
{
    if (!peer || peer->member.state == MEMBER_STRANGER || peer->member.state == MEMBER_FORGOTTEN ||
        record->incarnation <= peer->member.incarnation)
        return;
    adopt(peer, record);
    news_add(gossip, peer);
    peers_settle(gossip, peer, MEMBER_LEFT, now_ms);
}

/* An incarnation of 0 comes from a node whose gossip never knew the name. */
static void merge_forgotten(struct gossip *gossip, const Wire__Record *record, int64_t now_ms)
{
    struct peer *peer = peers_obtain(gossip, str_from(record->name), now_ms);
    if (!peer || peer->member.state == MEMBER_FORGOTTEN || peer->member.state == MEMBER_ALIVE)
        return;
    bool is_outdated = record->incarnation < peer->member.incarnation;
    if (is_outdated && (record->incarnation || peer->member.state == MEMBER_SUSPECT))
        return;
    news_add(gossip, peer);
    peers_settle(gossip, peer, MEMBER_FORGOTTEN, now_ms);
}

void merge_record(struct gossip *gossip, const Wire__Record *record, bool first_hand,
                  int64_t now_ms)
{
    if (strcmp(record->name, gossip->self.name) == 0) {
        merge_self(gossip, record);
        return;
    }
    switch ((enum member_state)record->state) {
    case MEMBER_STRANGER:
        break;
    case MEMBER_ALIVE:
        merge_alive(gossip, record, first_hand, now_ms);
        break;
    case MEMBER_SUSPECT:
    case MEMBER_DEAD:
        merge_accusation(gossip, peers_find(gossip, str_from(record->name)), record, now_ms);
        break;
    case MEMBER_LEFT:
        merge_left(gossip, peers_find(gossip, str_from(record->name)), record, now_ms);
        break;
    case MEMBER_FORGOTTEN:
        merge_forgotten(gossip, record, now_ms);
        break;
    }
}
