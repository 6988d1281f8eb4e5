/* The policy format: what it means, how it may be written, and what is said when it is wrong. */
#include "tests/unit/unit.h"

#include "base/buf.h"
#include "store/policy_file.h"

#define ONE_LIMIT "limits: [{limit: 5, window: 1m}]"
#define HASH_A "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
#define HASH_B "sha256:0000000000000000000000000000000000000000000000000000000000000000"

static struct policy_file load(const char *text)
{
    struct policy_file file;
    struct error error;
    if (!policy_file_parse(&file, "p.yaml", str_from(text), true, &error))
        fail_msg("%s", error.message);
    return file;
}

static void assert_refused(struct str text, const char *expected)
{
    struct policy_file file;
    struct error error;
    if (policy_file_parse(&file, "p.yaml", text, true, &error))
        fail_msg("accepted, instead of: %s", expected);
    if (!strstr(error.message, expected))
        fail_msg("\"%s\" lacks \"%s\"", error.message, expected);
}

static const struct client *find(const struct policy_file *file, const char *name)
{
    const struct client *client = catalog_find(file->clients, str_from(name));
    assert_non_null(client);
    return client;
}

TEST(defaults_follow_from_the_outage_choice_and_the_counting)
{
    struct policy_file file = load("clients:\n"
                                   "  plain: {" ONE_LIMIT "}\n"
                                   "  bank: {on_outage: closed, " ONE_LIMIT "}\n"
                                   "  web: {counting: local, " ONE_LIMIT "}\n");
    const struct client *plain = find(&file, "plain");
    assert_false(plain->fail_closed || plain->counts_locally || plain->shadow);
    assert_true(plain->audits_decisions);
    assert_int_equal(plain->outage_fraction, POLICY_FRACTION_ONE / 2);
    assert_int_equal(plain->limits[0].rule.algorithm, ALGORITHM_SLIDING);
    assert_string_equal(plain->limits[0].id.data, "plain:default");
    assert_int_equal(find(&file, "bank")->limits[0].rule.algorithm, ALGORITHM_STRICT);
    assert_false(find(&file, "web")->audits_decisions);
    policy_file_free(&file);
}

TEST(every_field_is_read_and_survives_its_document)
{
    struct policy_file file = load(
        "clients:\n"
        "  llm:\n"
        "    {outage_fraction: 0.123456, audit: counts, shadow: true, plans: {pro: {tpm: 7}},\n"
        "     limits: [{name: rpm, limit: 0, window: 500ms, spread: all},\n"
        "              {name: tpm, limit: 1000000000000, window: 366d, unit: tokens, per: "
        "address,\n"
        "               key_type: ip, optional: true, spread: 2, algorithm: strict, margin: 2s}]}");
    struct error error;
    const struct client *llm = client_parse(STR("llm"), find(&file, "llm")->document, &error);
    assert_string_equal(llm->document.data, find(&file, "llm")->document.data);
    policy_file_free(&file);

    assert_int_equal(llm->outage_fraction, 123456);
    assert_true(llm->shadow && !llm->audits_decisions);
    assert_int_equal(llm->limits[0].rule.window_ms, 500);
    assert_int_equal(llm->limits[0].spread, 0);
    const struct limit *tpm = client_limit(llm, STR("tpm"));
    assert_int_equal(tpm->size, RULE_LIMIT_MAX);
    assert_int_equal(tpm->rule.window_ms, RULE_WINDOW_MAX_MS);
    assert_int_equal(tpm->rule.margin_ms, 2000);
    assert_int_equal(tpm->rule.algorithm, ALGORITHM_STRICT);
    assert_string_equal(llm->units[tpm->unit].data, "tokens");
    assert_string_equal(tpm->per.data, "address");
    assert_true(tpm->key_type == KEY_IP && tpm->optional && tpm->spread == 2);
    assert_int_equal(llm->plans.count, 1);
    client_release(llm);
}

TEST(files_as_people_save_them_mean_the_same)
{
    static const char *const files[] = {
        "clients: {a: {on_outage: closed, limits: [{limit: 1000, window: 1m, per: key}]}}",
        "\xef\xbb\xbf# note\r\nclients:\r\n  a:\r\n    on_outage: closed\r\n    limits:\r\n"
        "    - limit: 1_000  \r\n      window: 60s\r\n      per: key\r\n\r\n",
        "Clients: {a: {ON-OUTAGE: Closed, Limits: [{Limit: '1000', WINDOW: 1 Minute, per: KEY}]}}",
        "{\"clients\":{\"a\":{\"limits\":[{\"per\":\"key\",\"limit\":1e3,\"window\":\"1m\"}],\n"
        "\t\"on_outage\":\"closed\"}}}",
        "---\nclients:\n"
        "  base: &base {on_outage: open, limits: [{limit: 1000.0, window: 1m, per: key}]}\n"
        "  a: {on_outage: closed, <<: *base}\n---\n",
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        struct policy_file file = load(files[i]);
        assert_string_equal(find(&file, "a")->document.data,
                            "{\"limits\":[{\"limit\":1000,\"per\":\"key\",\"window\":\"1m\"}],"
                            "\"on_outage\":\"closed\"}");
        policy_file_free(&file);
    }
}

TEST(names_that_look_like_numbers_or_booleans_are_kept_as_written)
{
    struct policy_file file =
        load("clients: {007: {limits: [{name: no, limit: 010, window: 1s}]}}");
    assert_string_equal(find(&file, "007")->limits[0].id.data, "007:no");
    assert_int_equal(find(&file, "007")->limits[0].size, 10);
    policy_file_free(&file);
}

TEST(a_wrong_limit_is_refused_by_line_field_and_cause)
{
    static const char *const cases[][2] = {
        {"windw: 1m", ":7: clients.a.limits[1].windw: unknown field; did you mean \"window\"?"},
        {"colour: red", ":7: clients.a.limits[1].colour: unknown field; expected limit, "},
        {"margin: 1s", ":5: clients.a.limits[1].window: is missing"},
        {"Window:", ":7: clients.a.limits[1].Window: has no value"},
        {"WINDOW: 60", ":7: clients.a.limits[1].window: \"60\" needs a unit"},
        {"window: 0s", "window: must be from 1ms to 366d"},
        {"window: 367d", "window: must be from 1ms to 366d"},
        {"window: [1m]", "window: must be a duration with its unit, such as \"10s\", not a list"},
        {"window: 1m\n      algorithm: leaky",
         "algorithm: must be sliding, strict, fixed or bucket, not \"leaky\""},
        {"limit: 6", ":7: \"limit\" is given twice"},
        {"Limit: 6", ":7: clients.a.limits[1].Limit: is given twice"},
        {"window: 1m\n      key_type: ip", ":8: clients.a.limits[1].key_type: needs a key"},
        {"window: 1m\n      optional: maybe", "optional: must be true or false, not \"maybe\""},
        {"window: 1m\n      spread: 0", "spread: must be a whole number from 1 to"},
        {"window: 1m\n      unit: a:b", "unit: a name is 1 to 64"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buf text = {0};
        buf_printf(&text,
                   "clients:\n  a:\n    limits:\n    - {limit: 1, window: 1s}\n"
                   "    - name: b\n      limit: 5\n      %s\n  A: {" ONE_LIMIT "}\n",
                   cases[i][0]);
        assert_refused(buf_str(&text), cases[i][1]);
        buf_free(&text);
    }
}

#define PER_IP "limits: [{limit: 5, window: 1m, per: key, key_type: ip}]"
#define TWO_LIMITS "limits: [{name: a, limit: 5, window: 1m}, {name: b, limit: 5, window: 1h}]"

TEST(a_wrong_client_is_refused_by_field_and_cause)
{
    static const char *const cases[][2] = {
        {"limits: [{concurrent: 1, lease: 25h}]", "lease: must be from 1ms to 1d"},
        {"", "clients.c.limits: is missing"},
        {"limits: []", "limits: must be a list of 1 to 8"},
        {"limits: [1,1,1,1,1,1,1,1,1]", "limits: must be a list of 1 to 8"},
        {"limits: [{limit: -1, window: 1m}]", "limit: must be a whole number from 0 to"},
        {"limits: [{limit: 1.5, window: 1m}]", "limit: must be a whole number"},
        {"limits: [{limit: 1000000000001, window: 1m}]", "limit: must be a whole number"},
        {"limits: [{limit: '1,000', window: 1m}]", "limit: \"1,000\" is ambiguous"},
        {"limits: [{limit: 1.000, window: 1m}]", "limit: \"1.000\" is ambiguous"},
        {"limits: [{limit: 1, window: 1m}, {limit: 2, window: 1h}]", "[1].name: several limits"},
        {"on_outage: closed, counting: local, " ONE_LIMIT, "on_outage: cannot be \"closed\""},
        {"outage_fraction: 0, " ONE_LIMIT, "outage_fraction: must be above 0 and at most 1"},
        {"outage_fraction: 101%, " ONE_LIMIT, "outage_fraction: must be above 0 and at most 1"},
        {"plans: {pro: {rpm: 1}}, " ONE_LIMIT, "plans.pro.rpm: the client has no limit of that"},
        {"plans: {pro: 1}, " TWO_LIMITS, "plans.pro: must be \"unlimited\", or sizes by limit"},
        {"plans: {pro: }, " ONE_LIMIT, "plans.pro: has no value"},
        {"overrides: {k: unlimited}, " ONE_LIMIT, "overrides.k: the limit \"default\" is on the"},
        {"overrides: {k: 1}, " PER_IP, "overrides.k: is not an IP address"},
        {"overrides: {10.0.0.0/33: 1}, " PER_IP, "is not an IP address"},
        {"overrides: {10.0.0.1/8: 1}, " PER_IP, "overrides.10.0.0.1/8: is ambiguous"},
        {"overrides: {10.0.0.1: 1, '::ffff:a00:1': 2}, " PER_IP, "is given twice"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buf text = {0};
        buf_printf(&text, "clients: {c: {%s}}", cases[i][0]);
        assert_refused(buf_str(&text), cases[i][1]);
        buf_free(&text);
    }
}

TEST(a_wrong_file_is_refused_by_line_and_cause)
{
    static const char *const cases[][2] = {
        {"", "p.yaml:1: the file is empty"},
        {"# nothing yet\n", "the file is empty"},
        {"clients:\n", "p.yaml:1: clients: has no value"},
        {"keys: {}\n", "clients: is missing"},
        {"- a\n", "must be a mapping, not a list"},
        {"clients:\n  a:\n", "p.yaml:2: clients.a: has no value"},
        {"clients:\n  a: {limits: [{limit: 1, win", "that starts on line 2"},
        {"clients:\n\ta: 1\n",
         "p.yaml:2: found character that cannot start any token (line 2 is indented with a tab)"},
        {"clients:\n  a:\xc2\xa0x\n  b: 1\n", "(line 2 has a no-break space)"},
        {"clients: {}\n# caf\xe9\n", "p.yaml:2: incomplete UTF-8"},
        {"clients: {}\n---\nclients: {}\n", "p.yaml:2: a second document"},
        {"clients:\n  ..: {" ONE_LIMIT "}", "p.yaml:2: clients...: a name is"},
        {"clients: &a {b: *a}", "*a has no complete &a before it"},
        {"clients: {<<: 1}", "can only merge mappings"},
        {"clients: !env CLIENTS", "the tag !env is not supported"},
        {"clients: {\"a\\0b\": 1}", "cannot hold a NUL"},
        {"clients: {[a]: 1}", "a key must be"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(str_from(cases[i][0]), cases[i][1]);
}

TEST(a_file_cut_inside_a_client_is_never_accepted)
{
    const char *text = "clients:\n  a:\n    limits:\n      - {limit: 100, window: 1m}";
    for (size_t len = 0; len < strlen(text); len++)
        assert_refused((struct str){text, len}, "p.yaml:");
}

TEST(nesting_and_aliases_are_capped)
{
    struct buf text = {0};
    for (int i = 0; i < 100000; i++)
        buf_add_char(&text, '[');
    assert_refused(buf_str(&text), "nested over 32 deep");

    text.len = 0;
    buf_printf(&text, "a0: &a0 [x, x]\n");
    for (int i = 1; i < 60; i++)
        buf_printf(&text, "a%d: &a%d [*a%d, *a%d]\n", i, i, i - 1, i - 1);
    assert_refused(buf_str(&text), "too large, with aliases expanded");
    buf_free(&text);
}

TEST(without_redis_a_fail_closed_client_is_refused)
{
    struct policy_file file;
    struct error error;
    struct str text = STR("clients:\n  bank:\n    " ONE_LIMIT "\n    on_outage: closed\n");
    assert_false(policy_file_parse(&file, "p.yaml", text, false, &error));
    assert_non_null(strstr(error.message, "p.yaml:4: clients.bank.on_outage: "));
}

TEST(a_key_is_found_by_the_sha256_of_its_secret)
{
    struct policy_file file = load("clients: {}\nkeys:\n"
                                   "  billing: {client: bank, caller: é, hash: " HASH_A "}\n"
                                   "  edge: {role: Gateway, hash: '" HASH_B "'}\n");
    struct api_key_hash hash = api_key_hash(STR("abc")); /* the standard's own example */
    const struct api_key *key = keyring_find(&file.keys, &hash);
    assert_ptr_equal(key, keyring_named(&file.keys, STR("billing")));
    assert_int_equal(key->role, ROLE_CLIENT);
    assert_string_equal(key->client.data, "bank");
    assert_string_equal(key->caller.data, "é");
    assert_int_equal(keyring_named(&file.keys, STR("edge"))->role, ROLE_GATEWAY);

    keyring_remove(&file.keys, STR("billing"));
    assert_null(keyring_find(&file.keys, &hash));
    policy_file_free(&file);
}

TEST(a_replaced_key_stops_working)
{
    struct policy_file file = load("{clients: {}, keys: {k: {role: viewer, hash: '" HASH_A "'}}}");
    struct error error;
    keyring_put(
        &file.keys,
        api_key_parse(STR("k"), STR("{\"role\":\"viewer\",\"hash\":\"" HASH_B "\"}"), &error));
    struct api_key_hash old = api_key_hash(STR("abc"));
    assert_null(keyring_find(&file.keys, &old));
    assert_non_null(keyring_find(&file.keys, &(struct api_key_hash){{0}}));
    policy_file_free(&file);
}

TEST(a_wrong_key_is_refused)
{
    static const char *const cases[][2] = {
        {"{hash: " HASH_A "}", ":3: keys.k.client: is missing"},
        {"{role: gateway, client: a, hash: " HASH_A "}", "cannot confine a gateway key"},
        {"{role: admin, hash: " HASH_A "}", "must be client, gateway or viewer"},
        {"{role: viewer, hash: " HASH_A "0}", "keys.k.hash: must be \"sha256:\" and 64"},
        {"{role: viewer, hash: " HASH_A "}\n  l: {client: a, hash: " HASH_A "}",
         ":4: keys.l.hash: is the same as that of the key \"k\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buf text = {0};
        buf_printf(&text, "clients: {}\nkeys:\n  k: %s\n", cases[i][0]);
        assert_refused(buf_str(&text), cases[i][1]);
        buf_free(&text);
    }
}

TEST(a_secret_pasted_into_the_file_is_not_repeated)
{
    const struct str files[] = {STR("{clients: {}, keys: {k: sntl_secret}}"),
                                STR("{clients: {}, keys: {k: {client: a, hash: sntl_secret}}}")};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        struct policy_file file;
        struct error error;
        assert_false(policy_file_parse(&file, "p.yaml", files[i], true, &error));
        assert_null(strstr(error.message, "sntl_secret"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_follow_from_the_outage_choice_and_the_counting),
        cmocka_unit_test(every_field_is_read_and_survives_its_document),
        cmocka_unit_test(files_as_people_save_them_mean_the_same),
        cmocka_unit_test(names_that_look_like_numbers_or_booleans_are_kept_as_written),
        cmocka_unit_test(a_wrong_limit_is_refused_by_line_field_and_cause),
        cmocka_unit_test(a_wrong_client_is_refused_by_field_and_cause),
        cmocka_unit_test(a_wrong_file_is_refused_by_line_and_cause),
        cmocka_unit_test(a_file_cut_inside_a_client_is_never_accepted),
        cmocka_unit_test(nesting_and_aliases_are_capped),
        cmocka_unit_test(without_redis_a_fail_closed_client_is_refused),
        cmocka_unit_test(a_key_is_found_by_the_sha256_of_its_secret),
        cmocka_unit_test(a_replaced_key_stops_working),
        cmocka_unit_test(a_wrong_key_is_refused),
        cmocka_unit_test(a_secret_pasted_into_the_file_is_not_repeated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
