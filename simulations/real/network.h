/* Each node has a network namespace, named after it, and one link to the sandbox's own. That one
 * holds the servers, and routes gossip, so one set of nftables rules there makes every cut. */
#pragma once

#include "simulations/fault.h"

#define SERVERS_HOST "10.77.0.1"
#define REDIS_PORT "6379"
/* Of a node, by its number from 1. */
#define NODE_HOST "10.77.%zu.2"

bool network_build(size_t node_count, struct error *error);
/* Replaces the rules, in one step. */
bool network_impose(const struct situation *situation, size_t node_count, struct error *error);
