#include "store/engine/alarm.h"

#include "base/clock.h"
#include "base/mem.h"
#include "base/util.h"

void alarms_free(struct alarms *alarms)
{
    free(alarms->heap);
}

static void put(struct alarms *alarms, struct alarm *alarm, size_t place)
{
    alarms->heap[place] = alarm;
    alarm->place = place;
}

/* Fills the hole at `place` with `alarm`, moving it up or down to where it belongs. */
static void sift(struct alarms *alarms, struct alarm *alarm, size_t place)
{
    struct alarm **heap = alarms->heap;
    for (; place > 1 && heap[place / 2]->due_us > alarm->due_us; place /= 2)
        put(alarms, heap[place / 2], place);
    for (size_t child; (child = 2 * place) <= alarms->count; place = child) {
        child += child < alarms->count && heap[child + 1]->due_us < heap[child]->due_us;
        if (heap[child]->due_us >= alarm->due_us)
            break;
        put(alarms, heap[child], place);
    }
    put(alarms, alarm, place);
}

void alarm_set(struct alarms *alarms, struct alarm *alarm, int64_t due_us)
{
    if (!alarm->place && alarms->count + 1 >= alarms->capacity) {
        alarms->capacity = MAX(2 * alarms->capacity, 16);
        alarms->heap = mem_resize(alarms->heap, alarms->capacity, sizeof(struct alarm *));
    }
    alarm->due_us = due_us;
    sift(alarms, alarm, alarm->place ? alarm->place : ++alarms->count);
}

void alarm_clear(struct alarms *alarms, struct alarm *alarm)
{
    if (!alarm->place)
        return;
    struct alarm *last = alarms->heap[alarms->count--];
    if (last != alarm)
        sift(alarms, last, alarm->place);
    alarm->place = 0;
}

int64_t alarms_due_us(const struct alarms *alarms)
{
    return alarms->count ? alarms->heap[1]->due_us : CLOCK_NEVER;
}

void alarms_ring(struct alarms *alarms, struct engine *engine, int64_t now_us)
{
    while (alarms->count && alarms->heap[1]->due_us <= now_us) {
        struct alarm *alarm = alarms->heap[1];
        alarm_clear(alarms, alarm);
        alarm->ring(engine, alarm);
    }
}
