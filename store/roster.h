/* The other nodes of the cluster, as gossip and the register in Redis tell of them. It gives the
 * counts that divide a quota, and says who must restore before fail-closed clients are served.
 *
 * A node that died or left stays on the roster for ten minutes in which Redis answered and did not
 * hear from it (with no Redis, ten minutes), since it may only be cut off, and still spending. */
#pragma once

#include "base/error.h"
#include "base/str.h"

enum { ROSTER_PEERS_MAX = 4096, ROSTER_NAME_MAX = 64, ROSTER_ADDRESS_MAX = 64 };

struct roster;

/* Gossip's news of a peer: whether this node hears it (a suspect still counts), where, and the
 * `recovery.guards` of that peer's engine_status(). */
void roster_hear(struct roster *roster, struct str name, struct str address, bool live,
                 bool guards);

/* Drops a peer at an operator's word, here and through Redis on every other node. Refused if the
 * name is unknown, is this node's, or belongs to a node that is still heard from. */
bool roster_forget(struct roster *roster, struct str name, struct error *error);

struct roster_entry {
    const char *name;
    const char *address; /* of its gossip; may be empty */
    bool live;           /* gossip hears it */
    bool registered;     /* Redis had just heard from it when last asked */
    bool counted;        /* on the roster; if not, it is remembered only in case it is awaited */
    bool awaited;        /* fail-closed clients wait for it to restore */
};

/* Fills `entry` with each peer in turn, then returns false. Start `*cursor` at 0. */
bool roster_next(const struct roster *roster, size_t *cursor, struct roster_entry *entry);
/* Changes whenever a peer is added or dropped, or gets another address. */
uint64_t roster_revision(const struct roster *roster);
