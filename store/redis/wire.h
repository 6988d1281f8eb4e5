/* One connection to a Redis server, from the lookup of its name until the socket has closed.
 * It sets no deadlines. No hook is called from within a wire_*() function. */
#pragma once

#include <uv.h>

#include "base/endpoint.h"
#include "base/tls.h"
#include "store/redis/resp.h"

struct wire;

struct wire_options {
    uv_loop_t *loop;
    const struct endpoint *endpoint; /* borrowed until it is closed, like the next */
    struct tls_client *tls;          /* NULL for plain TCP */
    size_t attempt; /* each starts one of the name's addresses further on, in case one is silent */

    void *owner;
    void (*replied)(void *owner, const struct resp_reply *reply);
    /* It must close the connection. */
    void (*failed)(void *owner, const char *why);
};

struct wire *wire_open(const struct wire_options *options);
/* Where to append commands. They go at the next flush, or else as soon as it has connected. */
struct buf *wire_out(struct wire *wire);
void wire_flush(struct wire *wire);
/* No hook follows. What is left of it frees itself from the loop. */
void wire_close(struct wire *wire);
