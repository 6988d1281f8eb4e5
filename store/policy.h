/* A client's policy, compiled. Once built it never changes; whoever keeps one past the current
 * call holds a reference. References are not atomic: hand a client to one thread at a time. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/map.h"
#include "base/str.h"
#include "store/rule.h"

enum {
    /* Names of clients, limits, units, plans and keys: letters, digits, '_', '-' and '.'. */
    POLICY_NAME_MAX = 64,
    POLICY_LIMITS_MAX = 8,
    POLICY_UNITS_MAX = POLICY_LIMITS_MAX + 1, /* "requests" is always there */
    POLICY_KEY_MAX = 512,                     /* bytes in the value of a key */
    POLICY_FRACTION_ONE = 1000000,
    POLICY_PLANS_MAX = 1000,        /* of one client */
    POLICY_OVERRIDES_MAX = 1000000, /* likewise */
};

/* In place of a limit's size: the limit does not apply. */
#define POLICY_UNLIMITED UINT64_MAX

enum key_type { KEY_TEXT, KEY_IP };

struct domain;
struct overrides;

struct limit {
    struct str name;
    struct str id; /* "CLIENT:NAME", which names its counters */
    uint64_t size; /* before plans and overrides */
    struct rule rule;
    struct str per; /* the name of the key that divides it; empty for the whole client */
    enum key_type key_type;
    bool optional;               /* skipped by a check that lacks the key */
    uint32_t spread;             /* nodes that one key's traffic reaches; 0 for all */
    size_t unit;                 /* index into the client's units */
    struct overrides *overrides; /* NULL if there are none */
};

struct plan {
    char name[POLICY_NAME_MAX + 1];
    uint64_t sizes[POLICY_LIMITS_MAX]; /* by the client's limits */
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
    struct map plans;      /* struct plan, by name */
    struct domain *domain; /* NULL unless it serves one of Envoy's, when it has no `limits` */
    /* The fields that were given, as JSON in one spelling: equal documents are equal policies.
     * Defaults are left out, so that they follow when someone edits it. */
    struct str document;
    size_t references;
};

/* Compiles a client's fields, as read from JSON or by document.h. The caller gets one reference.
 * The error's field is a path within the client, such as "limits[0].window". */
const struct client *client_compile(struct str name, json_t *mapping, struct error *error);
/* The same from JSON text, such as another client's `document`. */
const struct client *client_parse(struct str name, struct str json, struct error *error);
/* The client for a domain of Envoy's, with no rules yet. `settings` may be NULL. */
const struct client *client_compile_domain(struct str domain, json_t *settings,
                                           struct error *error);

const struct client *client_retain(const struct client *client);
void client_release(const struct client *client);

/* Whether a node that has no Redis can serve the client. If not, the error says why. */
bool client_works_without_redis(const struct client *client, struct error *error);
/* NULL if the client has no limit by that name. */
const struct limit *client_limit(const struct client *client, struct str name);
/* An index into its units; `unit_count` if it has none by that name. */
size_t client_unit(const struct client *client, struct str name);

/* As policies spell it. */
const char *algorithm_name(enum algorithm algorithm);
/* Whether `name` is spelled as a name must be. If not, the error states the rule. */
bool policy_check_name(struct str name, struct error *error);
