/* Buckets and calendar windows, in Redis and in a node's own count. */
#include "base/units.h"
#include "tests/unit/store/rig.h"

/* Midnight UTC on two Sundays in 2100 on which London's clocks change. */
#define MARCH_28_MS (TIMED_REDIS_START_MS + INT64_C(86) * MS_PER_DAY)
#define OCTOBER_31_MS (TIMED_REDIS_START_MS + INT64_C(303) * MS_PER_DAY)

static struct rig_node *const n1 = &rig.nodes[0];
static const char *const countings[] = {"shared", "local"};

static void start(const char *counting, const char *limit, int64_t at_ms)
{
    rig_reset(NULL);
    rig.now_ms = at_ms;
    rig_set_policies("c: {counting: %s, limits: [{%s}]}", counting, limit);
    rig_start(n1);
}

TEST(a_bucket_gives_its_burst_and_then_loses_no_fraction_of_its_rate)
{
    for (size_t i = 0; i < COUNT_OF(countings); i++) {
        start(countings[i], "limit: 1500, window: 1s, burst: 10", TIMED_REDIS_START_MS);
        assert_int_equal(rig_spend(n1, "k", 20), 10);
        uint64_t allowed = 0;
        for (size_t ms = 0; ms < 2000; ms++) {
            rig_run(1);
            allowed += rig_spend(n1, "k", 2);
        }
        assert_int_equal(allowed, 3000);
        rig_run(60000);
        assert_int_equal(rig_spend(n1, "k", 20), 10);
    }
}

TEST(a_bucket_of_one_spaces_calls_by_the_whole_interval)
{
    start("shared", "limit: 6, window: 1m, burst: 1", TIMED_REDIS_START_MS + 9999);
    assert_true(rig_check(n1, "k", 1).allowed);
    assert_int_equal(rig_check(n1, "k", 1).retry_after_ms, 10000);
}

TEST(a_bucket_is_shared_out_in_fallback_and_restored_after_a_loss)
{
    start("shared", "limit: 100, window: 1000s, burst: 40", TIMED_REDIS_START_MS);
    assert_int_equal(rig_spend(n1, "k", 10), 10);
    n1->path = RIG_REFUSED;
    assert_int_equal(rig_spend(n1, "k", 40), 20);
    rig_flush_redis();
    n1->path = RIG_CLEAR;
    rig_run(2000);
    assert_int_equal(rig_spend(n1, "k", 40), 10);
}

static void assert_period(const char *limit, int64_t start_ms, int64_t hours)
{
    for (size_t i = 0; i < COUNT_OF(countings); i++) {
        start(countings[i], limit, start_ms - 1);
        assert_int_equal(rig_spend(n1, "k", 5), 3);
        rig_jump(1);
        assert_int_equal(rig_spend(n1, "k", 5), 3);
        assert_int_equal(rig_check(n1, "k", 1).retry_after_ms, hours * MS_PER_HOUR);
        rig_jump(hours * MS_PER_HOUR - 1);
        assert_false(rig_check(n1, "k", 1).allowed);
        rig_jump(1);
        assert_int_equal(rig_spend(n1, "k", 5), 3);
    }
}

TEST(a_calendar_day_is_as_long_as_the_clocks_make_it)
{
    const char *limit = "limit: 3, window: day, timezone: Europe/London";
    assert_period(limit, MARCH_28_MS, 23);
    assert_period(limit, OCTOBER_31_MS - MS_PER_HOUR, 25);
    assert_period("limit: 3, window: Day", MARCH_28_MS, 24);
}

TEST(weeks_start_on_monday_and_months_on_the_first)
{
    assert_period("limit: 3, window: week, timezone: Europe/London",
                  MARCH_28_MS - INT64_C(6) * MS_PER_DAY, 7 * 24 - 1);
    assert_period("limit: 3, window: month, timezone: Asia/Kolkata",
                  TIMED_REDIS_START_MS + INT64_C(31) * MS_PER_DAY - 330 * MS_PER_MINUTE, 28 * 24);
}

TEST(a_day_whose_midnight_is_skipped_starts_at_the_change)
{
    /* Santiago went from 23:59:59 to 01:00 at 04:00 UTC on 8 September 2024. */
    const int64_t change_ms = INT64_C(1725768000000);
    struct calendar_period day = calendar_period("America/Santiago", CALENDAR_DAY, change_ms + 5);
    assert_int_equal(day.start_ms, change_ms);
    assert_int_equal(day.end_ms - day.start_ms, 23 * MS_PER_HOUR);
}

TEST(a_wrong_rule_is_refused_by_field)
{
    static const char *const cases[][2] = {
        {"\"window\":\"day\",\"timezone\":\"Europe/Londn\"", "limits[0].timezone"},
        {"\"window\":\"day\",\"timezone\":\"../../../etc/localtime\"", "limits[0].timezone"},
        {"\"window\":\"1d\",\"timezone\":\"UTC\"", "limits[0].timezone"},
        {"\"window\":\"month\",\"algorithm\":\"strict\"", "limits[0].window"},
        {"\"window\":\"1m\",\"algorithm\":\"fixed\",\"burst\":2", "limits[0].burst"},
        {"\"window\":\"1d\",\"burst\":9000", "limits[0].burst"},
        {"\"window\":\"1m\",\"burst\":2,\"margin\":\"1s\"", "limits[0].margin"},
        {"\"window\":\"1m\",\"lease\":\"1s\"", "limits[0].lease"},
        {"\"concurrent\":2,\"lease\":\"1s\"", "limits[0].limit"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error;
        struct buf json = {0};
        buf_printf(&json, "{\"limits\":[{\"limit\":5,%s}]}", cases[i][0]);
        assert_null(client_parse(STR("c"), buf_str(&json), &error));
        assert_string_equal(error.field, cases[i][1]);
        buf_free(&json);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_bucket_gives_its_burst_and_then_loses_no_fraction_of_its_rate),
        RIG_TEST(a_bucket_of_one_spaces_calls_by_the_whole_interval),
        RIG_TEST(a_bucket_is_shared_out_in_fallback_and_restored_after_a_loss),
        RIG_TEST(a_calendar_day_is_as_long_as_the_clocks_make_it),
        RIG_TEST(weeks_start_on_monday_and_months_on_the_first),
        RIG_TEST(a_day_whose_midnight_is_skipped_starts_at_the_change),
        RIG_TEST(a_wrong_rule_is_refused_by_field),
    };
    return cmocka_run_group_tests(tests, rig_group_setup, rig_group_teardown);
}
