/* Opens a node's parts from its options, and closes them again. */
#pragma once

#include "node/node.h"

/* On the node's loop. After a failure too, they must be closed. */
bool parts_open(struct node *node, struct error *error);

/* In this order. Each skips what never opened. */
void parts_close_ports(struct node *node);
void parts_close_deciders(struct node *node); /* the engine, and all that calls it */
void parts_close_audit(struct node *node);
