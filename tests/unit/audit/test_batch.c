#include "audit/journal/batch.h"
#include "base/frame.h"
#include "base/mem.h"
#include "base/rng.h"
#include "tests/unit/audit/sample.h"
#include "tests/unit/unit.h"

static Journal__Batch *round_trip(struct batch_writer *writer, struct tally *tally)
{
    struct buf bytes = {0};
    batch_writer_encode(writer, tally, &(Journal__Batch)JOURNAL__BATCH__INIT, &bytes);
    struct str rest = buf_str(&bytes);
    struct str payload;
    assert_int_equal(frame_take(&rest, &payload), FRAME_WHOLE);
    Journal__Batch *batch = batch_decode(payload);
    assert_non_null(batch);
    buf_free(&bytes);
    return batch;
}

/* Mostly like its neighbours; now and then it differs in one way. */
static void make_varied(struct sample *sample, uint64_t serial, struct rng *rng)
{
    struct record *record = sample_make(sample, serial);
    uint64_t way = rng_below(rng, 40);
    record->at_ms += way == 0;
    record->allowed = way != 1;
    record->reason = way == 2 ? STR("over_limit") : STR("");
    record->labels.client = way == 3 ? STR("mml") : record->labels.client;
    record->labels.caller = way == 4 ? STR("billing") : STR("");
    record->labels.source = way == 5 ? STR("local") : record->labels.source;
    record->labels.unit_count -= way == 6;
    record->request_id = way == 7 ? STR("r-1") : STR("");
    record->key = way == 8 ? STR("") : record->key;
    sample->costs[1] += way == 9;
    sample->id[0] ^= way == 10;
    sample->id[RECORD_ID_SIZE - 1] ^= way == 11;
}

static void assert_same(const struct record *a, const struct record *b)
{
    assert_memory_equal(a->id, b->id, RECORD_ID_SIZE);
    assert_int_equal(a->at_ms, b->at_ms);
    assert_int_equal(a->allowed, b->allowed);
    assert_true(labels_equal(&a->labels, &b->labels));
    assert_true(str_equal(a->reason, b->reason) && str_equal(a->key, b->key));
    assert_true(str_equal(a->request_id, b->request_id));
    assert_memory_equal(a->costs, b->costs, a->labels.unit_count * sizeof *a->costs);
}

TEST(every_decision_reads_back_as_it_was_written)
{
    enum { COUNT = 3000 };
    struct sample *samples = mem_alloc(COUNT * sizeof *samples);
    struct batch_writer writer = {0};
    for (struct rng rng = {1}, round = {0}; round.state < 3; round.state++) {
        for (size_t i = 0; i < COUNT; i++) {
            make_varied(&samples[i], i, &rng);
            batch_writer_add(&writer, &samples[i].record);
        }
        size_t estimate = batch_writer_size(&writer);
        Journal__Batch *batch = round_trip(&writer, NULL);
        assert_int_equal(batch->decisions, COUNT);
        assert_in_range(batch->n_sizes, COUNT / 10, COUNT * 2 / 3);
        assert_true(journal__batch__get_packed_size(batch) <= estimate);

        size_t read = 0;
        struct batch_reader reader = {.batch = batch};
        for (uint32_t size; (size = batch_reader_next_run(&reader));) {
            while (size--) {
                batch_reader_next_decision(&reader);
                assert_same(&reader.record, &samples[read++].record);
            }
        }
        assert_int_equal(read, COUNT);
        journal__batch__free_unpacked(batch, NULL);
    }
    batch_writer_free(&writer);
    free(samples);
}

TEST(totals_move_from_one_tally_to_another)
{
    struct tally from;
    struct tally to;
    struct sample sample;
    tally_init(&from);
    tally_init(&to);
    struct record *record = sample_make(&sample, 7);
    struct total *total = tally_get(&from, &record->labels, SAMPLE_START_MS + 59999);
    total_count(total, record, 3);
    total_count(total, sample_refuse(record), 2);
    tally_refuse_key(&from, total, record->key, 2);

    Journal__Batch *batch = round_trip(&(struct batch_writer){0}, &from);
    assert_int_equal(batch->decisions, 5);
    assert_int_equal(tally_size(&from), 0);
    batch_read_totals(batch, &to);
    batch_read_totals(batch, &to);
    assert_null(tally_find(&to, &record->labels, SAMPLE_START_MS + 60000));
    total = tally_find(&to, &record->labels, SAMPLE_START_MS);
    assert_int_equal(total->allowed, 6);
    assert_int_equal(total->denied, 4);
    assert_int_equal(total->charged[1], 60);
    assert_int_equal(((struct refused_key *)map_get(&total->refused_keys, STR("k7")))->count, 4);
    journal__batch__free_unpacked(batch, NULL);
    tally_free(&from);
    tally_free(&to);
}

TEST(a_total_follows_its_first_keys_and_its_sums_do_not_wrap)
{
    struct tally tally;
    struct sample sample;
    tally_init(&tally);
    struct total *total = tally_get(&tally, &sample_make(&sample, 0)->labels, SAMPLE_START_MS);
    for (uint64_t i = 0; i < 1000; i++) {
        tally_refuse_key(&tally, total, sample_make(&sample, i)->key, 1);
        tally_refuse_key(&tally, total, STR("heavy"), 1);
    }
    assert_int_equal(total->refused_keys.count, TOTAL_KEYS_MAX);
    const struct refused_key *heavy = map_get(&total->refused_keys, STR("heavy"));
    assert_int_equal(heavy->count, 1000);

    total_charge(total, (uint64_t[]){UINT64_MAX / 2, UINT64_MAX / 2}, 2);
    total_charge(total, (uint64_t[]){5, 0}, 1);
    assert_true(total->charged[0] == UINT64_MAX && total->charged[1] == UINT64_MAX - 1);
    tally_free(&tally);
}

TEST(a_tally_follows_only_so_many_keys_in_all)
{
    struct tally tally;
    struct sample sample;
    tally_init(&tally);
    for (uint64_t i = 0; i <= TALLY_KEYS_MAX; i++) {
        struct record *record = sample_make(&sample, i);
        record->labels.caller = record->key;
        struct total *total = tally_get(&tally, &record->labels, SAMPLE_START_MS);
        tally_refuse_key(&tally, total, record->key, 1);
        assert_int_equal(total->refused_keys.count, i < TALLY_KEYS_MAX);
    }
    tally_free(&tally);
}

/* The sanitizers judge the reading of what is accepted. */
TEST(a_mangled_payload_is_refused_or_safe_to_read)
{
    struct batch_writer writer = {0};
    struct buf bytes = {0};
    struct rng rng = {2};
    struct sample sample;
    for (size_t i = 0; i < 20; i++) {
        make_varied(&sample, i, &rng);
        batch_writer_add(&writer, &sample.record);
    }
    batch_writer_encode(&writer, NULL, &(Journal__Batch)JOURNAL__BATCH__INIT, &bytes);
    buf_drop(&bytes, FRAME_HEADER_SIZE);

    size_t refused = 0;
    struct buf copied = {0};
    for (size_t i = 0; i < 8 * bytes.len; i++) {
        ((uint8_t *)bytes.data)[i / 8] ^= (uint8_t)(1U << i % 8);
        Journal__Batch *batch = batch_decode(buf_str(&bytes));
        ((uint8_t *)bytes.data)[i / 8] ^= (uint8_t)(1U << i % 8);
        refused += !batch;
        struct batch_reader reader = {.batch = batch};
        for (uint32_t size;
             batch && batch->version == BATCH_VERSION && (size = batch_reader_next_run(&reader));) {
            buf_add(&copied, reader.units[reader.record.labels.unit_count - 1]);
            for (; size; size--) {
                batch_reader_next_decision(&reader);
                buf_add(&copied, reader.record.key);
            }
        }
        journal__batch__free_unpacked(batch, NULL);
    }
    assert_in_range(refused, 100, 8 * bytes.len - 100);
    buf_free(&copied);
    buf_free(&bytes);
    batch_writer_free(&writer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_decision_reads_back_as_it_was_written),
        cmocka_unit_test(totals_move_from_one_tally_to_another),
        cmocka_unit_test(a_total_follows_its_first_keys_and_its_sums_do_not_wrap),
        cmocka_unit_test(a_tally_follows_only_so_many_keys_in_all),
        cmocka_unit_test(a_mangled_payload_is_refused_or_safe_to_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
