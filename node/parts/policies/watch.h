/* Watches the policy file and Envoy's configuration, and loads them together, off the event loop,
 * when any of it has changed and all is at rest.
 *
 * It polls what the path leads to, so a rewrite, a rename into place and a swapped symbolic link
 * all look alike, on any file system. */
#pragma once

#include <uv.h>

#include "store/policy_file.h"

struct watch;

/* Receives the new contents, which it takes over, or else NULL and the error. */
typedef void watch_fn(void *context, const struct policy_file *file, const struct error *error);

/* Loads at once, and calls `loaded` before it returns; or fails. The paths are borrowed for good.
 */
struct watch *watch_open(uv_loop_t *loop, const struct policy_sources *sources, watch_fn *loaded,
                         void *context, struct error *error);
/* Loads it again even if it seems unchanged. */
void watch_reload(struct watch *watch);
/* No call follows. The loop frees the watch. */
void watch_close(struct watch *watch);
