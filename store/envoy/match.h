/* Holds a request of Envoy's against a domain's rules, to make the terms of one check. */
#pragma once

#include "base/buf.h"
#include "store/check.h"
#include "store/envoy/domain.h"

enum {
    MATCH_DESCRIPTORS_MAX = 128, /* in a request; CHECK_CHARGES_MAX counters may come of them */
    MATCH_ENTRIES_MAX = 1024,    /* in all its descriptors */
};

struct descriptor {
    const struct descriptor_entry {
        struct str key, value;
    } * entries;
    size_t entry_count;
    uint64_t hits;
    bool has_own_hits; /* rather than the request's */
    bool refund;
    enum domain_unit override_unit; /* UNIT_NONE without an override */
    uint32_t override_size;
};

/* What became of one descriptor. */
struct match {
    const struct domain_rule *rule; /* NULL if none applies, and under an override */
    enum domain_unit unit;          /* UNIT_NONE if it is not limited */
    uint32_t size;
    uint8_t charge; /* if it is limited, an index into the terms */
    bool advisory;
};

/* Fills in `terms` and one match for each descriptor. The terms borrow from the domain and from
 * `text`, which is overwritten. It fails only if they would need too many counters. */
bool domain_match(const struct domain *domain, const struct descriptor *descriptors, size_t count,
                  struct match *matches, struct check_terms *terms, struct buf *text,
                  struct error *error);
