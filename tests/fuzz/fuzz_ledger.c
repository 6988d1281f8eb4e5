/* The pages of the engine's ledger, behind their checksums: one in each piece. The first byte picks
 * the number of lanes. Whatever was loaded, the engine must serve checks, and save pages that it
 * can load. */
#include "base/bytes.h"
#include "tests/fuzz/workload.h"

/* Redis never answers. */
static void ignore_lane(void *context, size_t lane)
{
    (void)context;
    (void)lane;
}

static void save(void *pages, struct str page)
{
    bytes_add(pages, 4, page.len);
    buf_add(pages, page);
}

void fuzz_one(struct str input)
{
    static const size_t lane_counts[] = {0, 1, SCRIPT_TAGS};
    struct buf pages = {0};
    struct engine_host host = {
        .context = &pages,
        .lane_count = lane_counts[fuzz_byte(&input) % COUNT_OF(lane_counts)],
        .connect = ignore_lane,
        .disconnect = ignore_lane,
        .save = save,
    };
    struct workload workload;
    struct error error;
    workload_open(&workload, host);
    while (input.len)
        engine_load(workload.engine, fuzz_piece(&input), fuzz_now_us, &error);
    workload_set_clients(&workload, fuzz_clients());
    engine_rewrite(workload.engine);
    workload_run(&workload);
    workload_close(&workload);

    int64_t closed_us = fuzz_now_us;
    host.save = NULL;
    workload_open(&workload, host);
    fuzz_now_us = closed_us;
    for (struct bytes_reader reader = {buf_str(&pages), false}; reader.rest.len;) {
        struct str page = bytes_read_some(&reader, bytes_read(&reader, 4));
        assert(engine_load(workload.engine, page, fuzz_now_us, &error));
    }
    workload_close(&workload);
    buf_free(&pages);
}
