#include "base/units.h"
#include "tests/unit/unit.h"

TEST(durations_parse_as_people_write_them)
{
    const struct {
        const char *text;
        int64_t ms;
    } cases[] = {
        {"0", 0},           {"500ms", 500},      {"1.5s", 1500},          {"60S", 60000},
        {" 1m\r", 60000},   {"1 minute", 60000}, {"1 MIN", 60000},        {"1h30m", 5400000},
        {"2w", 1209600000}, {"250MS", 250},      {"30 days", 2592000000},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int64_t ms;
        struct error error;
        assert_true(units_parse_duration(str_from(cases[i].text), &ms, &error));
        assert_int_equal(ms, cases[i].ms);
    }
}

TEST(a_bad_duration_is_refused_with_its_cause)
{
    const char *const cases[][2] = {
        {"60", "needs a unit"},     {"1M", "ambiguous"},
        {"", "not a duration"},     {"-1s", "not a duration"},
        {"1.s", "not a duration"},  {"0.5ms", "not a duration"},
        {"1h30", "not a duration"}, {"1 fortnight", "not a duration"},
        {"99999999999999w", "not"}, {"9007199254740992ms 1ms", "not a duration"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int64_t ms;
        struct error error;
        assert_false(units_parse_duration(str_from(cases[i][0]), &ms, &error));
        assert_non_null(strstr(error.message, cases[i][0]));
        assert_non_null(strstr(error.message, cases[i][1]));
    }
}

TEST(sizes_tell_binary_from_decimal)
{
    const struct {
        const char *text;
        uint64_t bytes;
    } cases[] = {
        {"512", 512},          {"64k", 65536},       {"64kB", 64000},
        {"500 MB", 500000000}, {"4GiB", 4294967296}, {"1.5 mib", 1572864},
    };
    uint64_t bytes;
    struct error error;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_true(units_parse_size(str_from(cases[i].text), &bytes, &error));
        assert_int_equal(bytes, cases[i].bytes);
    }
    assert_false(units_parse_size(STR("0.5b"), &bytes, &error));
    assert_false(units_parse_size(STR("99999999999tb"), &bytes, &error));
    assert_false(units_parse_size(STR("big"), &bytes, &error));
}

TEST(durations_print_in_the_largest_exact_unit)
{
    assert_string_equal(units_format_duration(0).text, "0ms");
    assert_string_equal(units_format_duration(1500).text, "1500ms");
    assert_string_equal(units_format_duration(90000).text, "90s");
    assert_string_equal(units_format_duration(MS_PER_HOUR).text, "1h");
    assert_string_equal(units_format_duration(INT64_C(14) * MS_PER_DAY).text, "14d");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(durations_parse_as_people_write_them),
        cmocka_unit_test(a_bad_duration_is_refused_with_its_cause),
        cmocka_unit_test(sizes_tell_binary_from_decimal),
        cmocka_unit_test(durations_print_in_the_largest_exact_unit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
