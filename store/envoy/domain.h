/* A domain of Envoy's rate limit service: a tree of descriptors, some of which carry a rule.
 *
 * It is served as a client that has no limits of its own and owns the tree, so whatever keeps the
 * client keeps every rule.
 *
 * The engine sees one limit for each unit, whose key is the descriptor and whose size comes from
 * the rule. So a count outlasts any edit that leaves its unit alone, and neither the engine nor
 * Redis does more work for more rules. */
#pragma once

#include "store/envoy/arena.h"
#include "store/policy.h"

enum {
    DOMAIN_DESCRIPTORS_MAX = 200000, /* in one tree */
    DOMAIN_TEXT_MAX = 4096,          /* bytes in a name, key or value of a file */
};

/* Numbered as on the wire. */
enum domain_unit {
    UNIT_NONE,
    UNIT_SECOND,
    UNIT_MINUTE,
    UNIT_HOUR,
    UNIT_DAY,
    UNIT_MONTH,
    UNIT_YEAR,
    UNIT_WEEK,
    UNIT_COUNT,
};

/* What a descriptor's own hits_addend is. A request does not say. */
enum domain_hits {
    HITS_COUNTED, /* either of the next two: refused if it does not fit, and counted even so */
    HITS_ASKED,   /* a cost that is yet to be spent */
    HITS_SPENT,   /* a report of what has been */
};

struct domain_rule {
    uint32_t size;
    enum domain_unit unit; /* UNIT_NONE if it is unlimited */
    bool shadow;
    struct str name; /* may be empty */
    size_t replaces_count;
    struct str *replaces;
};

/* One descriptor of a file. */
struct branch {
    struct str value;         /* empty for any */
    bool shared;              /* all the values that its wildcard matches count as one */
    struct domain_rule *rule; /* may be NULL */
    struct fork *first_fork;  /* what is below it with the first key, which is usually the only */
    struct map other_forks;   /* by key */

    size_t order;         /* its place in the files */
    struct branch *alike; /* of a wildcard: the next with the same text before its star */
};

struct domain {
    struct str name; /* as Envoy spells it */
    enum algorithm algorithm;
    enum domain_hits hits;
    size_t descriptor_count, rule_count;
    struct branch root;
    struct limit limits[UNIT_COUNT];
    struct arena arena; /* holds the tree but for its tables, each descriptor near its parent */
};

/* The name of the client that serves a domain: its own, with '_' for each character that a client's
 * name cannot have, and cut short by a hash if it is too long. The result may point into `room`. */
struct str domain_client_name(struct str domain, char room[POLICY_NAME_MAX + 1]);

/* `client` may be NULL. */
static inline bool domain_is_served_by(struct str domain, const struct client *client)
{
    return client && client->domain && str_equal(client->domain->name, domain);
}

/* With no descriptors yet. `client` is the name of its client. */
struct domain *domain_new(struct str name, struct str client, enum algorithm algorithm);
/* Adds the `descriptors` field of a file, which may be absent. */
bool domain_add(struct domain *domain, json_t *fields, struct error *error);
/* NULL is ignored. */
void domain_free(struct domain *domain);

/* A summary for the API, for the caller to release. NULL for NULL. */
json_t *domain_describe(const struct domain *domain);
/* The whole tree, as one of Envoy's files would give it, for the caller to release. */
json_t *domain_spell(const struct domain *domain);

/* fields_open() for Envoy's files, where a field that is left empty is as good as absent. */
json_t *domain_open_fields(json_t *mapping, const char *const *known, struct error *error);

/* What is below `branch` for one entry of a request: by its exact value, else by the first wildcard
 * in the files that fits, else by its key alone. NULL if there is none. */
const struct branch *branch_follow(const struct branch *branch, struct str key, struct str value);
