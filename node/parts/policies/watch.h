/* Watches the policy file and Envoy's files, and loads them, off the event loop, when either has
 * changed and is at rest. Each keeps its last good text, so a fault in one never holds back the
 * other: a key can be revoked while an Envoy file is broken.
 *
 * It polls what the path leads to, so a rewrite, a rename into place and a swapped symbolic link
 * all look alike, on any file system. */
#pragma once

#include <uv.h>

#include "store/policy_file.h"

struct watch;

/* Receives the new contents of both, which it takes over. */
typedef void watch_fn(void *context, const struct policy_file *file);

/* Loads at once, and calls `loaded` before it returns; or fails. The paths stay borrowed. */
struct watch *watch_open(uv_loop_t *loop, const struct policy_sources *sources, watch_fn *loaded,
                         void *context, struct error *error);
/* Why some file on disk is not in force; NULL if all are. */
const char *watch_fault(const struct watch *watch);
/* Loads them again even if they seem unchanged. */
void watch_reload(struct watch *watch);
/* No call follows. The loop frees the watch. */
void watch_close(struct watch *watch);
