/* The roster from within the engine: its state, and its dealings with the register in Redis.
 *
 * An entry of the register, which is also how the ledger keeps a peer, is
 *
 *     heard_ms[6] admitted_ms[6] restored epoch[8] flags[1] gossip address (a run)
 */
#pragma once

#include "base/buf.h"
#include "base/map.h"
#include "store/engine.h"
#include "store/script.h"

enum {
    HEARTBEAT_MS = 1000,
    /* A running node whose entry is older than this is not reaching Redis, so admits nothing. */
    LEASE_MS = 3 * HEARTBEAT_MS,
    ROSTER_MEMORY_MS = 10 * 60 * 1000,
};

enum {
    ENTRY_RUNNING = 1,   /* the node wrote this itself, and is not leaving */
    ENTRY_GUARDS = 2,    /* it serves fail-closed clients, so may admit one at any time */
    ENTRY_FORGOTTEN = 4, /* an operator said so */
    ENTRY_CLAIMED = 8,   /* in the ledger alone: gossip said that it guards; see `claim` */
};

struct entry {
    int64_t heard_ms;    /* on Redis's clock */
    int64_t admitted_ms; /* the last time that it may have admitted a fail-closed check */
    uint64_t restored;   /* the last epoch to which it restored */
    uint8_t flags;
    struct str address;
};

/* Appends it as a run. */
void entry_encode(const struct entry *entry, struct buf *out);

/* What one lane's register, or the memory of it, says of a peer. */
struct signature {
    int64_t heard_ms, admitted_ms;
    uint64_t restored;
    bool registered; /* its lease was running when the register was last read */
    bool active;     /* and it guards fail-closed clients */
    /* Gossip says that it guards, so it has signed the register, where this node has not seen it.
     * If a read begun since does not find it there, Redis has lost what it admitted. */
    enum { CLAIM_NONE, CLAIM_MADE, CLAIM_ASKED } claim;
    enum { OFFER_NONE, OFFER_DUE, OFFER_SENT } offer;
};

struct peer {
    char name[ROSTER_NAME_MAX + 1];
    char address[ROSTER_ADDRESS_MAX + 1];
    int64_t silent_ms;
    bool live;     /* gossip hears it */
    bool guards;   /* as gossip last said */
    bool presumed; /* live before this node restarted */
    bool forgotten;
    struct signature signatures[];
};

struct roster {
    const char *own_name;
    bool gossips;
    uint32_t min_nodes;
    struct map peers;
    struct headcount count;
    uint64_t revision;
    uint64_t changes; /* like `revision`, for all that the ledger must keep */

    int64_t trust_saved_until_ms; /* on the node's clock, as is the next */
    int64_t aged_ms;

    /* As of the last roster_tick(): */
    int64_t redis_ms;
    int64_t closed_lifetime_ms;

    /* Each lane has its own register. */
    size_t lane_count;
    struct roster_lane {
        uint64_t epoch;
        int64_t awaited_ms; /* the last admission of any peer that has not restored to `epoch` */
        bool wants_sync;    /* has news for the register, or a question */
    } lanes[SCRIPT_TAGS];
};

void roster_init(struct roster *roster, const struct engine_options *options, size_t lane_count,
                 int64_t now_ms);
void roster_free(struct roster *roster);

#define EACH_PEER(peer, roster)                                                                    \
    for (size_t peer##_cursor = 0, peer##_once = 1; peer##_once; peer##_once = 0)                  \
        for (struct peer * peer; ((peer) = map_next(&(roster)->peers, &peer##_cursor));)

/* Finds or adds a peer. NULL for this node, for a name that no node can have, and at the cap. */
struct peer *roster_enrol(struct roster *roster, struct str name, struct str address);
void roster_mark_heard(struct roster *roster, struct peer *peer);
/* Call after a change that roster_revision() tells of. */
void roster_revise(struct roster *roster);
/* Call after any change. */
void roster_recount(struct roster *roster);

/* Ages the peers that are silent. Their silence since the last call tells nothing unless it was
 * `witnessed`, which it is not while Redis is away. */
void roster_tick(struct roster *roster, int64_t now_ms, int64_t redis_ms, bool witnessed,
                 int64_t closed_lifetime_ms);

/* The rest is in register.c. */
void roster_lose_redis(struct roster *roster, size_t lane);

/* Redis began a new epoch at `began_ms`. Peers that were running may have admitted until then. */
void roster_begin_epoch(struct roster *roster, size_t lane, uint64_t epoch, int64_t began_ms);
/* Appends the name and entry, as two runs, of each peer that the register should be told of. */
void roster_offer(struct roster *roster, size_t lane, struct buf *out);
void roster_offers_taken(struct roster *roster, size_t lane);
/* Takes in the whole register: names and entries by turns. */
void roster_read(struct roster *roster, size_t lane, const struct str *fields, size_t count,
                 int64_t began_ms, int64_t redis_ms);

/* For each peer: its name (a run) silent_ms[4] live[1], and a count[1] of entries. */
void roster_save(const struct roster *roster, struct buf *out);
/* Replaces the peers with what roster_save() wrote. */
bool roster_load(struct roster *roster, struct str saved);
