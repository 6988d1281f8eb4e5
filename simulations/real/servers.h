/* The processes of a real run, in the sandbox. A start does not wait for readiness, and does
 * nothing to one that is running. */
#pragma once

#include <sys/types.h>

#include "simulations/real/network.h"
#include "simulations/scenario.h"

#define POSTGRES_URL "postgresql://sentinel@" SERVERS_HOST "/postgres"
#define ADMIN_TOKEN "only-within-the-sandbox"
#define ADMIN_PORT "9090"

enum { BALANCER_PORT = 8000 };

struct servers {
    const struct scenario *scenario;
    char *sentinel, *postgres_bin; /* paths */
    pid_t redis, postgres, balancer;
    struct node_process {
        pid_t pid;
        bool is_leaving, starts_again;
    } nodes[NODES_MAX];
    struct buf marks; /* of Redis's log: a time and its length then */
};

/* Starts all, with the founding nodes. After a failure too, it needs closing. */
bool servers_open(struct servers *servers, const struct scenario *scenario, struct error *error);
void servers_close(struct servers *servers);
/* Call it often. It restarts nodes that have left in order to, and notes how far Redis has written.
 * It fails if a process has ended when or as it should not. */
bool servers_tend(struct servers *servers, struct error *error);
/* Does what the fault means for processes, which may be nothing. */
bool servers_strike(struct servers *servers, const struct fault *fault, struct error *error);
