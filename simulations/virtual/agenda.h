/* Virtual time: what is to happen, and when. A zeroed one is empty, at time 0. */
#pragma once

#include "base/list.h"
#include "base/str.h"

struct event;
typedef void event_fn(struct event *event);

struct event {
    event_fn *happen;
    void *subject;
    uint64_t tag;     /* for `happen` */
    struct list link; /* likewise, to set it aside */
    size_t len;
    char bytes[];
};

struct agenda {
    int64_t now_us;
    struct slot *heap;
    size_t count, capacity;
    uint64_t added;
};

/* With a copy of the bytes. */
struct event *event_new(event_fn *happen, void *subject, uint64_t tag, struct str bytes);

static inline struct str event_bytes(const struct event *event)
{
    return (struct str){event->bytes, event->len};
}

/* Takes over the event. Events of one moment happen in the order that they were added. */
void agenda_add(struct agenda *agenda, int64_t at_us, struct event *event);
/* Lets all that is due before `until_us` happen, frees it, and moves the time there. */
void agenda_run(struct agenda *agenda, int64_t until_us);
void agenda_free(struct agenda *agenda);
