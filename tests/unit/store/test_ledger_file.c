/* The ledger on a real disk, under an engine on a virtual clock. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "store/ledger_file.h"
#include "store/policy_file.h"
#include "tests/unit/unit.h"

#define LONG_NAME "a-name-that-is-nearly-as-long-as-any-client-or-limit-may-have"

static struct fixture {
    char directory[32];
    struct policy_file policies;
    struct engine *engine;
    struct ledger_file file;
    int64_t now_us;
} fixture;

static void on_save(void *file, struct str page)
{
    ledger_file_append(file, page);
}

static int set_up(void **state)
{
    (void)state;
    fixture = (struct fixture){.directory = "/tmp/sentinel-XXXXXX", .now_us = clock_now_us()};
    assert_non_null(mkdtemp(fixture.directory));
    struct engine_options options = {.name = "n1", .cluster = "test", .memory_max = 32 << 20};
    struct engine_host host = {.context = &fixture.file, .save = on_save};
    fixture.engine = engine_create(&options, &host, fixture.now_us);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    engine_destroy(fixture.engine, fixture.now_us);
    unlink(fixture.file.path);
    unlink(fixture.file.old_path);
    ledger_file_close(&fixture.file);
    policy_file_free(&fixture.policies);
    return rmdir(fixture.directory);
}

/* For one client with the most limits, each of which has a long id. */
static void open_ledger(void)
{
    struct error error;
    struct buf text = {0};
    buf_printf(&text, "clients: {" LONG_NAME ": {limits: [");
    for (int i = 0; i < POLICY_LIMITS_MAX; i++)
        buf_printf(&text, "{name: " LONG_NAME "%d, limit: 9, window: 1d, per: key},", i);
    buf_printf(&text, "]}}");
    assert_true(policy_file_parse(&fixture.policies, "test", buf_str(&text), false, &error));
    buf_free(&text);
    assert_true(ledger_file_open(&fixture.file, uv_default_loop(), fixture.engine,
                                 fixture.directory, &error));
    engine_set_policies(fixture.engine, fixture.policies.clients);
}

/* Returns whether a rewrite began. */
static bool take_turn(void)
{
    bool was_rewriting = engine_is_rewriting(fixture.engine);
    ledger_file_turn(&fixture.file, fixture.now_us / 1000);
    bool began = !was_rewriting && engine_is_rewriting(fixture.engine);
    fixture.now_us = engine_tick(fixture.engine, fixture.now_us);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    return began;
}

static void expect_allowed(void *context, const struct decision *decision)
{
    (void)context;
    assert_true(decision->allowed);
}

TEST(a_ledger_that_is_larger_than_the_table_is_not_rewritten_over_and_over)
{
    open_ledger();
    const struct client *client = catalog_find(fixture.policies.clients, STR(LONG_NAME));
    for (int i = 0; i < 12500; i++) {
        char key[16];
        (void)snprintf(key, sizeof key, "%d", i);
        struct check_request request = {.key_count = 1, .keys = {{STR("key"), str_from(key)}}};
        engine_submit(fixture.engine, client, &request, expect_allowed, NULL, fixture.now_us,
                      &(struct error){0});
    }
    size_t rewrites = 0;
    for (int64_t end_us = fixture.now_us + 12000000; fixture.now_us < end_us;)
        rewrites += take_turn();
    assert_true(fixture.file.size > engine_status(fixture.engine).table.bytes);
    assert_int_equal(rewrites, 1);
}

TEST(a_sync_that_fails_is_reported_and_everything_is_saved_again)
{
    char *path = file_path(fixture.directory, "ledger");
    assert_int_equal(symlink("/dev/null", path), 0); /* which takes writes, but no sync */
    free(path);
    open_ledger();
    bool reported = false;
    size_t rewrites = 0;
    for (int64_t end_us = fixture.now_us + 12000000; fixture.now_us < end_us;) {
        rewrites += take_turn();
        reported |= fixture.file.failing;
    }
    assert_true(reported);
    assert_int_equal(rewrites, 1);
    assert_false(fixture.file.failing);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(
            a_ledger_that_is_larger_than_the_table_is_not_rewritten_over_and_over, set_up,
            tear_down),
        cmocka_unit_test_setup_teardown(a_sync_that_fails_is_reported_and_everything_is_saved_again,
                                        set_up, tear_down),
    };
    log_set_level(LOG_LEVEL_OFF);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    uv_loop_close(uv_default_loop());
    return failures;
}
