/* A client's policy, compiled. Once built it never changes; whoever keeps one past the current
 * call holds a reference. References are not atomic: hand a client to one thread at a time. */
#pragma once

#include "base/error.h"
#include "base/str.h"
#include "store/rule.h"

enum {
    /* Names of clients, limits, units, plans and keys: letters, digits, '_', '-' and '.'. */
    POLICY_NAME_MAX = 64,
    POLICY_LIMITS_MAX = 8,
    POLICY_UNITS_MAX = POLICY_LIMITS_MAX + 1, /* "requests" is always there */
    POLICY_KEY_MAX = 512,                     /* bytes in the value of a key */
    POLICY_FRACTION_ONE = 1000000,
};

/* In place of a limit's size: the limit does not apply. */
#define POLICY_UNLIMITED UINT64_MAX

enum key_type { KEY_TEXT, KEY_IP };

struct limit {
    struct str name;
    struct str id; /* "CLIENT:NAME", which names its counters */
    uint64_t size; /* before plans and overrides */
    struct rule rule;
    struct str per; /* the name of the key that divides it; empty for the whole client */
    enum key_type key_type;
    bool optional;   /* skipped by a check that lacks the key */
    uint32_t spread; /* nodes that one key's traffic reaches; 0 for all */
    size_t unit;     /* index into the client's units */
};

/* Every name in a client is also NUL-terminated. */
struct client {
    struct str name;
    bool fail_closed;
    bool counts_locally;
    bool audits_decisions; /* else counts alone */
    bool shadow;
    uint32_t outage_fraction; /* 1 to POLICY_FRACTION_ONE */
    size_t unit_count;
    struct str units[POLICY_UNITS_MAX]; /* the first is "requests" */
    size_t limit_count;
    struct limit limits[POLICY_LIMITS_MAX];
};

const struct client *client_retain(const struct client *client);
void client_release(const struct client *client);
