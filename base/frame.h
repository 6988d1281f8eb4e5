/* Checksummed records for files that are appended to. A frame is, little-endian:
 *
 *     "SNTL" | payload length (4 bytes) | hash_stable() of the payload (8 bytes) | payload
 */
#pragma once

#include "base/buf.h"

enum { FRAME_HEADER_SIZE = 16, FRAME_PAYLOAD_MAX = 16 * 1024 * 1024 };

/* Leaves room for a header. Append the payload, then pass what this returned to frame_end(). */
size_t frame_begin(struct buf *out);
void frame_end(struct buf *out, size_t start);

enum frame_status {
    FRAME_WHOLE,
    FRAME_SHORT,   /* more bytes might complete it: a write in progress, or a torn tail */
    FRAME_DAMAGED, /* no more bytes could make it right */
};

/* If a whole frame starts `*rest`, removes it and points `payload` into it. */
enum frame_status frame_take(struct str *rest, struct str *payload);
/* Removes at least one byte, up to the next place where a frame might start. */
void frame_skip_damage(struct str *rest);
