/* The one Lua script (lua/), and how to call it.
 *
 * A call has keys and one packed argument; a reply is a flat array of strings, any of which but
 * the first may be nil. Integers are little-endian, with their width in bytes in brackets; a "run"
 * is a length[2] and that many bytes; times are on Redis's clock. KEYS[1] is the epoch's marker.
 *
 *     argument   operation[1] deadline_ms[6] epoch[8] ...
 *     reply[0]   status[1] now_us[8] ...
 *     timings    count[2], then for each: width[6] align[6] hold[6] fade[6]; numbered from 1
 *
 * batch.c, settle.c and sync.c in engine/ each describe the rest for their operation.
 *
 * Keys, where T is one hex digit drawn from the client's name, so that one check's counters share a
 * Redis Cluster slot. Only the last part of a name can hold a colon or a brace.
 *
 *     CLUSTER:v1:epoch                       the marker
 *     CLUSTER:v1:nodes                       the register of nodes, a hash
 *     CLUSTER:v1:{T}:CLIENT:LIMIT:KEY        a counter, as counter.h stores it
 *     CLUSTER:v1:{T}base:CLIENT:LIMIT:KEY    what has been restored to it; lasts a minute
 *     CLUSTER:v1:{T}paid:ID                  the receipt for a debt; deleted once acknowledged */
#pragma once

#include "base/str.h"

extern const struct str script_source;

enum script_operation { SCRIPT_CHECK = 1, SCRIPT_SETTLE = 2, SCRIPT_SYNC = 3 };

enum script_status {
    SCRIPT_DONE = 0,
    SCRIPT_LATE = 1,  /* past the deadline; nothing was done */
    SCRIPT_STALE = 2, /* the epoch is over; nothing was done */
};

/* Lua's unpack() fails near 8,000 values. */
enum { SCRIPT_KEYS_MAX = 2048 };

struct script_call {
    const struct str *keys;
    size_t key_count;
    struct str argument;
};

struct script_reply {
    const struct str *items; /* nil is empty */
    size_t count;
};
