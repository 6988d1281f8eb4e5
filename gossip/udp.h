/* Gossip on libuv: its socket, its timer and its seeds. Addresses are numeric, as in
 * "10.0.0.1:7946" and "[2001:db8::1]:7946". */
#pragma once

#include <uv.h>

#include "gossip/gossip.h"

struct gossip_udp;

struct gossip_udp_options {
    const char *name;
    const char *bind;      /* HOST:PORT; port 0 takes any free one */
    const char *advertise; /* see advertise.h; may be NULL */
    const char *join;      /* see seeds.h; may be NULL */
    const struct seal_keys *keys;
};

/* Binds the socket. Gossip starts when the loop next runs, which it must after a failure too. */
struct gossip_udp *gossip_udp_open(uv_loop_t *loop, const struct gossip_udp_options *options,
                                   struct error *error);
/* It may be called at any point of a turn: the timer follows. */
struct gossip *gossip_udp_core(const struct gossip_udp *udp);
/* Says goodbye and frees the core. The loop must run once more to free the rest. */
void gossip_udp_close(struct gossip_udp *udp);
