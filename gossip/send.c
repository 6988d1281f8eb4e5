#include <assert.h>

#include "gossip/core.h"

enum {
    FANOUT = 3,
    RECORDS_MAX = 48,
    RECORD_FRAMING = 3, /* its tag and length */
};

/* A packet being filled with records. */
struct draft {
    Wire__Packet packet;
    size_t size;
    Wire__Record self;
    Wire__Record records[RECORDS_MAX];
    Wire__Record *pointers[RECORDS_MAX];
};

static Wire__Record record_of_member(const struct member *member)
{
    Wire__Record record = WIRE__RECORD__INIT;
    record.name = (char *)member->name;
    record.address = (char *)member->address;
    record.instance = member->instance;
    record.incarnation = member->incarnation;
    record.state = member->state;
    record.meta = (ProtobufCBinaryData){member->meta_len, (uint8_t *)member->meta};
    return record;
}

Wire__Record record_of(const struct peer *peer)
{
    Wire__Record record = record_of_member(&peer->member);
    /* The latest accuser is the news. A suspect without one is condemned, which 0 passes on. */
    if (peer->suspicion.accuser_count)
        record.accuser = peer->suspicion.accusers[peer->suspicion.accuser_count - 1];
    return record;
}

static void draft_begin(struct draft *draft, const struct gossip *gossip,
                        const Wire__Packet *packet)
{
    draft->packet = *packet;
    draft->self = record_of_member(&gossip->self);
    draft->packet.sender = &draft->self;
    draft->packet.news = draft->pointers;
    draft->size = wire__packet__get_packed_size(&draft->packet);
}

static bool draft_add(struct draft *draft, const struct peer *peer)
{
    Wire__Record record = record_of(peer);
    size_t size = draft->size + RECORD_FRAMING + wire__record__get_packed_size(&record);
    size_t index = draft->packet.n_news;
    if (index == RECORDS_MAX || size > SEAL_PAYLOAD_MAX)
        return false;
    draft->records[index] = record;
    draft->pointers[index] = &draft->records[index];
    draft->packet.n_news++;
    draft->size = size;
    return true;
}

static void draft_send(const struct draft *draft, struct gossip *gossip, struct recipient to)
{
    assert(draft->size <= SEAL_PAYLOAD_MAX);
    uint8_t payload[SEAL_PAYLOAD_MAX];
    size_t len = wire__packet__pack(&draft->packet, payload);

    char packet[SEAL_PACKET_MAX];
    len = seal_wrap(&gossip->seal, to.instance, (struct str){(char *)payload, len}, packet);
    gossip->counters.packets_sent++;
    gossip->counters.bytes_sent += len;
    gossip->send(gossip->send_context, to.address, (struct str){packet, len});
}

/* memberlist's 4 per decade, and 2 more, since in a small cluster some go to waste on probes. */
unsigned news_sends(const struct gossip *gossip)
{
    unsigned sends = 2;
    for (size_t nodes = gossip->ring_len + 1; nodes; nodes /= 10)
        sends += 4;
    assert(sends <= NEWS_SENDS_MAX);
    return sends;
}

void news_remove(struct gossip *gossip, struct peer *peer)
{
    gossip->news_count -= !list_is_empty(&peer->news);
    list_remove(&peer->news);
}

void news_add(struct gossip *gossip, struct peer *peer)
{
    news_remove(gossip, peer);
    list_push(&gossip->news[0], &peer->news);
    gossip->news_count++;
}

/* The least sent first. */
static void add_news(struct gossip *gossip, struct draft *draft)
{
    struct {
        struct peer *peer;
        size_t sends;
    } taken[RECORDS_MAX];
    size_t count = 0;
    bool fits = true;
    for (size_t sends = 0; fits && sends < NEWS_SENDS_MAX; sends++) {
        LIST_EACH (link, &gossip->news[sends]) {
            struct peer *peer = CONTAINER_OF(link, struct peer, news);
            fits = draft_add(draft, peer);
            if (!fits)
                break;
            taken[count].peer = peer;
            taken[count++].sends = sends + 1;
        }
    }

    for (size_t i = 0; i < count; i++) {
        if (taken[i].sends >= news_sends(gossip)) {
            news_remove(gossip, taken[i].peer);
        } else {
            list_remove(&taken[i].peer->news);
            list_push(&gossip->news[taken[i].sends], &taken[i].peer->news);
        }
    }
}

void send_packet(struct gossip *gossip, struct recipient to, const Wire__Packet *packet)
{
    struct draft draft;
    draft_begin(&draft, gossip, packet);
    /* Whoever is accused, or taken for another process, learns it from every packet. */
    const struct member *held = to.peer ? &to.peer->member : NULL;
    if (held && (state_accuses(held->state) || held->instance != to.instance))
        draft_add(&draft, to.peer);
    /* News would be wasted on a recipient that may well not be there. */
    if (held && held->state == MEMBER_ALIVE) {
        gossip->self_sends -= gossip->self_sends > 0;
        if (gossip->news_count)
            add_news(gossip, &draft);
    }
    draft_send(&draft, gossip, to);
}

void send_kind(struct gossip *gossip, struct recipient to, Wire__Kind kind)
{
    Wire__Packet packet = WIRE__PACKET__INIT;
    packet.kind = kind;
    send_packet(gossip, to, &packet);
}

void send_table(struct gossip *gossip, struct recipient to, int64_t now_ms)
{
    Wire__Packet packet = WIRE__PACKET__INIT;
    packet.kind = WIRE__KIND__NEWS;
    struct draft draft;
    draft_begin(&draft, gossip, &packet);
    const struct peer *peer;
    for (size_t cursor = 0; (peer = map_next(&gossip->peers, &cursor));) {
        if (peer_is_listed(peer, now_ms) && !draft_add(&draft, peer)) {
            draft_send(&draft, gossip, to);
            draft_begin(&draft, gossip, &packet);
            draft_add(&draft, peer);
        }
    }
    draft_send(&draft, gossip, to);
}

/* With nobody to tell, news would keep until it was no longer true. */
static void drop_news(struct gossip *gossip)
{
    for (size_t sends = 0; sends < NEWS_SENDS_MAX; sends++)
        LIST_EACH (link, &gossip->news[sends])
            news_remove(gossip, CONTAINER_OF(link, struct peer, news));
    gossip->self_sends = 0;
}

void news_beat(struct gossip *gossip)
{
    if (!gossip->ring_len)
        drop_news(gossip);
    size_t sent = 0;
    for (size_t i = 0; i < gossip->ring_len && sent < FANOUT; i++) {
        if (!gossip->news_count && !gossip->self_sends)
            return;
        const struct peer *peer = gossip->ring[gossip->news_cursor++ % gossip->ring_len];
        if (peer->member.state == MEMBER_ALIVE) {
            send_kind(gossip, recipient_of(peer), WIRE__KIND__NEWS);
            sent++;
        }
    }
}
