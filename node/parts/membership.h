/* Joins gossip to the decision engine. Gossip's news goes to the roster, the roster's addresses go
 * to gossip, and the engine's state goes to the peers. Like both of them it reads no clock and
 * opens no socket; cluster.h puts it on libuv. */
#pragma once

#include "gossip/gossip.h"
#include "store/engine.h"

enum { MEMBERSHIP_ADMIN_MAX = 63, MEMBERSHIP_UNHEARD_MAX = 70 };

/* What a node tells its peers beyond the engine's state. */
struct node_facts {
    char admin[MEMBERSHIP_ADMIN_MAX + 1]; /* where peers reach its admin port; empty if nowhere */
    uint64_t policy_version;
    uint64_t audit_pending;
};

/* A change of mode, breaker, `guards` or policy version is news, and reaches the peers at once. The
 * rest reaches them within a round of probes. */
struct node_report {
    enum engine_mode mode;
    enum breaker_state breaker; /* peers see a half-open one as open */
    bool guards;
    int64_t mode_for_ms;
    struct headcount cluster;
    /* Those on its roster that it does not hear, separated by spaces: as many as fit. */
    char unheard[MEMBERSHIP_UNHEARD_MAX + 1];
    struct node_facts facts;
};

/* This node or a peer, as gossip and the roster know it together. */
struct cluster_member {
    const char *name;
    /* "alive", "suspect", "dead" or "left". But "registered" if Redis hears from one that gossip
     * does not know or takes for dead; and "unheard" if only the roster remembers it. */
    const char *state;
    const char *address; /* of its gossip; may be empty */
    bool self;
    bool live;       /* this node, or one that gossip hears */
    bool counted;    /* on the roster */
    bool awaited;    /* fail-closed clients wait for it to restore */
    bool has_report; /* if not, `report` is zeroed */
    struct node_report report;
};

struct membership;

/* All three are borrowed for its life. `gossip` is NULL for a node that runs without. */
struct membership *membership_new(const char *name, struct engine *engine, struct gossip *gossip);
void membership_free(struct membership *membership);

/* Call after anything that may have changed the engine or the facts. Cheap when nothing has. */
void membership_turn(struct membership *membership, const struct node_facts *facts, int64_t now_ms);

/* roster_forget(), here and on every node that gossip reaches. */
bool membership_forget(struct membership *membership, struct str name, int64_t now_ms,
                       struct error *error);

/* This node and its peers, sorted by name, for the caller to free(). The strings last until the
 * next call into gossip or the engine. */
struct cluster_member *membership_list(const struct membership *membership, size_t *count);
