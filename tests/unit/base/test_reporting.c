/* error.h and log.h. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "tests/unit/unit.h"

TEST(wrapping_keeps_the_field_and_a_new_error_clears_it)
{
    struct error error;
    assert_false(error_field(&error, "limits[0]", "is %d", 7));
    assert_false(error_wrap(&error, "line %d", 3));
    assert_string_equal(error.message, "line 3: limits[0]: is 7");
    assert_string_equal(error.field, "limits[0]");
    assert_false(error_set(&error, "other"));
    assert_string_equal(error.field, "");
}

TEST(a_system_error_describes_errno)
{
    struct error error;
    errno = ENOENT;
    assert_false(error_system(&error, "cannot open %s", "x"));
    assert_string_equal(error.message, "cannot open x: No such file or directory");
}

TEST(a_long_message_is_cut_to_fit)
{
    struct error error;
    error_set(&error, "%*s", (int)sizeof error.message - 1, "tail");
    error_wrap(&error, "head");
    assert_int_equal(strlen(error.message), sizeof error.message - 1);
    assert_memory_equal(error.message, "head: ", 6);
}

/* What logging `text` writes, after the timestamp. */
static const char *logged(enum log_level level, const char *text)
{
    static char line[256];
    int ends[2];
    int saved = dup(STDERR_FILENO);
    assert_int_equal(pipe(ends), 0);
    dup2(ends[1], STDERR_FILENO);
    log_write(level, "%s", text);
    dup2(saved, STDERR_FILENO);
    close(saved);
    close(ends[1]);
    memset(line, 0, sizeof line);
    assert_true(read(ends[0], line, sizeof line - 1) >= 0);
    close(ends[0]);
    return line + sizeof "2000-01-01T00:00:00.000Z";
}

TEST(quoted_input_cannot_forge_a_log_line)
{
    assert_string_equal(logged(LOG_LEVEL_WARN, "é\r\n\x1b[0m"), "warn é\\x0d\\x0a\\x1b[0m\n");
}

TEST(lines_below_the_level_are_dropped)
{
    log_set_level(LOG_LEVEL_ERROR);
    assert_string_equal(logged(LOG_LEVEL_WARN, "quiet"), "");
    assert_string_equal(logged(LOG_LEVEL_ERROR, "loud"), "error loud\n");
    log_set_level(LOG_LEVEL_INFO);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(wrapping_keeps_the_field_and_a_new_error_clears_it),
        cmocka_unit_test(a_system_error_describes_errno),
        cmocka_unit_test(a_long_message_is_cut_to_fit),
        cmocka_unit_test(quoted_input_cannot_forge_a_log_line),
        cmocka_unit_test(lines_below_the_level_are_dropped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
