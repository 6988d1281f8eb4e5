/* What the files of the membership core share. Nothing outside gossip/ includes this.
 *
 *     gossip.c   the life cycle and the timer
 *     peers.c    the table of peers, and every change of a peer's state
 *     merge.c    what to believe of a record
 *     probe.c    failure detection: probes, suspicions and checks
 *     contact.c  finding members: seeds, redialling and state exchange
 *     send.c     building packets, and the queue of news
 *     receive.c  validating packets, and acting on them
 */
#pragma once

#include "base/list.h"
#include "base/rng.h"
#include "gossip/gossip.h"
#include "proto/gossip.pb-c.h"

enum {
    /* News goes out, suspicions age and checks are sent in beats. Ages are counted in beats rather
     * than read off the clock, so a node that was paused gives its suspects their full time. */
    BEAT_MS = 200,
    NEWS_SENDS_MAX = 18, /* news_sends() at GOSSIP_PEERS_MAX */
    ACCUSERS_MAX = 3,
    SLOWDOWN_MAX = 3,
};

struct peer {
    struct member member;
    int64_t since_ms;  /* in its present state */
    size_t ring_index; /* while live */
    struct list gone;  /* while not */
    struct list news;
    struct list watch; /* while suspect, or being checked */
    struct {
        uint64_t accusers[ACCUSERS_MAX];
        uint8_t accuser_count;
        bool condemned; /* some node has already declared it dead */
        uint16_t beats;
    } suspicion;
    struct {
        uint8_t tries_left;
        uint8_t beats_left; /* until the next try */
    } check;
};

struct gossip {
    struct member self;
    struct seal seal;
    struct rng rng;
    struct gossip_counters counters;
    void (*send)(void *context, const char *address, struct str packet);
    void *send_context;
    gossip_observer_fn *observer;
    void *observer_context;

    struct map peers;                    /* by name */
    struct peer *ring[GOSSIP_PEERS_MAX]; /* the live ones, in random order */
    size_t ring_len;
    size_t suspect_count;
    struct list gone, watched;

    int64_t beat_ms;                  /* the earliest time for the next */
    struct list news[NEWS_SENDS_MAX]; /* by the number of times sent */
    size_t news_count;
    size_t news_cursor;  /* into `ring` */
    unsigned self_sends; /* packets still owed to a change in `self`, which every packet carries */

    struct {
        int64_t due_ms;
        size_t cursor;       /* into `ring` */
        struct peer *target; /* NULL once it has answered */
        uint32_t number;
        unsigned round;
        bool receipted;
        unsigned slowdown;
    } probe;

    struct {
        int64_t redial_ms, sync_ms, synced_ms;
        char (*seeds)[GOSSIP_ADDRESS_MAX + 1];
        size_t seed_count, seed_cursor;
    } contact;

    struct {
        char address[GOSSIP_ADDRESS_MAX + 1];
        uint64_t instance;
        unsigned redials_left; /* until it is taken to have gone; 0 if there is none */
    } rival;
};

/* Where a packet goes. With an `instance` of 0 it is a knock. */
struct recipient {
    const char *address;
    uint64_t instance;
    const struct peer *peer; /* NULL if unknown */
};

static inline struct recipient recipient_of(const struct peer *peer)
{
    return (struct recipient){peer->member.address, peer->member.instance, peer};
}

static inline bool state_accuses(enum member_state state)
{
    return state >= MEMBER_SUSPECT;
}

/* gossip.c */
/* Takes a new instance number, and spreads it. */
void gossip_renew(struct gossip *gossip);

/* peers.c */
struct peer *peers_find(const struct gossip *gossip, struct str name);
/* Adds a stranger if need be. NULL if there is no room. */
struct peer *peers_obtain(struct gossip *gossip, struct str name, int64_t now_ms);
/* Changes the state, if it differs, and tells the observer. */
void peers_settle(struct gossip *gossip, struct peer *peer, enum member_state state,
                  int64_t now_ms);
/* Some peer that is alive and is not `other`; NULL if none turns up. */
struct peer *peers_pick(struct gossip *gossip, const struct peer *other);
bool peer_is_listed(const struct peer *peer, int64_t now_ms);
void member_set_address(struct member *member, struct str address);

/* merge.c */
/* `first_hand` if the member itself has just said so, to this node or to its relay. */
void merge_record(struct gossip *gossip, const Wire__Record *record, bool first_hand,
                  int64_t now_ms);
/* Raises this node's incarnation past `incarnation`, and spreads its record. */
void merge_announce(struct gossip *gossip, uint64_t incarnation);

/* probe.c */
void probe_tick(struct gossip *gossip, int64_t now_ms);
void probe_beat(struct gossip *gossip, int64_t now_ms);
void probe_receive(struct gossip *gossip, const Wire__Packet *packet, struct recipient sender);
/* Starts or confirms a suspicion of a live peer. With an `accuser` of 0, it is said to be dead. */
void probe_suspect(struct gossip *gossip, struct peer *peer, uint64_t accuser, int64_t now_ms);
/* Pings a peer that is not alive a few times, to let it speak for itself. */
void probe_check(struct gossip *gossip, struct peer *peer);
void probe_slow_down(struct gossip *gossip);

/* contact.c */
void contact_tick(struct gossip *gossip, int64_t now_ms);
void contact_knock(struct gossip *gossip, const char *address);
/* Answers a WELCOME. `is_new` unless that process was already a live member. */
void contact_greet(struct gossip *gossip, struct recipient sender, bool is_new, int64_t now_ms);
void contact_answer_sync(struct gossip *gossip, const Wire__Packet *packet, struct recipient sender,
                         int64_t now_ms);
void contact_sync_soon(struct gossip *gossip);
void contact_meet_rival(struct gossip *gossip, const Wire__Record *record);

/* send.c */
/* The record borrows from the peer. */
Wire__Record record_of(const struct peer *peer);
/* Sends the packet, with this node's record and as much news as fits. */
void send_packet(struct gossip *gossip, struct recipient to, const Wire__Packet *packet);
void send_kind(struct gossip *gossip, struct recipient to, Wire__Kind kind);
/* Sends every listed peer's record, in as many packets as it takes. */
void send_table(struct gossip *gossip, struct recipient to, int64_t now_ms);
/* How many times each node passes on one piece of news. */
unsigned news_sends(const struct gossip *gossip);
void news_add(struct gossip *gossip, struct peer *peer);
void news_remove(struct gossip *gossip, struct peer *peer);
void news_beat(struct gossip *gossip);
