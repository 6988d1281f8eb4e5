/* Preloaded into Redis, this sets its clock SKEW_S seconds ahead. libfaketime cannot, since it and
 * jemalloc each wait for the other to start. */
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's differ. */
int gettimeofday(struct timeval *restrict now, void *restrict zone)
{
    (void)zone;
    const char *skew_s = getenv("SKEW_S");
    struct timespec real;
    clock_gettime(CLOCK_REALTIME, &real);
    now->tv_sec = real.tv_sec + (skew_s ? strtol(skew_s, NULL, 10) : 0);
    now->tv_usec = real.tv_nsec / 1000;
    return 0;
}
