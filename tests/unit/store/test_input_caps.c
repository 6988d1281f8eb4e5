/* Policies and Redis's replies are refused past their caps, by a message that gives the cap. */
#include "tests/unit/unit.h"

#include <stdio.h>

#include "store/policy_file.h"
#include "store/redis/state.h"

#define LIMIT "{\"limit\":1,\"window\":\"1s\",\"per\":\"key\"}"
#define CLIENT_WITH(fields) "{\"clients\":{\"c\":{\"limits\":[" LIMIT "]," fields "}}}"

static json_t *find_empty_mapping(json_t *value)
{
    if (json_is_object(value) && !json_object_size(value))
        return value;
    const char *name;
    json_t *member;
    json_object_foreach (value, name, member) {
        json_t *found = find_empty_mapping(member);
        if (found)
            return found;
    }
    return NULL;
}

/* The entries go in the first empty mapping, if there are any. */
static void assert_refused(const char *json, size_t entry_count, const char *expected)
{
    json_t *root = json_loads(json, 0, NULL);
    json_t *mapping = find_empty_mapping(root);
    for (size_t i = 0; i < entry_count; i++) {
        char name[24];
        (void)snprintf(name, sizeof name, "n%zu", i);
        json_object_set_new_nocheck(mapping, name, json_true());
    }
    struct policy_file file;
    struct error error;
    assert_false(policy_file_compile(&file, root, true, &error));
    if (!strstr(error.message, expected))
        fail_msg("\"%s\" lacks \"%s\"", error.message, expected);
    json_decref(root);
}

TEST(each_table_of_a_policy_file_is_capped)
{
    assert_refused("{\"clients\":{}}", CATALOG_CLIENTS_MAX + 1, "the cap is 100000");
    assert_refused("{\"keys\":{},\"clients\":{}}", KEYRING_KEYS_MAX + 1, "the cap is 200000");
    assert_refused(CLIENT_WITH("\"plans\":{}"), POLICY_PLANS_MAX + 1, "the cap is 1000");
    assert_refused(CLIENT_WITH("\"overrides\":{}"), POLICY_OVERRIDES_MAX + 1, "the cap is 1000000");
    assert_refused("{\"clients\":{\"c\":{\"limits\":[1,2,3,4,5,6,7,8,9]}}}", 0, "1 to 8");
}

TEST(a_name_and_the_text_that_aliases_repeat_are_capped)
{
    static char name[POLICY_NAME_MAX + 1];
    struct error error;
    memset(name, 'n', sizeof name);
    assert_true(policy_check_name((struct str){name, POLICY_NAME_MAX}, &error));
    assert_false(policy_check_name((struct str){name, sizeof name}, &error));

    struct buf text = {0};
    struct policy_file file;
    buf_printf(&text, "- &megabyte %01048576d\n", 0);
    for (int i = 0; i < 64; i++)
        buf_printf(&text, "- *megabyte\n");
    assert_false(policy_file_parse(&file, "p.yaml", buf_str(&text), true, &error));
    assert_non_null(strstr(error.message, "too large, with aliases expanded"));
    buf_free(&text);
}

static bool reads_array(size_t count, struct str item)
{
    struct buf bytes = {0};
    resp_begin(&bytes, count);
    for (size_t i = 0; i < count; i++)
        resp_add(&bytes, item);
    struct resp_reader *reader = resp_reader_create();
    const struct resp_reply *reply = NULL;
    resp_feed(reader, buf_str(&bytes));
    bool is_read = resp_read(reader, &reply, &(struct error){0}) && reply->count == count;
    resp_reader_free(reader);
    buf_free(&bytes);
    return is_read;
}

TEST(a_reply_is_capped_in_items_and_in_size)
{
    static const char megabyte[1024 * 1024];
    assert_true(reads_array(RESP_ITEMS_MAX, STR("x")));
    assert_false(reads_array(RESP_ITEMS_MAX + 1, STR("x")));
    assert_true(reads_array(7, (struct str){megabyte, sizeof megabyte}));
    assert_false(reads_array(8, (struct str){megabyte, sizeof megabyte}));
}

TEST(servers_that_redis_names_displace_unused_ones_but_never_a_seed)
{
    const struct redis_options options = {.url = "redis+cluster://seed"};
    struct redis *redis = redis_open(NULL, &options, "test", &(struct error){0});
    for (unsigned port = 1; port <= 2 * REDIS_SERVERS_MAX; port++) {
        struct endpoint named = {.host = "named"};
        (void)snprintf(named.port, sizeof named.port, "%u", port % UINT16_MAX);
        assert_non_null(server_find(redis, &named));
    }
    assert_int_equal(redis->server_count, REDIS_SERVERS_MAX);
    assert_string_equal(server_of(redis->servers.next)->endpoint.host, "seed");
    redis_close(redis);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_table_of_a_policy_file_is_capped),
        cmocka_unit_test(a_name_and_the_text_that_aliases_repeat_are_capped),
        cmocka_unit_test(a_reply_is_capped_in_items_and_in_size),
        cmocka_unit_test(servers_that_redis_names_displace_unused_ones_but_never_a_seed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
