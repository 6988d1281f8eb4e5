/* What needs no PostgreSQL: the server here accepts connections and never speaks. */
#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/postgres_pool.h"
#include "tests/unit/unit.h"

enum { HOUR_MS = 3600000 };

static int listener;
static char url[128];
static struct error error;

static int listen_silently(void **state __attribute__((unused)))
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    listener = socket(AF_INET, SOCK_STREAM, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
        getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) < 0)
        return -1;
    (void)snprintf(url, sizeof url, "postgres://u:hunter2@127.0.0.1:%d/d", ntohs(address.sin_port));
    return listen(listener, 8);
}

static int stop_listening(void **state __attribute__((unused)))
{
    return close(listener);
}

TEST(a_silent_server_costs_only_the_timeout)
{
    struct postgres *postgres = postgres_open(&(struct postgres_options){url, 50, NULL}, &error);
    assert_false(postgres_run(postgres, "SELECT", NO_PARAMS, &error));
    assert_string_equal(error.message, "PostgreSQL did not answer within 50ms");
    assert_string_equal(postgres_sqlstate(postgres), "");
    postgres_close(postgres);
}

TEST(a_malformed_url_is_refused_without_quoting_the_password)
{
    const char *urls[] = {"postgres://u:x@hunter2@127.0.0.1/d",
                          "postgres://u:hunter2/x@127.0.0.1/d", "postgres://u:hunter2%@127.0.0.1/d",
                          "mysql://u:hunter2@127.0.0.1/d"};
    for (size_t i = 0; i < COUNT_OF(urls); i++) {
        assert_null(postgres_open(&(struct postgres_options){urls[i], 50, NULL}, &error));
        assert_null(strstr(error.message, "hunter2"));
    }
}

static size_t failures;

static bool run(struct postgres_job *job __attribute__((unused)), struct postgres *postgres,
                struct error *failure)
{
    return postgres_run(postgres, "SELECT", NO_PARAMS, failure);
}

static void done(struct postgres_job *job __attribute__((unused)), const struct error *failure)
{
    failures += failure != NULL;
}

TEST(a_full_pool_refuses_and_closing_it_fails_each_job_once)
{
    uv_loop_t loop;
    uv_loop_init(&loop);
    struct postgres_pool *pool =
        postgres_pool_open(&loop, &(struct postgres_options){url, HOUR_MS, NULL}, 2, &error);
    struct postgres_job *jobs = mem_alloc((POSTGRES_POOL_JOBS_MAX + 1) * sizeof *jobs);
    for (size_t i = 0; i <= POSTGRES_POOL_JOBS_MAX; i++) {
        jobs[i] = (struct postgres_job){.run = run, .done = done};
        assert_int_equal(postgres_pool_submit(pool, &jobs[i], &error), i < POSTGRES_POOL_JOBS_MAX);
    }
    assert_int_equal(poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, 20000), 1);
    assert_int_equal(failures, 0);

    postgres_pool_close(pool);
    assert_int_equal(failures, POSTGRES_POOL_JOBS_MAX);
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_int_equal(uv_loop_close(&loop), 0);
    free(jobs);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_silent_server_costs_only_the_timeout, listen_silently,
                                        stop_listening),
        cmocka_unit_test(a_malformed_url_is_refused_without_quoting_the_password),
        cmocka_unit_test_setup_teardown(a_full_pool_refuses_and_closing_it_fails_each_job_once,
                                        listen_silently, stop_listening),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
