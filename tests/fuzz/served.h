/* A whole node in this process, without Redis or PostgreSQL, and one connection to it on loopback.
 * Its admin token is "admin", and checks need no key. */
#pragma once

#include "node/node.h"
#include "tests/fuzz/fuzz.h"

/* The node, with nothing left of what earlier runs spent or paused. */
struct node *served_begin(void);
void served_connect(const struct endpoint *address);
/* Sends the bytes, runs the node for a moment, and appends what it answers to `replies`. */
void served_exchange(struct str bytes, struct buf *replies);
/* Closes the connection, after which the node must hold nothing for it. */
void served_end(struct buf *replies);
