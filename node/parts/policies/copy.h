/* The node's copy on disk of the clients and keys in PostgreSQL, to start from when that is away.
 */
#pragma once

#include <uv.h>

#include "store/policy/entries.h"

/* What PostgreSQL held at `version`. */
struct stored {
    int64_t version;
    struct catalog *clients;
    struct keyring keys;
};

enum { COPY_SIZE_MAX = 1024 * 1024 * 1024 };

struct copy;

/* `stored` is borrowed until copy_close(). A copy over `size_max` is neither written nor read. */
struct copy *copy_open(uv_loop_t *loop, const char *state_dir, const struct stored *stored,
                       size_t size_max);
/* Blocks. False if there is no copy, or one that cannot be used, which is logged. */
bool copy_load(const struct copy *copy, int64_t *version, struct entries *entries);
/* Writes `stored` soon, off the loop. A failure is logged, and tried again. */
void copy_update(struct copy *copy);
/* The loop finishes any writing, and frees the copy. */
void copy_close(struct copy *copy);
