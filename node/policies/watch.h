/* Watches the policy file, and loads it off the event loop when it has changed and is at rest.
 *
 * It polls what the path leads to, so a rewrite, a rename into place and a swapped symbolic link
 * all look alike, on any file system. */
#pragma once

#include <uv.h>

#include "store/policy_file.h"

struct watch;

/* Receives the new contents, which it takes over, or else NULL and the error. */
typedef void watch_fn(void *context, const struct policy_file *file, const struct error *error);

/* Loads the file at once, and calls `loaded` before it returns; or fails. */
struct watch *watch_open(uv_loop_t *loop, const char *path, bool has_redis, watch_fn *loaded,
                         void *context, struct error *error);
/* Loads it again even if it seems unchanged. */
void watch_reload(struct watch *watch);
/* No call follows. The loop frees the watch. */
void watch_close(struct watch *watch);
