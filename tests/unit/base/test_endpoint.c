#include "base/endpoint.h"
#include "tests/unit/unit.h"

static const char *respelled(const char *text, uint16_t default_port)
{
    static struct endpoint_text out;
    struct endpoint endpoint;
    struct error error;
    if (!endpoint_parse(&endpoint, str_from(text), default_port, &error))
        return "refused";
    out = endpoint_format(&endpoint);
    return out.text;
}

TEST(names_and_both_kinds_of_address_parse)
{
    assert_string_equal(respelled("10.0.0.1:80", 0), "10.0.0.1:80");
    assert_string_equal(respelled(" example.org:065535\n", 0), "example.org:65535");
    assert_string_equal(respelled("[::1]:0", 80), "[::1]:0");
}

TEST(a_missing_port_needs_a_default)
{
    assert_string_equal(respelled("example.org", 80), "example.org:80");
    assert_string_equal(respelled("[::1]", 80), "[::1]:80");
    assert_string_equal(respelled("example.org", 0), "refused");
}

TEST(malformed_endpoints_are_refused)
{
    const char *const cases[] = {"",    ":80",     "a:65536",   "a:-1",  "a:http",
                                 "::1", "fe80::1", "[::1]x:80", "[]:80", "[::1:80"};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(respelled(cases[i], 80), "refused");

    char long_name[257] = {0};
    memset(long_name, 'a', sizeof long_name - 1);
    assert_string_equal(respelled(long_name, 80), "refused");
}

TEST(an_address_resolves_to_itself)
{
    const struct endpoint cases[] = {{"127.0.0.1", "80"}, {"::1", "65535"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct sockaddr_storage address;
        struct error error;
        assert_true(endpoint_resolve(&cases[i], &address, &error));
        struct endpoint back = endpoint_from_address((struct sockaddr *)&address);
        assert_string_equal(back.host, cases[i].host);
        assert_string_equal(back.port, cases[i].port);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_and_both_kinds_of_address_parse),
        cmocka_unit_test(a_missing_port_needs_a_default),
        cmocka_unit_test(malformed_endpoints_are_refused),
        cmocka_unit_test(an_address_resolves_to_itself),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
