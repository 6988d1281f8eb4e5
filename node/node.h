/* A running node: its parts, wired together on one event loop. */
#pragma once

#include "node/api/access.h"
#include "node/http/server.h"
#include "node/monitor/metrics.h"
#include "node/monitor/status.h"
#include "node/options.h"
#include "node/port.h"
#include "store/store.h"

/* A node goes through these in order. */
enum node_phase {
    NODE_SERVING,
    NODE_UNREADY,  /* told to stop, but serving until the balancer has noticed */
    NODE_DRAINING, /* answering what its connections have sent */
    NODE_LEAVING,  /* settling with Redis */
    NODE_SHIPPING, /* waiting for the audit to reach PostgreSQL */
    NODE_STOPPED,
};

struct node {
    const struct node_options *options;
    char name[ROSTER_NAME_MAX + 1];
    int64_t started_ms;
    enum node_phase phase;
    bool has_been_ready;

    uv_loop_t loop;
    uv_prepare_t before_poll;
    uv_check_t after_poll;
    uv_timer_t phase_timer;
    uv_signal_t signals[3];

    /* Each is NULL before it opens and after it closes. */
    struct certificate *certificate;    /* and without TLS */
    struct listener *ports[PORT_COUNT]; /* and one without --grpc */
    struct cluster *cluster;
    struct store *store;
    struct engine *engine;
    struct policies *policies;
    struct admin *admin;
    struct audit *audit; /* and without PostgreSQL */
    struct usage *usage;

    struct access access;
    struct metrics metrics;
    struct client_index client_index;
};

/* Serves until a signal ends it. False if it could not start. */
bool node_run(const struct node_options *options, struct error *error);
/* Those that are open, on all ports. */
size_t node_connections(const struct node *node);
