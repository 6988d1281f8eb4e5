#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "tests/unit/unit.h"

static char directory[] = "/tmp/sentinel-test-XXXXXX";
static char *path;

static int make_directory(void **state)
{
    (void)state;
    if (!mkdtemp(directory))
        return -1;
    path = file_path(directory, "file");
    return 0;
}

static int remove_directory(void **state)
{
    (void)state;
    free(path);
    return rmdir(directory);
}

TEST(a_replaced_file_is_whole_and_private)
{
    struct error error;
    struct buf content = {0};
    assert_true(file_replace(path, STR("a longer first version"), &error));
    assert_true(file_replace(path, STR("a\0b"), &error));
    buf_add(&content, STR(">"));
    assert_true(file_read(path, 3, &content, &error));
    assert_true(str_equal(buf_str(&content), STR(">a\0b")));

    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
    buf_free(&content);
    unlink(path);
}

TEST(a_failed_replacement_names_the_path_and_leaves_no_draft)
{
    struct error error;
    assert_int_equal(mkdir(path, 0700), 0);
    assert_false(file_replace(path, STR("content"), &error));
    assert_non_null(strstr(error.message, path));
    char *draft = file_path(directory, "file.new");
    assert_int_equal(access(draft, F_OK), -1);
    free(draft);
    rmdir(path);
}

TEST(reading_names_the_cause_of_a_failure)
{
    const char *const cases[][2] = {
        {path, "No such file"}, {directory, "Is a directory"}, {"/dev/zero", "cap of 10 bytes"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error;
        struct buf content = {0};
        assert_false(file_read(cases[i][0], 10, &content, &error));
        assert_non_null(strstr(error.message, cases[i][0]));
        assert_non_null(strstr(error.message, cases[i][1]));
        buf_free(&content);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_replaced_file_is_whole_and_private),
        cmocka_unit_test(a_failed_replacement_names_the_path_and_leaves_no_draft),
        cmocka_unit_test(reading_names_the_cause_of_a_failure),
    };
    return cmocka_run_group_tests(tests, make_directory, remove_directory);
}
