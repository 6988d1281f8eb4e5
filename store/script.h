/* The one Lua script (lua/), and how to call it.
 *
 * A call has keys and one packed argument; a reply is a flat array of strings, any of which but
 * the first may be nil. Integers are little-endian, with their width in bytes in brackets; a "run"
 * is a length[2] and that many bytes; times are on Redis's clock. KEYS[1] is the epoch's marker.
 *
 *     argument   operation[1] deadline_ms[6] epoch[8] ...
 *     reply[0]   status[1] now_us[8] ...
 *     timing     the fields of struct timing, 6 bytes each
 *     timings    count[2], then each timing; they are numbered from 1
 *
 * batch.c, reconcile.c, sync.c and errand.c in engine/ each describe the rest of their operation.
 *
 * In keys, T is one of SCRIPT_TAGS hash tags, drawn from the client's name. On Redis Cluster each
 * tag is a lane, with its own marker, register and pauses under {T}; and a fail-open client whose
 * limits are all divided by one key draws T from that key too, which spreads it over the shards.
 * Only the last part of a name can hold a colon or a brace.
 *
 *     CLUSTER:v1:epoch                       the marker
 *     CLUSTER:v1:nodes                       the register of nodes, a hash
 *     CLUSTER:v1:pauses                      the latest pauses, a list
 *     CLUSTER:v1:{T}:CLIENT:LIMIT:KEY        a counter, as counter.h stores it
 *     CLUSTER:v1:{T}baseE:CLIENT:LIMIT:KEY   what was restored to it in epoch E; lasts a minute
 *     CLUSTER:v1:{T}back:CLIENT:LIMIT:KEY    a bucket's log of refunds (engine/refunds.h)
 *     CLUSTER:v1:{T}paid:ID                  the receipt for a debt; deleted once acknowledged
 *     CLUSTER:v1:{T}ticket:ID                that a ticket was renewed or settled
 *     CLUSTER:v1:{T}once:DIGEST              the answer to an idempotency key */
#pragma once

#include "base/str.h"

extern const struct str script_source;

enum { SCRIPT_TAGS = 12 };

/* Their slots lie in the middle of each twelfth of the range, so 2, 3, 4 or 6 shards share them
 * evenly. */
extern const char script_tags[SCRIPT_TAGS][3];

enum script_operation {
    SCRIPT_CHECK = 1,
    SCRIPT_RECONCILE = 2,
    SCRIPT_SYNC = 3,
    SCRIPT_ERRANDS = 4,
    SCRIPT_OPERATION_END,
};

enum script_status {
    SCRIPT_DONE = 0,
    SCRIPT_LATE = 1,  /* past the deadline; nothing was done */
    SCRIPT_STALE = 2, /* the epoch is over, or there is a new pause; nothing was done */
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
