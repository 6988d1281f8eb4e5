/* The node's clock. Only code that does I/O reads it; the rest is told the time. */
#pragma once

#include <stdint.h>

/* A deadline that never comes. */
#define CLOCK_NEVER INT64_MAX

/* Time since the Unix epoch that never steps: the wall clock at the first call, plus the
 * monotonic time since. Safe from any thread. */
int64_t clock_now_us(void);

/* How far the wall clock has been set since that first call, or 0 if by under a second. */
int64_t clock_step_ms(void);

static inline int64_t clock_now_ms(void)
{
    return clock_now_us() / 1000;
}

/* For times that are recorded or shown, never for timing. */
static inline int64_t clock_wall_ms(void)
{
    return clock_now_ms() + clock_step_ms();
}
