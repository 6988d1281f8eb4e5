/* The callers of a real run. Each check is one HTTP request to the balancer. */
#pragma once

#include <uv.h>

#include "base/list.h"
#include "simulations/judge.h"

enum { CALLERS_OPEN_MAX = 390 }; /* past this a check is not sent, and counts as unanswered */

struct callers {
    uv_loop_t *loop;
    const struct scenario *scenario;
    struct judge *judge;
    int64_t origin_ms;
    struct list open;
    size_t open_count;
    uint64_t lost_count; /* reached a node, perhaps, but got no answer */
    /* For COPY, a line for each answer: id, node, client, allowed, source, and whether the client
     * has a row for each decision. */
    struct buf answers;
};

void callers_send(struct callers *callers, const struct arrival *arrival, bool peek);
/* Gives up on the open ones, telling the judge nothing. The loop must run once more. */
void callers_close(struct callers *callers);
