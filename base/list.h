/* An intrusive circular list. The head and each member's link are the same type, and both need
 * list_init() before list_is_empty() or list_remove(). CONTAINER_OF() turns a link into its owner.
 */
#pragma once

#include <stdbool.h>

#include "base/util.h"

struct list {
    struct list *next, *prev;
};

/* Visits each link in order. The body may remove the link that it was given. */
#define LIST_EACH(link, head)                                                                      \
    for (struct list *link = (head)->next, *link##_after = (link)->next; (link) != (head);         \
         (link) = link##_after, link##_after = (link)->next)

static inline void list_init(struct list *list)
{
    list->next = list->prev = list;
}

/* Of a member's link: whether it is in no list. */
static inline bool list_is_empty(const struct list *list)
{
    return list->next == list;
}

/* Puts `link` last in the list `head`; or, if `head` is a member, just before that member. */
static inline void list_push(struct list *head, struct list *link)
{
    link->next = head;
    link->prev = head->prev;
    head->prev->next = link;
    head->prev = link;
}

static inline void list_remove(struct list *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
    list_init(link);
}

/* Removes and returns the first link; NULL if there is none. */
static inline struct list *list_pop(struct list *head)
{
    struct list *first = head->next;
    if (first == head)
        return NULL;
    head->next = first->next;
    first->next->prev = head;
    list_init(first);
    return first;
}

/* Moves every member of `from`, in order, to where list_push(head, ...) would put it. */
static inline void list_push_all(struct list *head, struct list *from)
{
    if (list_is_empty(from))
        return;
    from->next->prev = head->prev;
    from->prev->next = head;
    head->prev->next = from->next;
    head->prev = from->prev;
    list_init(from);
}
