/* str.h, buf.h and bytes.h. */
#include <stdlib.h>

#include "base/bytes.h"
#include "tests/unit/unit.h"

#define assert_str(actual, literal) assert_true(str_equal(actual, STR(literal)))

TEST(comparisons_see_every_byte_and_accept_empty_strings)
{
    assert_false(str_equal(STR("a\0b"), STR("a\0c")));
    assert_true(str_equal((struct str){0}, STR("")));
    assert_true(str_equal_fold(STR("Bearer"), STR("bEARER")));
    assert_false(str_equal_fold(STR("["), STR("{")));
    assert_false(str_equal_fold(STR("a"), STR("ab")));
    assert_true(str_starts_with(STR("abc"), STR("ab")));
    assert_false(str_starts_with(STR("ab"), STR("abc")));
}

TEST(trimming_keeps_inner_space)
{
    assert_str(str_trim(STR(" \t a b\r\n")), "a b");
    assert_str(str_trim(STR("  ")), "");
    assert_str(str_trim((struct str){0}), "");
}

TEST(splitting_keeps_empty_fields)
{
    struct str rest = STR("a,,b");
    assert_str(str_split(&rest, ','), "a");
    assert_str(str_split(&rest, ','), "");
    assert_str(str_split(&rest, ','), "b");
    assert_int_equal(rest.len, 0);
}

TEST(numbers_parse_up_to_their_cap_and_no_further)
{
    uint64_t value;
    assert_true(str_to_u64(STR("18446744073709551615"), UINT64_MAX, &value));
    assert_int_equal(value, UINT64_MAX);
    assert_false(str_to_u64(STR("18446744073709551616"), UINT64_MAX, &value));
    assert_true(str_to_u64(STR("005"), 5, &value));
    assert_int_equal(value, 5);
    assert_false(str_to_u64(STR("6"), 5, &value));

    const char *const others[] = {"", "-1", "+1", " 1", "1.0", "1e3", "/", ":", "\xb1"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_false(str_to_u64(str_from(others[i]), UINT64_MAX, &value));
}

TEST(a_copy_is_terminated)
{
    char *copy = str_copy((struct str){"abc", 2});
    assert_string_equal(copy, "ab");
    free(copy);
}

TEST(decimals_match_printf_around_every_power_of_ten)
{
    struct buf ours = {0}, theirs = {0};
    for (uint64_t power = 1, digits = 0; digits < 20; digits++, power *= 10) {
        const uint64_t values[] = {power - 1, power, UINT64_MAX - digits};
        for (size_t i = 0; i < COUNT_OF(values); i++) {
            buf_add_decimal(&ours, values[i]);
            buf_add_char(&ours, ' ');
            buf_printf(&theirs, "%llu ", (unsigned long long)values[i]);
        }
    }
    assert_true(str_equal(buf_str(&ours), str_from(theirs.data)));
    buf_free(&ours);
    buf_free(&theirs);
}

TEST(a_buffer_keeps_its_bytes_as_it_grows_and_drops)
{
    struct buf buf = {0};
    buf_drop(&buf, 0);
    buf_printf(&buf, "%100000s", "end");
    buf_add(&buf, STR("!"));
    buf_drop(&buf, 99996);
    assert_str(buf_str(&buf), " end!");
    buf_free(&buf);
    buf_add(&buf, STR("again"));
    assert_str(buf_str(&buf), "again");
    buf_free(&buf);
}

TEST(packed_integers_are_little_endian_in_any_width)
{
    struct buf buf = {0};
    bytes_add(&buf, 3, 0xff030201);
    bytes_add(&buf, 8, UINT64_MAX - 1);
    struct str rest = buf_str(&buf);
    assert_str(rest, "\x01\x02\x03\xfe\xff\xff\xff\xff\xff\xff\xff");
    assert_int_equal(bytes_take(&rest, 3), 0x030201);
    assert_int_equal(bytes_take(&rest, 8), UINT64_MAX - 1);
    assert_int_equal(rest.len, 0);
    buf_free(&buf);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(comparisons_see_every_byte_and_accept_empty_strings),
        cmocka_unit_test(trimming_keeps_inner_space),
        cmocka_unit_test(splitting_keeps_empty_fields),
        cmocka_unit_test(numbers_parse_up_to_their_cap_and_no_further),
        cmocka_unit_test(a_copy_is_terminated),
        cmocka_unit_test(decimals_match_printf_around_every_power_of_ten),
        cmocka_unit_test(a_buffer_keeps_its_bytes_as_it_grows_and_drops),
        cmocka_unit_test(packed_integers_are_little_endian_in_any_width),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
