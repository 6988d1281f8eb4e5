/* A ticket carries all that any node needs to settle it, signed so that it cannot be forged. Its
 * text is URL-safe base64 of
 *
 *     version[1] id[16] source[1] epoch[8] decided[6] charged[6] leased[6] renewed[6] expires[6]
 *     client key caller (runs), count[1] of (unit (a run) cost[6]),
 *     count[1] of (limit (a run) key (a run) size[6] held[6]), and a keyed BLAKE2b[16] of all that
 */
#pragma once

#include "base/buf.h"
#include "store/check.h"

enum { TICKET_KEY_SIZE = 32, TICKET_KEYS_MAX = 4 };

/* The first key of each list is the current one. */
struct ticket_keys {
    struct ticket_key_list {
        uint8_t keys[TICKET_KEYS_MAX][TICKET_KEY_SIZE];
        size_t count;
    } given, agreed;
};

/* Makes `key` the current one of the list. Returns whether that is a change. */
bool ticket_keys_adopt(struct ticket_key_list *list, const uint8_t *key);
void ticket_keys_derive(struct ticket_key_list *list, const struct str *secrets, size_t count);

struct ticket {
    uint8_t id[DECISION_ID_SIZE];
    enum source source;
    uint64_t epoch;
    int64_t decided_ms; /* on the issuing node's wall clock; the other times are on Redis's */
    int64_t charged_ms;
    int64_t leased_ms;  /* where its leases are known to be in Redis */
    int64_t renewed_ms; /* from when they run, which is later after a deferred renewal */
    int64_t expires_ms;
    struct str client, key, caller;
    size_t cost_count, charge_count;
    struct check_cost costs[POLICY_UNITS_MAX];
    struct ticket_charge {
        struct str limit, key;
        uint64_t size;
        uint64_t held; /* by the bucket that was charged, just afterwards */
    } charges[POLICY_LIMITS_MAX];
};

/* Replaces the content of `text`. */
void ticket_write(const struct ticket *ticket, const struct ticket_keys *keys, struct buf *text);
/* The ticket borrows from `bytes`, which the caller frees either way. */
bool ticket_read(struct ticket *ticket, const struct ticket_keys *keys, struct str text,
                 struct buf *bytes);
