/* What a request is charged, and which requests are refused as malformed. */
#include "tests/unit/unit.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "base/buf.h"
#include "base/rng.h"
#include "store/check.h"
#include "store/policy_file.h"

static const char policies[] =
    "clients:\n"
    "  plain: {limits: [{limit: 10, window: 1m}]}\n"
    "  llm:\n"
    "    limits: [{name: rpm, limit: 5, window: 1m},\n"
    "             {name: tpm, limit: 900, window: 1m, unit: tokens}]\n"
    "  api:\n"
    "    limits: [{name: total, limit: 1000, window: 1m},\n"
    "             {name: rpm, limit: 60, window: 1m, per: key},\n"
    "             {name: org, limit: 300, window: 1m, per: account, optional: true}]\n"
    "    plans: {pro: {rpm: 600}, staff: unlimited, open: {rpm: unlimited}}\n"
    "    overrides: {acme: {rpm: 5000}, monitor: unlimited, banned: {rpm: 0}}\n"
    "  web:\n"
    "    limits: [{limit: 20, window: 1s, per: key, key_type: ip}]\n"
    "    overrides: {10.1.2.3: 3, 10.0.0.0/8: 1, 10.1.0.0/17: 2, '::/0': 6,\n"
    "                '2001:db8::/32': 4, '2001:db8::1': 5}\n";

static struct policy_file file;
static struct check_terms terms;

static const struct client *client(const char *name)
{
    return catalog_find(file.clients, str_from(name));
}

static struct check_request keyed(const char *key, const char *plan)
{
    return (struct check_request){
        .plan = str_from(plan), .key_count = 1, .keys = {{STR("key"), str_from(key)}}};
}

static void resolve(const char *name, struct check_request request)
{
    struct error error;
    if (!check_resolve(client(name), &request, &terms, &error))
        fail_msg("%s", error.message);
}

static void assert_refused(const char *name, struct check_request request, const char *field)
{
    struct error error;
    assert_false(check_resolve(client(name), &request, &terms, &error));
    assert_string_equal(error.field, field);
}

static void assert_text(struct str text, const char *expected)
{
    if (!str_equal(text, str_from(expected)))
        fail_msg("\"%.*s\" is not \"%s\"", STR_ARG(text), expected);
}

/* What the last request is charged, as "LIMIT/KEY=SIZE ...". */
static void assert_charges(const char *expected)
{
    struct buf text = {0};
    for (size_t i = 0; i < terms.charge_count; i++) {
        const struct check_charge *charge = &terms.charges[i];
        buf_printf(&text, "%s%s/%.*s=", i ? " " : "", charge->limit->name.data,
                   STR_ARG(charge->key));
        buf_add_decimal(&text, charge->size);
    }
    assert_text(buf_str(&text), expected);
    buf_free(&text);
}

TEST(a_bare_check_costs_one_request)
{
    resolve("plain", (struct check_request){0});
    assert_charges("default/=10");
    assert_int_equal(terms.costs[0], 1);
    assert_text(terms.key, "");
}

TEST(a_key_that_no_limit_uses_is_only_recorded)
{
    struct check_request request = {.key_count = 1, .keys = {{STR("region"), STR("eu")}}};
    resolve("plain", request);
    assert_charges("default/=10");
    assert_text(terms.key, "eu");
    request.keys[request.key_count++] = (struct check_key){STR("key"), STR("ann")};
    resolve("plain", request);
    assert_text(terms.key, "ann");
}

TEST(a_cost_must_name_each_unit_once)
{
    struct check_request request = {.cost_count = 1, .costs = {{STR("tokens"), 120}}};
    resolve("llm", request);
    assert_int_equal(terms.costs[0], 1);
    assert_int_equal(terms.costs[1], 120);
    assert_refused("plain", request, "cost.tokens");
    assert_refused("llm", (struct check_request){0}, "cost.tokens");

    request.costs[request.cost_count++] = (struct check_cost){STR("requests"), 0};
    resolve("llm", request);
    assert_int_equal(terms.costs[0], 0);
    request.costs[1].amount = RULE_LIMIT_MAX + 1;
    assert_refused("llm", request, "cost.requests");
    request.costs[1] = request.costs[0];
    assert_refused("llm", request, "cost.tokens");
}

TEST(only_an_optional_limit_may_lack_its_key)
{
    assert_refused("api", (struct check_request){0}, "key");
    assert_refused("api", keyed("", ""), "key");
    struct check_request request = keyed("ann", "");
    resolve("api", request);
    assert_charges("total/=1000 rpm/ann=60");
    request.keys[request.key_count++] = (struct check_key){STR("account"), STR("co")};
    resolve("api", request);
    assert_charges("total/=1000 rpm/ann=60 org/co=300");
    request.keys[request.key_count++] = request.keys[1];
    assert_refused("api", request, "keys.account");
}

TEST(a_plan_sets_sizes_and_an_override_wins)
{
    resolve("api", keyed("ann", "pro"));
    assert_charges("total/=1000 rpm/ann=600");
    resolve("api", keyed("acme", "pro"));
    assert_charges("total/=1000 rpm/acme=5000");
    resolve("api", keyed("ann", "staff"));
    assert_charges("");
    resolve("api", keyed("banned", "open"));
    assert_charges("total/=1000 rpm/banned=0");
    assert_refused("api", keyed("ann", "gold"), "plan");
    assert_refused("plain", keyed("ann", "pro"), "plan");
}

TEST(an_unlimited_key_is_still_held_to_the_limits_that_others_share)
{
    struct check_request request = keyed("monitor", "");
    request.keys[request.key_count++] = (struct check_key){STR("account"), STR("co")};
    resolve("api", request);
    assert_charges("total/=1000 org/co=300");
}

TEST(every_spelling_of_an_address_is_one_counter)
{
    static const char *const cases[][2] = {
        {"192.0.2.1", "192.0.2.1"},
        {"192.0.2.1:1000", "192.0.2.1"},
        {" 192.0.2.1 ", "192.0.2.1"},
        {"::ffff:192.0.2.1", "192.0.2.1"},
        {"::ffff:c000:201", "192.0.2.1"},
        {"[::FFFF:192.0.2.1]:80", "192.0.2.1"},
        {"2001:DB8:0:1:2:3:4:5", "2001:db8:0:1::/64"},
        {"[2001:0db8:0:1::9]:443", "2001:db8:0:1::/64"},
        {"2001:db8:0:1::/64", "2001:db8:0:1::/64"},
        {"fe80::1%eth0", "fe80::/64"},
        {"::1", "::/64"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        resolve("web", keyed(cases[i][0], ""));
        assert_text(terms.charges[0].key, cases[i][1]);
        assert_text(terms.key, cases[i][1]);
    }
}

TEST(what_is_not_an_address_is_refused)
{
    static const char *const keys[] = {
        "ann",        "192.0.2", "192.0.2.256", "192.0.02.1", "1.2.3.4:", "1.2.3.4:http",
        "1.2.3.4/64", "::1/48",  "[::1]:65536", "[::1]x",     "[",        "1.1.1.1, 2.2.2.2"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        assert_refused("web", keyed(keys[i], ""), "key");
}

TEST(networks_are_spelled_as_the_c_library_does)
{
    struct rng rng = {1};
    for (int round = 0; round < 2000; round++) {
        uint16_t groups[8] = {0};
        for (size_t i = 0; i < 4; i++)
            if (rng_below(&rng, 2))
                groups[i] = htons((uint16_t)rng_below(&rng, 2U << rng_below(&rng, 16)));
        char network[INET6_ADDRSTRLEN];
        char expected[sizeof network + 3];
        inet_ntop(AF_INET6, groups, network, sizeof network);
        (void)snprintf(expected, sizeof expected, "%s/64", network);
        resolve("web", keyed(network, ""));
        assert_text(terms.charges[0].key, expected);
    }
}

TEST(the_longest_prefix_overrides)
{
    static const struct {
        const char *key;
        uint64_t size;
    } cases[] = {
        {"11.0.0.1", 20},     {"10.1.128.0", 1},  {"10.1.127.255", 2}, {"::ffff:10.1.2.3", 3},
        {"2001:db8:5::1", 4}, {"2001:db8::1", 5}, {"2001:db9::1", 6},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        resolve("web", keyed(cases[i].key, ""));
        assert_int_equal(terms.charges[0].size, cases[i].size);
    }
}

TEST(text_must_be_utf8_within_its_cap)
{
    const struct str wrong[] = {STR("a\0b"),
                                STR("\x80"),
                                STR("\xc3"),
                                STR("\xc3z"),
                                STR("\xc0\xaf"),
                                STR("\xe0\x9f\xbf"),
                                STR("\xed\xa0\x80"),
                                STR("\xf4\x90\x80\x80"),
                                STR("\xf8\x90\x80\x80")};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        assert_refused("plain", (struct check_request){.caller = wrong[i]}, "caller");
        assert_refused("plain", (struct check_request){.request_id = wrong[i]}, "request_id");
        assert_refused("plain",
                       (struct check_request){.key_count = 1, .keys = {{STR("key"), wrong[i]}}},
                       "key");
    }
    resolve("plain", keyed("\xc2\x80 \xe0\xa0\x80 \xef\xbf\xbf \xf4\x8f\xbf\xbf", ""));

    char longest[POLICY_KEY_MAX + 2] = "";
    memset(longest, 'k', POLICY_KEY_MAX);
    resolve("api", keyed(longest, ""));
    longest[POLICY_KEY_MAX] = 'k';
    assert_refused("api", keyed(longest, ""), "key");
    assert_refused("plain", (struct check_request){.caller = {longest, CHECK_LABEL_MAX + 1}},
                   "caller");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bare_check_costs_one_request),
        cmocka_unit_test(a_key_that_no_limit_uses_is_only_recorded),
        cmocka_unit_test(a_cost_must_name_each_unit_once),
        cmocka_unit_test(only_an_optional_limit_may_lack_its_key),
        cmocka_unit_test(a_plan_sets_sizes_and_an_override_wins),
        cmocka_unit_test(an_unlimited_key_is_still_held_to_the_limits_that_others_share),
        cmocka_unit_test(every_spelling_of_an_address_is_one_counter),
        cmocka_unit_test(what_is_not_an_address_is_refused),
        cmocka_unit_test(networks_are_spelled_as_the_c_library_does),
        cmocka_unit_test(the_longest_prefix_overrides),
        cmocka_unit_test(text_must_be_utf8_within_its_cap),
    };
    struct error error;
    if (!policy_file_parse(&file, "policies", str_from(policies), true, &error))
        fail_msg("%s", error.message);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    policy_file_free(&file);
    return failures;
}
