#include "store/envoy/match.h"

#include "store/envoy/spelling.h"

/* A place in the text, which may yet move. */
struct span {
    size_t start, len;
};

static struct str text_at(const struct buf *text, struct span span)
{
    return (struct str){text->data + span.start, span.len};
}

/* Appends the key of the descriptor's counter, and follows it down from `branch` unless that is
 * NULL: one entry for each level, with no going back. */
static const struct branch *descend(const struct branch *branch,
                                    const struct descriptor *descriptor, struct buf *text)
{
    size_t start = text->len;
    for (size_t i = 0; i < descriptor->entry_count; i++) {
        const struct descriptor_entry *entry = &descriptor->entries[i];
        if (branch)
            branch = branch_follow(branch, entry->key, entry->value);
        if (i)
            buf_add_char(text, ',');
        spelling_add(text, entry->key);
        buf_add_char(text, '=');
        spelling_add(text, branch && branch->shared ? branch->value : entry->value);
    }
    spelling_shorten(text, start, POLICY_KEY_MAX);
    return branch;
}

static struct match match_one(const struct domain *domain, const struct descriptor *descriptor,
                              struct buf *text)
{
    struct match match = {.unit = descriptor->override_unit, .size = descriptor->override_size};
    bool is_spent = domain->hits == HITS_SPENT && descriptor->has_own_hits && descriptor->hits;
    const struct branch *branch =
        descend(match.unit == UNIT_NONE ? &domain->root : NULL, descriptor, text);
    const struct domain_rule *rule = branch ? branch->rule : NULL;
    if (rule)
        match = (struct match){.rule = rule, .unit = rule->unit, .size = rule->size};
    match.advisory = (rule && rule->shadow) || descriptor->refund || is_spent;
    return match;
}

/* A rule that is itself replaced still replaces others. */
static void drop_replaced(struct match *matches, size_t count)
{
    bool replaced[MATCH_DESCRIPTORS_MAX] = {0};
    for (const struct match *by = matches; by < matches + count; by++)
        for (size_t name = 0; by->rule && name < by->rule->replaces_count; name++)
            for (size_t i = 0; i < count; i++)
                replaced[i] |= matches[i].rule && matches[i].unit != UNIT_NONE &&
                               str_equal(matches[i].rule->name, by->rule->replaces[name]);
    for (size_t i = 0; i < count; i++)
        if (replaced[i])
            matches[i] = (struct match){0};
}

/* Two descriptors for one counter make one charge, of their sum. */
static void merge(struct check_charge *into, const struct check_charge *other)
{
    into->size = MIN(into->size, other->size);
    into->advisory &= other->advisory;
    into->insistent |= other->insistent;
    if (into->refund == other->refund) {
        into->cost = MIN(into->cost + other->cost, RULE_LIMIT_MAX);
    } else if (into->cost >= other->cost) {
        into->cost -= other->cost;
    } else {
        into->cost = other->cost - into->cost;
        into->refund = other->refund;
    }
}

static bool add_charge(struct check_terms *terms, const struct domain *domain, struct match *match,
                       const struct descriptor *descriptor, struct str key, struct error *error)
{
    const struct check_charge charge = {
        .limit = &domain->limits[match->unit],
        .size = match->size,
        .key = key,
        .cost = MIN(descriptor->hits, RULE_LIMIT_MAX),
        .advisory = match->advisory,
        .insistent = domain->hits == HITS_COUNTED && descriptor->has_own_hits && descriptor->hits,
        .refund = descriptor->refund,
    };
    for (match->charge = 0; match->charge < terms->charge_count; match->charge++) {
        struct check_charge *earlier = &terms->charges[match->charge];
        if (earlier->limit == charge.limit && str_equal(earlier->key, key)) {
            merge(earlier, &charge);
            return true;
        }
    }
    if (terms->charge_count == CHECK_CHARGES_MAX)
        return error_field(error, "descriptors", "may fall under at most %d limits",
                           CHECK_CHARGES_MAX);
    terms->charges[terms->charge_count++] = charge;
    return true;
}

/* The audit's key is those of all the counters. */
static struct span spell_for_audit(const struct span *keys, const struct match *matches,
                                   size_t count, struct buf *text)
{
    size_t start = text->len;
    buf_reserve(text, start + count); /* so that it stays put while it is copied from */
    for (size_t i = 0; i < count; i++) {
        if (matches[i].unit == UNIT_NONE)
            continue;
        if (text->len > start)
            buf_add_char(text, ';');
        buf_add(text, text_at(text, keys[i]));
    }
    spelling_shorten(text, start, POLICY_KEY_MAX);
    return (struct span){start, text->len - start};
}

/* And its cost is the most that any one of them asks for. */
static uint64_t cost_for_audit(const struct descriptor *descriptors, size_t count)
{
    uint64_t most = 0;
    for (size_t i = 0; i < count; i++)
        if (!descriptors[i].refund)
            most = MAX(most, descriptors[i].hits);
    return MIN(most, RULE_LIMIT_MAX);
}

bool domain_match(const struct domain *domain, const struct descriptor *descriptors, size_t count,
                  struct match *matches, struct check_terms *terms, struct buf *text,
                  struct error *error)
{
    struct span keys[MATCH_DESCRIPTORS_MAX];
    text->len = 0;
    for (size_t i = 0; i < count; i++) {
        keys[i].start = text->len;
        matches[i] = match_one(domain, &descriptors[i], text);
        keys[i].len = text->len - keys[i].start;
    }
    drop_replaced(matches, count);

    struct span audited = spell_for_audit(keys, matches, count, text);
    terms->key = text_at(text, audited);
    memset(terms->costs, 0, sizeof terms->costs);
    terms->costs[0] = cost_for_audit(descriptors, count);
    terms->charge_count = 0;
    for (size_t i = 0; i < count; i++)
        if (matches[i].unit != UNIT_NONE &&
            !add_charge(terms, domain, &matches[i], &descriptors[i], text_at(text, keys[i]), error))
            return false;
    return true;
}
