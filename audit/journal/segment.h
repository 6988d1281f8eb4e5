/* The journal's files, in the directory "journal" under the state directory.
 *
 * The journal is one sequence of bytes, cut into segments that are only ever appended to. A segment
 * is named for where it starts, and is sealed once a later one exists. The last is never removed.
 * Each life of a node writes under a new random journal id, by which PostgreSQL keeps its position;
 * so a state directory that was copied or restored cannot be mistaken for one that is further on.
 *
 * One more segment may be held: it is replaced whole, again and again, and no worker ships it. A
 * rename then releases it as the last segment, so what it holds is never in both or in neither. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#define SEGMENT_DIRECTORY "journal"

struct position {
    uint64_t offset;    /* bytes before it */
    uint64_t decisions; /* in those bytes */
};

struct segment {
    struct position start;
    uint64_t journal_id;
};

struct segment_list {
    struct segment *items; /* oldest first; for the caller to free() */
    size_t count;
    uint32_t damaged_count; /* files set aside */
    bool has_held;
    struct segment held;
};

bool segment_list(const char *directory, struct segment_list *list, struct error *error);
/* For the caller to free(). */
char *segment_path(const char *directory, const struct segment *segment);
char *segment_held_path(const char *directory, const struct segment *segment);
/* Replaces `out` with the bytes from `offset` in the journal to the segment's end. */
bool segment_read(const char *directory, const struct segment *segment, uint64_t offset,
                  struct buf *out, struct error *error);
/* Where the segment ends, with its torn tail if it has one. */
bool segment_find_end(const char *directory, const struct segment *segment, struct position *end,
                      struct error *error);

/* Makes these bytes the held segment. It does not wait for the disk: the worker syncs it. */
bool segment_hold(const char *directory, const struct segment *segment, struct str bytes,
                  struct error *error);
/* Releases the held segment, if there is one. Only for whoever has locked the directory. */
bool segment_release(const char *directory, struct error *error);

/* How many of the first bytes can never be part of a whole frame. */
size_t segment_damage(struct str bytes);
/* Keeps a copy of damaged bytes for a person to look at, and logs it. */
void segment_set_aside(const char *directory, uint64_t offset, struct str bytes);
