/* The branches that share one parent and one key. Finding one takes no longer when there are many,
 * unless they are wildcards with the same text before their first star. */
#pragma once

#include "store/envoy/domain.h"

/* Puts `child` below `parent`, which then owns its tables. Its text and `key` are borrowed. False
 * if `parent` already has one with that key and value. */
bool branch_attach(struct branch *parent, struct str key, struct branch *child,
                   struct arena *arena);
/* Releases the tables of a branch and of all below it. */
void branch_free_tables(struct branch *branch);

struct keyed_branch {
    struct str key;
    const struct branch *branch;
};

/* What is right below `branch`, in the order of the files. The caller frees the array. */
struct keyed_branch *branch_children(const struct branch *branch, size_t *count);

static inline bool branch_is_wildcard(const struct branch *branch)
{
    return branch->value.len && memchr(branch->value.data, '*', branch->value.len);
}
