#include "tests/unit/unit.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "audit/journal/segment.h"
#include "base/log.h"

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status;
    (void)type;
    (void)walk;
    return remove(path);
}

TEST(only_the_first_hundred_damaged_stretches_are_kept)
{
    char directory[] = "/tmp/sentinel-segment-XXXXXX";
    assert_non_null(mkdtemp(directory));
    log_set_level(LOG_LEVEL_OFF);
    for (uint64_t offset = 0; offset < 102; offset++)
        segment_set_aside(directory, offset, STR("damage"));

    struct segment_list list;
    assert_true(segment_list(directory, &list, &(struct error){0}));
    assert_int_equal(list.damaged_count, 100);
    assert_int_equal(nftw(directory, remove_entry, 1, FTW_DEPTH), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_first_hundred_damaged_stretches_are_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
