/* Gossip nodes on a virtual network, in virtual time. Node i is named "ni", at "ai". */
#pragma once

#include "base/list.h"
#include "base/rng.h"
#include "gossip/gossip.h"

#define NETWORK_SECRET "an example secret for the tests"

enum { NETWORK_NODES_MAX = 64 };

struct host {
    struct network *network;
    struct gossip *gossip; /* NULL while it is down */
    char name[16], address[16];
    int64_t skew_ms;
    bool is_paused; /* with its clock running; packets to it are lost */
    /* How often it has seen a peer enter each state, by the peer's number. */
    unsigned entries[NETWORK_NODES_MAX][MEMBER_FORGOTTEN + 1];
};

struct network {
    struct host hosts[NETWORK_NODES_MAX];
    size_t size; /* hosts that have ever started */
    int64_t now_ms;
    struct rng rng;
    struct seal_keys keys;
    unsigned loss_percent;
    bool is_cut[NETWORK_NODES_MAX][NETWORK_NODES_MAX]; /* by sender, then receiver */
    struct list flying;
    /* Sees each packet that is sent, if set. */
    void (*tap)(void *context, size_t from, const char *to, struct str packet);
    void *tap_context;
};

/* Starts `size` nodes, seeded with the first, and runs until all hear all. */
struct network *network_new(size_t size, uint64_t seed);
void network_free(struct network *network);

/* Starts a new process on the host, under the name of host `named`, with no seeds. */
struct gossip *network_start(struct network *network, size_t host, size_t named);
void network_join(struct network *network, size_t host, size_t seed);
void network_kill(struct network *network, size_t host);
/* Cuts, or mends, both ways between the hosts below `boundary` and the rest. */
void network_split(struct network *network, size_t boundary, bool is_cut);

int64_t network_clock_ms(const struct network *network, size_t host);
void network_run(struct network *network, int64_t duration_ms);
/* Runs until every running node counts `live` live ones. Fails the test after `limit_ms`. */
void network_await_live(struct network *network, size_t live, int64_t limit_ms);

/* What `host` lists of the node named after `peer`; NULL if nothing. */
const struct member *network_view(const struct network *network, size_t host, size_t peer);
size_t network_live(const struct network *network, size_t host);
const struct gossip_counters *network_counters(const struct network *network, size_t host);
