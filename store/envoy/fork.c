#include "store/envoy/fork.h"

#include "base/buf.h"
#include "base/mem.h"

struct fork {
    struct str key;
    struct branch *any;
    struct map by_value;  /* all the others, wildcards too */
    struct map by_prefix; /* wildcards, by the text before their first star */
    size_t *prefix_lengths;
    size_t length_count;
};

static void index_wildcard(struct fork *fork, struct branch *wildcard)
{
    struct str rest = wildcard->value;
    struct str prefix = str_split(&rest, '*');
    wildcard->alike = map_put(&fork->by_prefix, prefix, wildcard);
    for (size_t i = 0; i < fork->length_count; i++)
        if (fork->prefix_lengths[i] == prefix.len)
            return;
    fork->prefix_lengths = mem_resize(fork->prefix_lengths, fork->length_count + 1, sizeof(size_t));
    fork->prefix_lengths[fork->length_count++] = prefix.len;
}

static struct fork *find_fork(const struct branch *branch, struct str key)
{
    struct fork *first = branch->first_fork;
    return !first || str_equal(first->key, key) ? first : map_get(&branch->other_forks, key);
}

bool branch_attach(struct branch *parent, struct str key, struct branch *child, struct arena *arena)
{
    struct fork *fork = find_fork(parent, key);
    if (!fork) {
        fork = arena_take(arena, sizeof *fork);
        fork->key = key;
        if (parent->first_fork)
            map_put(&parent->other_forks, key, fork);
        else
            parent->first_fork = fork;
    }
    if (child->value.len ? map_get(&fork->by_value, child->value) : fork->any)
        return false;
    if (child->value.len)
        map_put(&fork->by_value, child->value, child);
    else
        fork->any = child;
    if (branch_is_wildcard(child))
        index_wildcard(fork, child);
    return true;
}

static void free_tables(struct fork *fork)
{
    size_t cursor = 0;
    for (struct branch *child; (child = map_next(&fork->by_value, &cursor));)
        branch_free_tables(child);
    if (fork->any)
        branch_free_tables(fork->any);
    map_free(&fork->by_value);
    map_free(&fork->by_prefix);
    free(fork->prefix_lengths);
}

void branch_free_tables(struct branch *branch)
{
    if (branch->first_fork)
        free_tables(branch->first_fork);
    size_t cursor = 0;
    for (struct fork *fork; (fork = map_next(&branch->other_forks, &cursor));)
        free_tables(fork);
    map_free(&branch->other_forks);
}

static void list_fork(const struct fork *fork, struct buf *list)
{
    size_t cursor = 0;
    const struct branch *child = fork->any ? fork->any : map_next(&fork->by_value, &cursor);
    for (; child; child = map_next(&fork->by_value, &cursor))
        buf_add(list, (struct str){(const char *)&(struct keyed_branch){fork->key, child},
                                   sizeof(struct keyed_branch)});
}

static int compare_orders(const void *a, const void *b)
{
    const struct keyed_branch *left = a;
    const struct keyed_branch *right = b;
    return (left->branch->order > right->branch->order) -
           (left->branch->order < right->branch->order);
}

struct keyed_branch *branch_children(const struct branch *branch, size_t *count)
{
    struct buf list = {0};
    if (branch->first_fork)
        list_fork(branch->first_fork, &list);
    size_t cursor = 0;
    for (const struct fork *fork; (fork = map_next(&branch->other_forks, &cursor));)
        list_fork(fork, &list);
    *count = list.len / sizeof(struct keyed_branch);
    if (list.data)
        qsort(list.data, *count, sizeof(struct keyed_branch), compare_orders);
    return (void *)list.data;
}

/* `pattern` is what follows a star. Each piece between stars takes its earliest place. */
static bool fits_after_star(struct str pattern, struct str text)
{
    while (pattern.len && memchr(pattern.data, '*', pattern.len)) {
        struct str piece = str_split(&pattern, '*');
        if (!piece.len)
            continue;
        const char *found = text.len ? memmem(text.data, text.len, piece.data, piece.len) : NULL;
        if (!found)
            return false;
        text = str_skip(text, (size_t)(found - text.data) + piece.len);
    }
    return text.len >= pattern.len && str_equal(str_skip(text, text.len - pattern.len), pattern);
}

static const struct branch *first_wildcard(const struct fork *fork, struct str value)
{
    const struct branch *first = NULL;
    for (size_t i = 0; i < fork->length_count; i++) {
        size_t len = fork->prefix_lengths[i];
        const struct branch *each =
            len <= value.len ? map_get(&fork->by_prefix, (struct str){value.data, len}) : NULL;
        for (; each; each = each->alike)
            if ((!first || each->order < first->order) &&
                fits_after_star(str_skip(each->value, len + 1), str_skip(value, len)))
                first = each;
    }
    return first;
}

const struct branch *branch_follow(const struct branch *branch, struct str key, struct str value)
{
    const struct fork *fork = find_fork(branch, key);
    if (!fork)
        return NULL;
    const struct branch *found = map_get(&fork->by_value, value);
    if (!found)
        found = first_wildcard(fork, value);
    return found ? found : fork->any;
}
