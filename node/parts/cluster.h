/* A node's place in the cluster: membership.h on libuv, with or without gossip.
 *
 * In order: cluster_open(); open the store with cluster_address(); cluster_start(); cluster_turn()
 * in every turn of the loop; cluster_close() before the store closes. */
#pragma once

#include <jansson.h>
#include <uv.h>

#include "base/buf.h"
#include "node/parts/membership.h"

struct cluster;

/* The strings are borrowed for the cluster's life. NULL means "not given". */
struct cluster_options {
    const char *name;        /* --name */
    const char *cluster;     /* --cluster */
    const char *gossip;      /* --gossip */
    const char *advertise;   /* --advertise */
    const char *join;        /* --join */
    const char *secret;      /* SENTINEL_CLUSTER_SECRET, or what its file held at the start */
    const char *secret_file; /* that file, for cluster_reload() */
};

/* Checks the options and binds the socket. After a failure too, run the loop once more. */
struct cluster *cluster_open(uv_loop_t *loop, const struct cluster_options *options,
                             struct error *error);
/* Where peers reach this node's gossip; NULL without gossip. */
const char *cluster_address(const struct cluster *cluster);
/* `admin` is the address that the admin port is bound to. */
void cluster_start(struct cluster *cluster, struct engine *engine, const struct sockaddr *admin);
/* Call after store_turn(). Cheap when nothing has changed. */
void cluster_turn(struct cluster *cluster, uint64_t policy_version, uint64_t audit_pending);
/* For SIGHUP: reads the secret's file again. A bad one is logged, and the old secrets stay. */
void cluster_reload(struct cluster *cluster);
/* Says goodbye at once, so call it after draining. The loop must run once more to free it. */
void cluster_close(struct cluster *cluster);

/* These need cluster_start(). */
struct membership *cluster_membership(const struct cluster *cluster);
/* Adds "members" to the "cluster" object of /status, and "gossip" if it runs. */
void cluster_describe(const struct cluster *cluster, json_t *object);
/* Appends gossip's families, in Prometheus's text format. */
void cluster_write_metrics(const struct cluster *cluster, struct buf *out);
