/* The hosts of --join. Each stands for all its addresses, which are looked up off the loop, and
 * again from time to time. A failed lookup keeps the addresses of the last good one. */
#pragma once

#include <uv.h>

#include "gossip/gossip.h"

enum { SEEDS_HOSTS_MAX = 64 };

struct seeds;

/* `hosts` is HOST[:PORT],… and `family` is AF_INET, AF_INET6 or AF_UNSPEC. The addresses go to
 * gossip_set_seeds(); those past GOSSIP_SEEDS_MAX are left out. */
struct seeds *seeds_open(uv_loop_t *loop, const char *hosts, uint16_t default_port, int family,
                         struct gossip *gossip, struct error *error);
/* Gossip is not used afterwards. The loop frees the rest, once any lookup has ended. */
void seeds_close(struct seeds *seeds);
