#include "store/redis_url.h"
#include "tests/unit/unit.h"

static void assert_parses(const char *text, const char *expected)
{
    struct redis_url url;
    struct error error;
    struct buf parts = {0};
    assert_true(redis_url_parse(&url, text, &error));
    buf_printf(&parts, "%.*s|%.*s|%s|%.*s", STR_ARG(buf_str(&url.user)),
               STR_ARG(buf_str(&url.password)), endpoint_format(&url.endpoint).text,
               STR_ARG(buf_str(&url.database)));
    assert_string_equal(parts.data, expected);
    buf_free(&parts);
    redis_url_free(&url);
}

TEST(every_part_but_the_host_is_optional)
{
    assert_parses("redis://cache", "||cache:6379|");
    assert_parses(" REDIS://[::1]:7000/\n", "||[::1]:7000|");
    assert_parses("redis://:secret@cache/0", "|secret|cache:6379|");
    assert_parses("redis://app:a%20b%2F@c:d/e@cache:1/12", "app|a b/@c:d/e|cache:1|12");
}

TEST(an_error_does_not_quote_the_password)
{
    static const char *const urls[] = {
        "http://:hunter2@cache", "redis://:hunter2%@cache",  "redis://:hunter2%zz@cache",
        "redis://app:hunter2",   "redis://:hunter2@cache/x", "redis://:hunter2@",
    };
    for (size_t i = 0; i < COUNT_OF(urls); i++) {
        struct redis_url url;
        struct error error;
        assert_false(redis_url_parse(&url, urls[i], &error));
        assert_null(strstr(error.message, "hunter2"));
        redis_url_free(&url);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_part_but_the_host_is_optional),
        cmocka_unit_test(an_error_does_not_quote_the_password),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
