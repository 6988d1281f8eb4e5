/* PostgreSQL for an event loop: a few threads, each with its own connection, behind a bounded
 * queue. Jobs start in the order of their submission. Call these on the loop's thread. */
#pragma once

#include <uv.h>

#include "base/list.h"
#include "base/postgres.h"

enum { POSTGRES_POOL_JOBS_MAX = 256 }; /* submitted and not yet done */

struct postgres_pool;

/* Its owner embeds it, sets the two functions, and leaves it alone until `done`. */
struct postgres_job {
    /* On a pool thread, so it must touch nothing that the loop uses meanwhile. */
    bool (*run)(struct postgres_job *job, struct postgres *postgres, struct error *error);
    /* On the loop, exactly once, never from within postgres_pool_submit(). `error` is NULL after
     * success. A job fails without having run if it waited `timeout_ms` or the pool closed. */
    void (*done)(struct postgres_job *job, const struct error *error);

    struct list link;
    int64_t submitted_ms;
    bool ok;
    struct error error;
};

/* It connects only when there is a job. */
struct postgres_pool *postgres_pool_open(uv_loop_t *loop, const struct postgres_options *options,
                                         size_t thread_count, struct error *error);
/* False, and `done` is not called, if the pool is full or closing. */
bool postgres_pool_submit(struct postgres_pool *pool, struct postgres_job *job,
                          struct error *error);
/* Interrupts what is running, and calls every outstanding `done` before it returns; not to be
 * called from one. The loop must run once more to free the pool. */
void postgres_pool_close(struct postgres_pool *pool);
