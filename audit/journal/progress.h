/* The worker's note to its node, in a small file beside the segments. It serves the node's status
 * and its count of free space; nothing is shipped or removed on its word. */
#pragma once

#include "audit/journal/segment.h"

struct progress {
    struct position shipped;
    int64_t until_ms;     /* when the journal was at that position */
    uint64_t kept_offset; /* the segments before it are gone */
    uint32_t damaged_count;
    struct error error; /* why shipping has stopped; empty if it has not */
};

/* Leaves `progress` as it is if the note is missing or half written. */
void progress_read(const char *directory, struct progress *progress);
/* Writes in place, which works on a full disk. A failure only leaves the node's figures stale. */
void progress_write(const char *directory, const struct progress *progress);
