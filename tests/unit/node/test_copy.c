#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "node/parts/policies/copy.h"
#include "tests/unit/unit.h"

/* Saves `stored`, and returns the version that is then on disk. */
static int64_t save(const char *directory, const struct stored *stored, size_t size_max)
{
    uv_loop_t loop;
    uv_loop_init(&loop);
    struct copy *copy = copy_open(&loop, directory, stored, size_max);
    copy_update(copy);
    copy_close(copy);
    uv_run(&loop, UV_RUN_DEFAULT);

    int64_t version = 0;
    struct entries entries = {0};
    copy = copy_open(&loop, directory, stored, COPY_SIZE_MAX);
    assert_true(copy_load(copy, &version, &entries));
    entries_free(&entries);
    copy_close(copy);
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_int_equal(uv_loop_close(&loop), 0);
    return version;
}

TEST(policies_past_the_cap_leave_the_last_copy_as_it_was)
{
    char directory[] = "/tmp/sentinel-copy-XXXXXX";
    assert_non_null(mkdtemp(directory));
    log_set_level(LOG_LEVEL_OFF);
    const size_t size = strlen("sentinel-policies 1 1\n0123456789abcdef\n");
    struct stored stored = {.version = 1, .clients = catalog_new()};
    assert_int_equal(save(directory, &stored, size), 1);
    stored.version = 2;
    assert_int_equal(save(directory, &stored, size - 1), 1);

    catalog_free(stored.clients);
    char *path = file_path(directory, "policies");
    assert_int_equal(unlink(path) || rmdir(directory), 0);
    free(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(policies_past_the_cap_leave_the_last_copy_as_it_was),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
