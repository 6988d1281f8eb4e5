#include "store/redis/url.h"
#include "tests/unit/unit.h"

static void assert_parses(const char *text, const char *expected)
{
    struct redis_url url;
    struct error error;
    struct buf parts = {0};
    assert_true(redis_url_parse(&url, text, &error));
    buf_printf(&parts, "%s%s|%.*s|%.*s|", redis_topology_name(url.topology), url.tls ? " tls" : "",
               STR_ARG(buf_str(&url.user)), STR_ARG(buf_str(&url.password)));
    for (size_t i = 0; i < url.seed_count; i++)
        buf_printf(&parts, "%s%s", i ? " " : "", endpoint_format(&url.seeds[i]).text);
    buf_printf(&parts, "|%.*s|%.*s", STR_ARG(buf_str(&url.service)),
               STR_ARG(buf_str(&url.database)));
    assert_string_equal(parts.data, expected);
    buf_free(&parts);
    redis_url_free(&url);
}

TEST(every_part_but_the_host_is_optional)
{
    assert_parses("redis://cache", "single|||cache:6379||");
    assert_parses(" REDISS://[::1]:7000/\n", "single tls|||[::1]:7000||");
    assert_parses("redis://:se?cret@cache/0", "single||se?cret|cache:6379||");
    assert_parses("redis://app:a%20b%2F@c:d/e@cache:1/12", "single|app|a b/@c:d/e|cache:1||12");
}

TEST(sentinel_and_cluster_take_several_hosts)
{
    assert_parses("redis+sentinel://a, b:1/my%2Fmaster", "sentinel|||a:26379 b:1|my/master|");
    assert_parses("rediss+Sentinel://u:p@a/main/3", "sentinel tls|u|p|a:26379|main|3");
    assert_parses("redis+cluster://a,[::1]:2/0", "cluster|||a:6379 [::1]:2||");
}

TEST(an_error_names_the_cause)
{
    static const char *const cases[][2] = {
        {"redis+ring://a", "must start with"},
        {"redis://a,b", "several hosts"},
        {"redis://a?ssl=true", "no options"},
        {"redis://a\"b", "needs HOST"},
        {"redis+sentinel://a", "the name that the Sentinels watch"},
        {"redis+sentinel://a/main/x", "follow the service"},
        {"redis+cluster://a,,b", "needs HOST"},
        {"redis+cluster://a/1", "only database 0"},
        {"redis+cluster://a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q", "at most 16"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct redis_url url;
        struct error error;
        assert_false(redis_url_parse(&url, cases[i][0], &error));
        if (!strstr(error.message, cases[i][1]))
            fail_msg("%s: %s", cases[i][0], error.message);
        redis_url_free(&url);
    }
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
        cmocka_unit_test(sentinel_and_cluster_take_several_hosts),
        cmocka_unit_test(an_error_names_the_cause),
        cmocka_unit_test(an_error_does_not_quote_the_password),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
