#include "base/frame.h"
#include "tests/unit/unit.h"

static void add_frame(struct buf *out, const char *payload)
{
    size_t start = frame_begin(out);
    buf_add(out, str_from(payload));
    frame_end(out, start);
}

static void expect_frame(struct str *rest, const char *expected)
{
    struct str payload;
    assert_int_equal(frame_take(rest, &payload), FRAME_WHOLE);
    assert_true(str_equal(payload, str_from(expected)));
}

TEST(frames_come_back_in_order)
{
    struct buf file = {0};
    add_frame(&file, "first");
    add_frame(&file, "");
    add_frame(&file, "SNTL inside");
    struct str rest = buf_str(&file);
    expect_frame(&rest, "first");
    expect_frame(&rest, "");
    expect_frame(&rest, "SNTL inside");
    assert_int_equal(rest.len, 0);
    buf_free(&file);
}

TEST(a_frame_cut_anywhere_is_short_and_left_in_place)
{
    struct buf file = {0};
    add_frame(&file, "payload");
    for (size_t len = 0; len < file.len; len++) {
        struct str rest = {file.data, len}, payload;
        assert_int_equal(frame_take(&rest, &payload), FRAME_SHORT);
        assert_int_equal(rest.len, len);
    }
    buf_free(&file);
}

TEST(any_flipped_bit_is_noticed_and_the_next_frame_found)
{
    struct buf file = {0};
    add_frame(&file, "damaged");
    size_t bits = 8 * file.len;
    add_frame(&file, "sound");
    unsigned char *bytes = (unsigned char *)file.data;
    for (size_t bit = 0; bit < bits; bit++) {
        bytes[bit / 8] ^= (unsigned char)(1U << bit % 8);
        struct str rest = buf_str(&file), payload;
        assert_int_not_equal(frame_take(&rest, &payload), FRAME_WHOLE);
        frame_skip_damage(&rest);
        expect_frame(&rest, "sound");
        bytes[bit / 8] ^= (unsigned char)(1U << bit % 8);
    }
    buf_free(&file);
}

TEST(a_length_past_the_cap_is_damage_and_is_not_waited_for)
{
    struct str rest = STR("SNTL\x01\x00\x00\x01--------"), payload;
    assert_int_equal(frame_take(&rest, &payload), FRAME_DAMAGED);
    frame_skip_damage(&rest);
    assert_int_equal(rest.len, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_come_back_in_order),
        cmocka_unit_test(a_frame_cut_anywhere_is_short_and_left_in_place),
        cmocka_unit_test(any_flipped_bit_is_noticed_and_the_next_frame_found),
        cmocka_unit_test(a_length_past_the_cap_is_damage_and_is_not_waited_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
