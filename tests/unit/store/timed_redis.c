#include "tests/unit/store/timed_redis.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "tests/unit/unit.h"

enum { START_ATTEMPTS = 3000, START_PAUSE_US = 10000 };

/* Shadows the `redis` table, to answer TIME from a second argument. */
static const char prelude[] =
    "local real = redis\n"
    "local redis = {pcall = real.pcall, call = function(name, ...)\n"
    "  if name == 'TIME' then return {ARGV[2]:sub(1, -7), ARGV[2]:sub(-6)} end\n"
    "  return real.call(name, ...)\n"
    "end}\n";

static redisReply *sound(redisReply *reply)
{
    assert_non_null(reply);
    if (reply && reply->type == REDIS_REPLY_ERROR)
        fail_msg("Redis: %s", reply->str);
    return reply;
}

redisReply *timed_redis_command(struct timed_redis *redis, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    redisReply *reply = redisvCommand(redis->context, format, args);
    va_end(args);
    return sound(reply);
}

void timed_redis_start(struct timed_redis *redis)
{
    *redis = (struct timed_redis){.directory = "/tmp/sentinel-XXXXXX"};
    assert_non_null(mkdtemp(redis->directory));
    char *socket_path = file_path(redis->directory, "socket");
    redis->pid = fork();
    if (redis->pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        const char *program = getenv("REDIS_SERVER");
        execlp(program ? program : "redis-server", "redis-server", "--port", "0", "--unixsocket",
               socket_path, "--save", "", "--logfile", "/dev/null", NULL);
        _exit(127);
    }
    for (int attempt = 0; (redis->context = redisConnectUnix(socket_path))->err; attempt++) {
        redisFree(redis->context);
        if (attempt == START_ATTEMPTS || waitpid(redis->pid, NULL, WNOHANG))
            fail_msg("redis-server did not start");
        usleep(START_PAUSE_US);
    }
    free(socket_path);

    redisReply *sha = timed_redis_command(redis, "SCRIPT LOAD %s%b", prelude, script_source.data,
                                          script_source.len);
    (void)snprintf(redis->sha, sizeof redis->sha, "%s", sha->str);
    freeReplyObject(sha);
}

void timed_redis_stop(struct timed_redis *redis)
{
    redisFree(redis->context);
    kill(redis->pid, SIGTERM);
    waitpid(redis->pid, NULL, 0);
    rmdir(redis->directory);
}

redisReply *timed_redis_run(struct timed_redis *redis, const struct script_call *call,
                            int64_t now_us)
{
    static const char *words[SCRIPT_KEYS_MAX + 5];
    static size_t lens[COUNT_OF(words)];
    char key_count[24];
    char time[24];
    (void)snprintf(key_count, sizeof key_count, "%zu", call->key_count);
    (void)snprintf(time, sizeof time, "%" PRId64, now_us);

    const struct str head[] = {STR("EVALSHA"), str_from(redis->sha), str_from(key_count)};
    const struct str tail[] = {call->argument, str_from(time)};
    size_t keys_end = COUNT_OF(head) + call->key_count;
    size_t count = keys_end + COUNT_OF(tail);
    for (size_t i = 0; i < count; i++) {
        struct str word = i < COUNT_OF(head) ? head[i]
                          : i < keys_end     ? call->keys[i - COUNT_OF(head)]
                                             : tail[i - keys_end];
        words[i] = word.data;
        lens[i] = word.len;
    }
    return sound(redisCommandArgv(redis->context, (int)count, words, lens));
}
