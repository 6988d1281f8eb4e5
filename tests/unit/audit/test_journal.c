#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

#include "audit/journal.h"
#include "audit/journal/batch.h"
#include "audit/journal/progress.h"
#include "base/file.h"
#include "base/frame.h"
#include "base/log.h"
#include "base/mem.h"
#include "tests/unit/audit/sample.h"
#include "tests/unit/unit.h"

static char state_dir[64];
static char *directory;
static struct error error;
static uint64_t serial;

static int set_up(void **state __attribute__((unused)))
{
    (void)snprintf(state_dir, sizeof state_dir, "/tmp/sentinel-journal-XXXXXX");
    directory = file_path(mkdtemp(state_dir), SEGMENT_DIRECTORY);
    return 0;
}

static int remove_entry(const char *path, const struct stat *status __attribute__((unused)),
                        int kind __attribute__((unused)), struct FTW *walk __attribute__((unused)))
{
    return remove(path);
}

static int tear_down(void **state __attribute__((unused)))
{
    free(directory);
    return nftw(state_dir, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static struct journal *open_journal(uint64_t bytes_max)
{
    return journal_open(&(struct journal_options){state_dir, "n1", bytes_max}, SAMPLE_START_MS,
                        &error);
}

/* One turn, in which every other decision is a refusal. */
static void append(struct journal *journal, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct sample sample;
        struct record *record = sample_make(&sample, serial++);
        journal_append(journal, i % 2 ? sample_refuse(record) : record);
    }
    journal_flush(journal);
}

struct contents {
    uint64_t rows[2], counted[2]; /* by whether they were allowed */
    uint64_t decisions, events, in_gaps, bytes;
    size_t segments, totals;
    bool ends_in_order;
};

static void add_batch(struct contents *contents, const Journal__Batch *batch)
{
    assert_int_equal(batch->decisions_before, contents->decisions);
    contents->decisions += batch->decisions;
    contents->ends_in_order = batch->last;
    contents->events += batch->n_events;
    contents->totals += batch->n_totals;
    for (size_t i = 0; i < batch->n_sizes; i++)
        contents->rows[batch->allowed[i]] += batch->sizes[i];
    for (size_t i = 0; i < batch->n_totals; i++) {
        contents->counted[true] += batch->totals[i]->allowed;
        contents->counted[false] += batch->totals[i]->denied;
    }
    for (size_t i = 0; i < batch->n_gaps; i++)
        contents->in_gaps += batch->gaps[i]->decisions;
}

static struct contents read_journal(void)
{
    struct segment_list list;
    struct buf bytes = {0};
    assert_true(segment_list(directory, &list, &error));
    struct contents contents = {.segments = list.count};
    for (const struct segment *segment = list.items; segment < list.items + list.count; segment++) {
        assert_int_equal(segment->start.decisions, contents.decisions);
        assert_true(segment_read(directory, segment, segment->start.offset, &bytes, &error));
        contents.bytes += bytes.len;
        for (struct str rest = buf_str(&bytes), payload;
             frame_take(&rest, &payload) == FRAME_WHOLE;) {
            Journal__Batch *batch = batch_decode(payload);
            add_batch(&contents, batch);
            journal__batch__free_unpacked(batch, NULL);
        }
    }
    buf_free(&bytes);
    free(list.items);
    return contents;
}

static void limit_file_size(rlim_t bytes)
{
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    limit.rlim_cur = MIN(bytes, limit.rlim_max);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
}

TEST(a_flush_puts_the_turn_on_disk_and_a_tick_the_counts)
{
    struct journal *journal = open_journal(1 << 20);
    struct sample sample;
    journal_count(journal, sample_make(&sample, 0));
    append(journal, 10);
    assert_int_equal(read_journal().decisions, 10);
    assert_int_equal(journal_status(journal, SAMPLE_START_MS).pending, 11);
    journal_tick(journal, SAMPLE_START_MS);
    struct contents contents = read_journal();
    assert_int_equal(contents.counted[true], 1);
    assert_int_equal(contents.in_gaps, 0);
    journal_close(journal);
}

TEST(a_journal_has_one_writer)
{
    struct journal *journal = open_journal(1 << 20);
    assert_null(open_journal(1 << 20));
    assert_non_null(strstr(error.message, "another node"));
    journal_close(journal);
}

TEST(near_the_cap_refusals_and_then_all_rows_give_way_to_counts)
{
    struct journal *journal = open_journal(JOURNAL_BYTES_MIN);
    for (int turn = 0; turn < 2000; turn++) {
        append(journal, 10);
        journal_tick(journal, SAMPLE_START_MS);
    }
    assert_in_range(read_journal().bytes, JOURNAL_BYTES_MIN * 9 / 10, JOURNAL_BYTES_MIN);
    assert_int_equal(journal_status(journal, SAMPLE_START_MS).detail, DETAIL_COUNTS);
    journal_finish(journal, SAMPLE_START_MS);
    journal_close(journal);

    struct contents contents = read_journal();
    assert_true(contents.rows[false] > 0 && contents.rows[true] > contents.rows[false]);
    assert_int_equal(contents.rows[true] + contents.counted[true], 10000);
    assert_int_equal(contents.rows[false] + contents.counted[false], 10000);
    assert_int_equal(contents.in_gaps, contents.counted[true] + contents.counted[false]);
    assert_true(contents.ends_in_order);
}

/* Returns how many decisions that took. The last of them are in the held segment alone. */
static uint64_t fill_past_the_cap(struct journal *journal)
{
    for (int turn = 0; turn < 1000; turn++) {
        append(journal, 10);
        journal_tick(journal, SAMPLE_START_MS);
    }
    assert_true(read_journal().decisions < 10000);
    assert_true(journal_status(journal, SAMPLE_START_MS).bytes <= JOURNAL_BYTES_MIN);
    return 10000;
}

TEST(totals_at_the_cap_outlive_the_process)
{
    struct journal *journal = open_journal(JOURNAL_BYTES_MIN);
    uint64_t decisions = fill_past_the_cap(journal);
    journal_close(journal);
    journal_close(open_journal(JOURNAL_BYTES_MIN));
    struct contents contents = read_journal();
    assert_int_equal(contents.decisions, decisions);
    assert_int_equal(contents.in_gaps, contents.counted[true] + contents.counted[false]);
}

TEST(held_totals_join_the_journal_once_when_there_is_room)
{
    struct journal *journal = open_journal(JOURNAL_BYTES_MIN);
    uint64_t decisions = fill_past_the_cap(journal);
    progress_write(directory, &(struct progress){.kept_offset = JOURNAL_BYTES_MIN / 2});

    limit_file_size(1);
    append(journal, 2);
    journal_tick(journal, SAMPLE_START_MS);
    append(journal, 2);
    limit_file_size(RLIM_INFINITY);
    assert_true(read_journal().decisions < decisions);

    journal_tick(journal, SAMPLE_START_MS);
    append(journal, 2);
    assert_int_equal(read_journal().decisions, decisions + 6);
    journal_close(journal);
    journal_close(open_journal(JOURNAL_BYTES_MIN));
    assert_int_equal(read_journal().decisions, decisions + 6);
}

TEST(a_write_that_the_disk_cut_short_is_finished_later)
{
    struct journal *journal = open_journal(1 << 20);
    limit_file_size(100);
    append(journal, 10);
    append(journal, 6);
    journal_tick(journal, SAMPLE_START_MS);
    bool complained = *journal_status(journal, SAMPLE_START_MS).write_error;
    limit_file_size(RLIM_INFINITY);
    assert_true(complained);
    assert_int_equal(read_journal().decisions, 0);

    journal_tick(journal, SAMPLE_START_MS);
    assert_string_equal(journal_status(journal, SAMPLE_START_MS).write_error, "");
    append(journal, 4);
    struct contents contents = read_journal();
    assert_int_equal(contents.rows[true] + contents.rows[false], 14);
    assert_int_equal(contents.in_gaps, 6);
    assert_int_equal(contents.decisions, 20);
    journal_close(journal);
}

TEST(totals_held_in_memory_level_off_and_stay_right)
{
    enum { COUNT = JOURNAL_TOTALS_MAX + 5000 };
    struct journal *journal = open_journal(1 << 30);
    limit_file_size(1);
    append(journal, 1);
    for (uint64_t i = 0; i < COUNT; i++) {
        struct sample sample;
        struct record *record = sample_make(&sample, i);
        record->labels.caller = record->key;
        journal_count(journal, record);
    }
    limit_file_size(RLIM_INFINITY);
    journal_finish(journal, SAMPLE_START_MS);
    journal_close(journal);
    struct contents contents = read_journal();
    assert_int_equal(contents.totals, JOURNAL_TOTALS_MAX + 1);
    assert_int_equal(contents.counted[true], COUNT);
    assert_int_equal(contents.in_gaps, 5000);
}

TEST(events_held_in_memory_level_off_and_the_loss_is_a_gap)
{
    enum { KEY_SIZE = 512, COUNT = JOURNAL_EVENT_BYTES_MAX / KEY_SIZE };
    char key[KEY_SIZE];
    struct event pause = {.kind = EVENT_PAUSE,
                          .at_ms = SAMPLE_START_MS,
                          .labels.client = STR("llm"),
                          .key = {memset(key, 'k', sizeof key), sizeof key}};
    struct journal *journal = open_journal(1 << 30);
    limit_file_size(1);
    append(journal, 1);
    for (int i = 0; i < COUNT; i++) {
        journal_note(journal, &pause);
        journal_flush(journal);
    }
    limit_file_size(RLIM_INFINITY);
    uint64_t lost = journal_status(journal, SAMPLE_START_MS).gap_decisions;
    assert_in_range(lost, 1, COUNT / 10);

    journal_tick(journal, SAMPLE_START_MS);
    journal_note(journal, &pause);
    journal_flush(journal);
    journal_close(journal);
    struct contents contents = read_journal();
    assert_int_equal(contents.events, COUNT - lost + 1);
    assert_int_equal(contents.in_gaps, lost);
}

TEST(a_new_life_goes_on_after_a_torn_tail_under_a_new_id)
{
    struct journal *journal = open_journal(1 << 20);
    append(journal, 10);
    limit_file_size(read_journal().bytes + 20);
    append(journal, 10);
    limit_file_size(RLIM_INFINITY);
    journal_close(journal);

    journal = open_journal(1 << 20);
    assert_int_equal(journal_status(journal, SAMPLE_START_MS).pending, 10);
    append(journal, 2);
    journal_close(journal);
    assert_int_equal(read_journal().decisions, 12);
    struct segment_list list;
    assert_true(segment_list(directory, &list, &error));
    assert_true(list.count == 2 && list.items[0].journal_id != list.items[1].journal_id);
    free(list.items);
}

TEST(damage_is_told_from_a_write_in_progress)
{
    struct buf bytes = {0};
    for (int i = 0; i < 2; i++) {
        size_t start = frame_begin(&bytes);
        buf_add(&bytes, STR("SNTL is in this payload"));
        frame_end(&bytes, start);
    }
    size_t size = bytes.len / 2;
    for (size_t len = 0; len < size; len++)
        assert_int_equal(segment_damage((struct str){bytes.data, len}), 0);
    for (size_t i = 0; i < size; i++) {
        bytes.data[i] ^= 0x40;
        assert_int_equal(segment_damage(buf_str(&bytes)), size);
        assert_true(segment_damage((struct str){bytes.data, bytes.len - 1}) <= size);
        bytes.data[i] ^= 0x40;
    }
    buf_free(&bytes);
}

#define JOURNAL_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    log_set_level(LOG_LEVEL_OFF);
    (void)signal(SIGXFSZ, SIG_IGN);
    const struct CMUnitTest tests[] = {
        JOURNAL_TEST(a_flush_puts_the_turn_on_disk_and_a_tick_the_counts),
        JOURNAL_TEST(a_journal_has_one_writer),
        JOURNAL_TEST(near_the_cap_refusals_and_then_all_rows_give_way_to_counts),
        JOURNAL_TEST(totals_at_the_cap_outlive_the_process),
        JOURNAL_TEST(held_totals_join_the_journal_once_when_there_is_room),
        JOURNAL_TEST(a_write_that_the_disk_cut_short_is_finished_later),
        JOURNAL_TEST(totals_held_in_memory_level_off_and_stay_right),
        JOURNAL_TEST(events_held_in_memory_level_off_and_the_loss_is_a_gap),
        JOURNAL_TEST(a_new_life_goes_on_after_a_torn_tail_under_a_new_id),
        cmocka_unit_test(damage_is_told_from_a_write_in_progress),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
