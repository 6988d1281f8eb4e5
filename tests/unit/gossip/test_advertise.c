#include "gossip/advertise.h"
#include "tests/unit/unit.h"

/* The address chosen among `hosts`, which end with NULL; or else the error's message. */
static const char *choose(int family, const char *const *hosts)
{
    uv_interface_address_t interfaces[8] = {0};
    size_t count = 0;
    for (; hosts[count]; count++) {
        uv_interface_address_t *interface = &interfaces[count];
        interface->name = (char *)"eth0";
        interface->is_internal = strcmp(hosts[count], "127.0.0.1") == 0;
        if (uv_ip4_addr(hosts[count], 0, &interface->address.address4))
            assert_int_equal(uv_ip6_addr(hosts[count], 0, &interface->address.address6), 0);
    }
    static struct endpoint chosen;
    static struct error error;
    return advertise_choose(interfaces, count, family, &chosen, &error) ? chosen.host
                                                                        : error.message;
}

#define CHOOSE(family, ...) choose(family, (const char *const[]){__VA_ARGS__, NULL})

TEST(a_wildcard_stands_for_the_one_routable_address)
{
    assert_string_equal(CHOOSE(AF_INET, "127.0.0.1", "169.254.0.9", "192.0.2.1", "2001:db8::1"),
                        "192.0.2.1");
    assert_string_equal(CHOOSE(AF_INET6, "192.0.2.1", "fe80::1", "2001:db8::1"), "2001:db8::1");
    assert_string_equal(CHOOSE(AF_INET6, "192.0.2.1", "fe80::1"), "192.0.2.1");
    assert_string_equal(CHOOSE(AF_INET, "127.0.0.1"), "127.0.0.1");
}

TEST(several_addresses_are_listed_rather_than_guessed_among)
{
    const char *message = CHOOSE(AF_INET, "192.0.2.1", "198.51.100.1");
    assert_non_null(strstr(message, "--advertise"));
    assert_non_null(strstr(message, "192.0.2.1 on eth0, 198.51.100.1 on eth0"));
}

TEST(an_advertised_host_takes_the_bound_port_and_must_be_reachable)
{
    struct sockaddr_in6 bound;
    uv_ip6_addr("::", 7946, &bound);
    struct endpoint address;
    struct error error;
    assert_true(advertise_address((struct sockaddr *)&bound, "[2001:DB8:0::1]", &address, &error));
    assert_string_equal(endpoint_format(&address).text, "[2001:db8::1]:7946");
    assert_false(advertise_address((struct sockaddr *)&bound, "0.0.0.0:1", &address, &error));
    assert_false(advertise_address((struct sockaddr *)&bound, "192.0.2.1:0", &address, &error));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wildcard_stands_for_the_one_routable_address),
        cmocka_unit_test(several_addresses_are_listed_rather_than_guessed_among),
        cmocka_unit_test(an_advertised_host_takes_the_bound_port_and_must_be_reachable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
