/* A private, real Redis that runs the shipping script on a clock that the test sets. */
#pragma once

#include <hiredis/hiredis.h>
#include <sys/types.h>

#include "store/script.h"

/* In the year 2100, so that Redis, on the real clock, expires nothing. */
#define TIMED_REDIS_START_MS INT64_C(4102444800000)

struct timed_redis {
    pid_t pid;
    char directory[32];
    redisContext *context;
    char sha[41];
};

void timed_redis_start(struct timed_redis *redis);
void timed_redis_stop(struct timed_redis *redis);
/* Each returns a reply that is not an error, for the caller to free. */
redisReply *timed_redis_run(struct timed_redis *redis, const struct script_call *call,
                            int64_t now_us);
redisReply *timed_redis_command(struct timed_redis *redis, const char *format, ...);
