#include "base/clock.h"

#include <stdlib.h>
#include <time.h>
#include <uv.h>

static int64_t monotonic_to_wall_us;

static int64_t read_us(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void anchor(void)
{
    monotonic_to_wall_us = read_us(CLOCK_REALTIME) - read_us(CLOCK_BOOTTIME);
}

int64_t clock_now_us(void)
{
    static uv_once_t once = UV_ONCE_INIT;
    uv_once(&once, anchor);
    return read_us(CLOCK_BOOTTIME) + monotonic_to_wall_us;
}

int64_t clock_step_ms(void)
{
    int64_t step_ms = (read_us(CLOCK_REALTIME) - clock_now_us()) / 1000;
    return llabs(step_ms) < 1000 ? 0 : step_ms;
}
