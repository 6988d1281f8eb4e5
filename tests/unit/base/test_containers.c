/* map.h, list.h, and the hash and generator that they and their tests rest on. */
#include "base/list.h"
#include "base/map.h"
#include "base/rng.h"
#include "tests/unit/unit.h"

TEST(a_map_agrees_with_an_array_through_random_changes)
{
    enum { KEYS = 300 };
    uint32_t keys[KEYS];
    void *expected[KEYS] = {0};
    size_t count = 0;
    struct map map = {0};
    struct rng rng = {1};
    for (uint32_t i = 0; i < KEYS; i++)
        keys[i] = i;

    for (int step = 0; step < 50000; step++) {
        size_t i = rng_below(&rng, KEYS);
        struct str key = {(const char *)&keys[i], sizeof keys[i]};
        void *value = rng_below(&rng, 3) ? &keys[rng_below(&rng, KEYS)] : NULL;
        assert_ptr_equal(map_get(&map, key), expected[i]);
        assert_ptr_equal(value ? map_put(&map, key, value) : map_remove(&map, key), expected[i]);
        count = count + (value != NULL) - (expected[i] != NULL);
        expected[i] = value;
        assert_int_equal(map.count, count);
    }
    map_free(&map);
}

TEST(a_map_yields_each_value_once)
{
    const char names[] = "abcdefghijklmnopqrstuvwxyz";
    int visits[sizeof names] = {0};
    struct map map = {0};
    size_t cursor = 0;
    assert_null(map_next(&map, &cursor));
    for (size_t i = 0; i < sizeof names; i++)
        map_put(&map, (struct str){names, i}, &visits[i]);
    for (int *value; (value = map_next(&map, &cursor));)
        ++*value;
    for (size_t i = 0; i < sizeof names; i++)
        assert_int_equal(visits[i], 1);
    map_free(&map);
}

TEST(a_freed_map_keeps_its_secret)
{
    struct map map = {.secret = {{7, 8}}};
    map_put(&map, STR("a"), &map);
    map_free(&map);
    assert_null(map_get(&map, STR("a")));
    assert_int_equal(map.secret.words[1], 8);
}

TEST(a_list_keeps_order_while_links_leave_it)
{
    struct list head, links[4];
    list_init(&head);
    for (size_t i = 0; i < 3; i++)
        list_push(&head, &links[i]);
    list_push(&links[0], &links[3]);
    LIST_EACH (link, &head)
        if (link == &links[1])
            list_remove(link);

    assert_true(list_is_empty(&links[1]));
    assert_ptr_equal(list_pop(&head), &links[3]);
    assert_ptr_equal(list_pop(&head), &links[0]);
    assert_ptr_equal(list_pop(&head), &links[2]);
    assert_null(list_pop(&head));
}

/* Stored checksums depend on these. The first is the example in the SipHash paper. */
TEST(the_hash_is_siphash_2_4)
{
    struct hash_key key;
    char counting[sizeof key];
    for (size_t i = 0; i < sizeof counting; i++)
        counting[i] = (char)i;
    memcpy(&key, counting, sizeof key);
    assert_int_equal(hash_keyed(&key, (struct str){counting, 15}), 0xa129ca6149be45e5);
    assert_int_equal(hash_stable(STR("")), 0x1e924b9d737700d7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_map_agrees_with_an_array_through_random_changes),
        cmocka_unit_test(a_map_yields_each_value_once),
        cmocka_unit_test(a_freed_map_keeps_its_secret),
        cmocka_unit_test(a_list_keeps_order_while_links_leave_it),
        cmocka_unit_test(the_hash_is_siphash_2_4),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
