/* Keeps one `sentinel worker` running as this node's child. The worker ends when the node does. */
#pragma once

#include <uv.h>

#include "audit/worker.h"

struct supervisor;

/* The options' text is borrowed. A worker that cannot be started is logged, and tried again. */
struct supervisor *supervisor_open(uv_loop_t *loop, const struct worker_options *options);
/* 0 while there is no worker. */
int supervisor_pid(const struct supervisor *supervisor);
uint64_t supervisor_restarts(const struct supervisor *supervisor);

/* Has a worker ship the rest of the journal and exit. One that overstays is killed. */
void supervisor_leave(struct supervisor *supervisor);
bool supervisor_has_left(const struct supervisor *supervisor);
/* The loop must run once more to free it. */
void supervisor_close(struct supervisor *supervisor);
