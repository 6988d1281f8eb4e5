/* The roster from within the engine: its state, and its dealings with the register in Redis.
 *
 * An entry of the register, which is also how the ledger keeps a peer, is
 *
 *     heard_ms[6] admitted_ms[6] restored epoch[8] flags[1] gossip address (a run)
 */
#pragma once

#include "base/buf.h"
#include "base/map.h"
#include "store/roster.h"
#include "store/share.h"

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

struct roster {
    const char *own_name;
    bool gossips;
    uint32_t min_nodes;
    struct map peers;
    struct headcount count;
    uint64_t revision;
    uint64_t changes; /* like `revision`, for all that the ledger must keep */
    bool wants_sync;  /* has news for the register, or a question */

    int64_t trust_saved_until_ms; /* on the node's clock, as is the next */
    int64_t aged_ms;

    /* As of the last roster_tick(): */
    int64_t redis_ms;
    int64_t closed_lifetime_ms;

    uint64_t epoch;
    int64_t awaited_ms; /* the last admission of any peer that has not restored to `epoch` */
};

void roster_init(struct roster *roster, const char *own_name, bool gossips, uint32_t min_nodes,
                 int64_t now_ms);
void roster_free(struct roster *roster);

/* Ages the peers that are silent. `counts` is whether their silence since the last call tells
 * anything: it does not while Redis is away. */
void roster_tick(struct roster *roster, int64_t now_ms, int64_t redis_ms, bool counts,
                 int64_t closed_lifetime_ms);
void roster_lose_redis(struct roster *roster);

/* Redis began a new epoch at `began_ms`. Peers that were running may have admitted until then. */
void roster_begin_epoch(struct roster *roster, uint64_t epoch, int64_t began_ms);
/* Appends the name and entry, as two runs, of each peer that the register should be told of. */
void roster_offer(struct roster *roster, struct buf *out);
void roster_offers_taken(struct roster *roster);
/* Takes in the whole register: names and entries by turns. */
void roster_read(struct roster *roster, const struct str *fields, size_t count, int64_t redis_ms);

void roster_save(const struct roster *roster, struct buf *out);
/* Replaces the peers with what roster_save() wrote. */
bool roster_load(struct roster *roster, struct str saved);
