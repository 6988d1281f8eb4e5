#include "simulations/virtual/agenda.h"

#include <assert.h>

#include "base/mem.h"

struct slot {
    int64_t at_us;
    uint64_t order;
    struct event *event;
};

struct event *event_new(event_fn *happen, void *subject, uint64_t tag, struct str bytes)
{
    struct event *event = mem_resize(NULL, 1, sizeof *event + bytes.len);
    *event = (struct event){.happen = happen, .subject = subject, .tag = tag, .len = bytes.len};
    if (bytes.len)
        memcpy(event->bytes, bytes.data, bytes.len);
    return event;
}

static bool precedes(const struct slot *a, const struct slot *b)
{
    return a->at_us != b->at_us ? a->at_us < b->at_us : a->order < b->order;
}

void agenda_add(struct agenda *agenda, int64_t at_us, struct event *event)
{
    assert(at_us >= agenda->now_us);
    if (agenda->count == agenda->capacity) {
        agenda->capacity = MAX(2 * agenda->capacity, 64);
        agenda->heap = mem_resize(agenda->heap, agenda->capacity, sizeof *agenda->heap);
    }
    const struct slot added = {at_us, agenda->added++, event};
    size_t i = agenda->count++;
    for (; i && precedes(&added, &agenda->heap[(i - 1) / 2]); i = (i - 1) / 2)
        agenda->heap[i] = agenda->heap[(i - 1) / 2];
    agenda->heap[i] = added;
}

static struct slot take_first(struct agenda *agenda)
{
    struct slot *heap = agenda->heap;
    const struct slot first = heap[0];
    const struct slot last = heap[--agenda->count];
    size_t i = 0;
    for (size_t child; (child = 2 * i + 1) < agenda->count; i = child) {
        child += child + 1 < agenda->count && precedes(&heap[child + 1], &heap[child]);
        if (!precedes(&heap[child], &last))
            break;
        heap[i] = heap[child];
    }
    heap[i] = last;
    heap[agenda->count].event = NULL;
    return first;
}

void agenda_run(struct agenda *agenda, int64_t until_us)
{
    while (agenda->count && agenda->heap[0].at_us < until_us) {
        const struct slot first = take_first(agenda);
        agenda->now_us = first.at_us;
        first.event->happen(first.event);
        free(first.event);
    }
    agenda->now_us = MAX(agenda->now_us, until_us);
}

void agenda_free(struct agenda *agenda)
{
    for (size_t i = 0; i < agenda->count; i++)
        free(agenda->heap[i].event);
    free(agenda->heap);
}
