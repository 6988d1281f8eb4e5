/* Things to do at given times: a binary heap of alarms that their owners embed. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct engine;

/* Zeroed but for `ring`, it is ready and not set. */
struct alarm {
    void (*ring)(struct engine *engine, struct alarm *alarm);
    int64_t due_us;
    size_t place; /* in the heap, from 1; 0 if it is not set */
};

struct alarms {
    struct alarm **heap;
    size_t count, capacity;
};

void alarms_free(struct alarms *alarms);
/* Sets or moves it. */
void alarm_set(struct alarms *alarms, struct alarm *alarm, int64_t due_us);
void alarm_clear(struct alarms *alarms, struct alarm *alarm);
/* Clears and rings each that is due, earliest first, and those that they set for now. */
void alarms_ring(struct alarms *alarms, struct engine *engine, int64_t now_us);
int64_t alarms_due_us(const struct alarms *alarms);
