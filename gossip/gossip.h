/* Cluster membership: SWIM with Lifeguard's refinements. docs/cluster.md describes the protocol.
 *
 * It reads no clock and opens no socket. Packets and the time come in as calls, and packets and
 * news go out through hooks, so a test or a simulator runs the code that ships. udp.h puts it on
 * libuv. To this layer an address is text that the transport understands. */
#pragma once

#include "gossip/seal.h"

enum {
    GOSSIP_NAME_MAX = 64,
    GOSSIP_ADDRESS_MAX = 63,
    GOSSIP_META_MAX = 192,
    /* At the cap, the peer that has been gone longest makes room. If all are live, a newcomer is
     * turned away and counted. */
    GOSSIP_PEERS_MAX = 4096,
    GOSSIP_SEEDS_MAX = 256,
    GOSSIP_LISTED_MS = 600000, /* how long a member that died or left is still listed */
};

/* The values are sent. */
enum member_state {
    MEMBER_STRANGER,  /* heard of, but never from */
    MEMBER_ALIVE,     /* answers probes */
    MEMBER_SUSPECT,   /* missed one, and has a few seconds to speak up */
    MEMBER_DEAD,      /* did not */
    MEMBER_LEFT,      /* said goodbye */
    MEMBER_FORGOTTEN, /* dropped at an operator's word */
};

struct member {
    char name[GOSSIP_NAME_MAX + 1];
    char address[GOSSIP_ADDRESS_MAX + 1];
    char meta[GOSSIP_META_MAX];
    uint8_t meta_len;
    enum member_state state;
    uint64_t instance;    /* tells apart the processes that have borne the name */
    uint64_t incarnation; /* orders what is said of it; only the member itself raises it */
};

static inline bool member_is_live(const struct member *member)
{
    return member->state == MEMBER_ALIVE || member->state == MEMBER_SUSPECT;
}

const char *member_state_name(enum member_state state);
/* Whether the text will do as a name or an address: 1 to `len_max` visible ASCII characters. */
bool member_text_is_valid(struct str text, size_t len_max);

struct gossip;

struct gossip_options {
    const char *name;    /* copied, like the next two */
    const char *address; /* where peers reach this node */
    const struct seal_keys *keys;
    uint64_t seed; /* must differ between any two processes that share a secret */
    /* Sends a packet, or loses it. It must not call gossip. */
    void (*send)(void *context, const char *address, struct str packet);
    void *context;
};

struct gossip *gossip_new(const struct gossip_options *options, int64_t now_ms);
void gossip_free(struct gossip *gossip);

/* Told when a peer has changed its state, address or metadata. It must not change gossip. */
typedef void gossip_observer_fn(void *context, const struct member *member, enum member_state was);
void gossip_observe(struct gossip *gossip, gossip_observer_fn *observer, void *context);

/* Takes any bytes at all. `from` is where a reply should go. */
void gossip_receive(struct gossip *gossip, const char *from, struct str packet, int64_t now_ms);
/* When gossip_tick() is next due, which may be past. Any other call may bring it forward. */
int64_t gossip_deadline_ms(const struct gossip *gossip);
void gossip_tick(struct gossip *gossip, int64_t now_ms);

void gossip_set_keys(struct gossip *gossip, const struct seal_keys *keys);
/* Replaces what this node says of itself, at most GOSSIP_META_MAX bytes. If `is_news` it spreads at
 * once. If not it costs no traffic: each peer learns it from the next packet that it gets from this
 * node, within a round of probes, and no observer is told. */
void gossip_set_meta(struct gossip *gossip, struct str meta, bool is_news);
/* Replaces the addresses, at most GOSSIP_SEEDS_MAX, that are dialled while no live member has
 * them. */
void gossip_set_seeds(struct gossip *gossip, const char *const *addresses, size_t count,
                      int64_t now_ms);
/* Suggests where a peer may be. It becomes a member if it answers. */
void gossip_introduce(struct gossip *gossip, struct str name, struct str address, int64_t now_ms);
/* Makes a peer that is not live MEMBER_FORGOTTEN, here and on every node that does not hear it.
 * Gossip need never have known the name. */
void gossip_forget(struct gossip *gossip, struct str name, int64_t now_ms);
/* Says goodbye. Afterwards nothing more is sent or heeded. */
void gossip_leave(struct gossip *gossip);

/* NULL unless it is listed: live, or recently dead or left. */
const struct member *gossip_find(const struct gossip *gossip, struct str name, int64_t now_ms);

struct gossip_counters {
    uint64_t packets_sent, bytes_sent, bytes_received;
    uint64_t packets_received[SEAL_VERDICT_COUNT];
    uint64_t suspicions, deaths; /* of peers */
    uint64_t refutations;        /* of what was said of this node */
    uint64_t turned_away;        /* at GOSSIP_PEERS_MAX */
};

struct gossip_status {
    const struct member *self;
    size_t live;       /* this node and the peers that it hears */
    unsigned slowdown; /* 0 in good health; probes take this many times longer again */
    const char *rival; /* the address of another live node with this one's name, or NULL */
    const struct gossip_counters *counters;
};

struct gossip_status gossip_status(const struct gossip *gossip);
