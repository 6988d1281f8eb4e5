#include "store/redis/resp.h"
#include "tests/unit/unit.h"

/* Feeds `piece` bytes at a time, and spells each reply as "item,item;", after "!" if an error. */
static bool read_all(struct str bytes, size_t piece, struct buf *out)
{
    struct resp_reader *reader = resp_reader_create();
    struct error error;
    bool ok = true;
    while (ok && bytes.len) {
        struct str next = {bytes.data, MIN(piece, bytes.len)};
        bytes = str_skip(bytes, next.len);
        resp_feed(reader, next);
        const struct resp_reply *reply;
        while ((ok = resp_read(reader, &reply, &error)) && reply) {
            buf_add(out, reply->is_error ? STR("!") : STR(""));
            for (size_t i = 0; i < reply->count; i++) {
                buf_add(out, i ? STR(",") : STR(""));
                buf_add(out, reply->items[i]);
            }
            buf_add_char(out, ';');
        }
    }
    resp_reader_free(reader);
    return ok;
}

TEST(replies_read_the_same_however_they_are_cut)
{
    struct str bytes = STR("+OK\r\n-MOVED 1 a:2\r\n:0\r\n*-1\r\n*0\r\n"
                           "*3\r\n$3\r\na\0b\r\n$-1\r\n$2\r\n\r\n\r\n"
                           "*3\r\n$6\r\nmaster\r\n:7\r\n*1\r\n*1\r\n$4\r\nhost\r\n");
    for (size_t piece = 1; piece <= bytes.len; piece++) {
        struct buf out = {0};
        assert_true(read_all(bytes, piece, &out));
        assert_true(str_equal(buf_str(&out), STR("OK;!MOVED 1 a:2;;;;a\0b,,\r\n;master;")));
        buf_free(&out);
    }
}

static bool is_readable(const char *heading, struct str part, size_t parts)
{
    struct buf bytes = {0};
    struct buf out = {0};
    buf_add(&bytes, str_from(heading));
    for (size_t i = 0; i < parts; i++)
        buf_add(&bytes, part);
    bool ok = read_all(buf_str(&bytes), 65536, &out);
    buf_free(&bytes);
    buf_free(&out);
    return ok;
}

TEST(a_reply_that_is_too_long_or_not_resp_is_refused)
{
    assert_true(is_readable("*2000000000\r\n", STR("$-1\r\n"), RESP_ITEMS_MAX));
    assert_false(is_readable("*2000000000\r\n", STR("$-1\r\n"), RESP_ITEMS_MAX + 1));
    assert_false(is_readable("$2000000000\r\n", STR("12345678"), RESP_SIZE_MAX / 8));
    assert_false(is_readable("HTTP/1.1 400 Bad Request\r\n", STR(""), 0));
}

TEST(a_command_is_binary_safe)
{
    struct buf out = {0};
    RESP_COMMAND(&out, STR("a\0\r\n"), STR(""));
    resp_add_number(&out, 0);
    resp_add_number(&out, 10);
    assert_true(
        str_equal(buf_str(&out), STR("*2\r\n$4\r\na\0\r\n\r\n$0\r\n\r\n$1\r\n0\r\n$2\r\n10\r\n")));
    buf_free(&out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replies_read_the_same_however_they_are_cut),
        cmocka_unit_test(a_reply_that_is_too_long_or_not_resp_is_refused),
        cmocka_unit_test(a_command_is_binary_safe),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
