#include "audit/worker/shipper.h"

#include <errno.h>
#include <unistd.h>

#include "audit/journal/progress.h"
#include "audit/worker/shipment.h"
#include "base/frame.h"
#include "base/log.h"
#include "base/mem.h"

/* How often an idle journal tells PostgreSQL that it has nothing unshipped. */
enum { HEARTBEAT_MS = 5000 };

struct shipper {
    const char *directory;
    struct postgres *postgres;
    struct progress progress;
    struct buf bytes;

    /* What we believe of PostgreSQL, until anything goes wrong. */
    bool has_bookmark;
    struct bookmark bookmark;
    int64_t ready_day_ms; /* the start of a day that has its partition, or -1 */

    /* A shipment that fails is halved: it may have been too slow, or hold a bad batch. A batch is
     * bad once it is refused while it stands alone. */
    size_t batches_max;
    uint64_t last_batch_offset, bad_batch_offset; /* no batch starts at 0 */
};

struct shipper *shipper_new(const char *directory, struct postgres *postgres)
{
    struct shipper *shipper = mem_alloc(sizeof *shipper);
    shipper->directory = directory;
    shipper->postgres = postgres;
    shipper->ready_day_ms = -1;
    shipper->batches_max = SIZE_MAX;
    progress_read(directory, &shipper->progress);
    return shipper;
}

void shipper_free(struct shipper *shipper)
{
    buf_free(&shipper->bytes);
    free(shipper);
}

static void forget(struct shipper *shipper)
{
    shipper->has_bookmark = false;
    shipper->ready_day_ms = -1;
    shipper->bad_batch_offset = 0;
}

/* Takes one batch, or one stretch of damage, from the front of `*rest`; or nothing, if only the
 * start of a frame is there. */
static bool take(struct shipper *shipper, struct shipment *shipment, struct str *rest,
                 struct error *error)
{
    uint64_t offset = shipment->to.position.offset;
    struct str start = *rest;
    struct str payload;
    Journal__Batch *batch = NULL;
    if (frame_take(rest, &payload) != FRAME_WHOLE)
        *rest = str_skip(*rest, segment_damage(*rest));
    else if (offset != shipper->bad_batch_offset)
        batch = batch_decode(payload);

    struct str taken = {start.data, start.len - rest->len};
    bool ok = true;
    if (batch && batch->version > BATCH_VERSION) {
        ok = error_set(error, "the journal was written by a newer release: upgrade this worker");
    } else if (batch) {
        shipment_add(shipment, batch);
        shipper->last_batch_offset = offset;
    } else if (taken.len) {
        segment_set_aside(shipper->directory, offset, taken);
        shipment->missing = true;
    }
    journal__batch__free_unpacked(batch, NULL);
    shipment->to.position.offset += taken.len;
    return ok;
}

/* Fills the shipment from the oldest segment. Sets `*whole` if it took all that it could. */
static bool gather(struct shipper *shipper, const struct segment_list *list, int64_t now_ms,
                   struct shipment *shipment, bool *whole, struct error *error)
{
    const struct segment *segment = &list->items[0];
    struct bookmark *to = &shipment->to;
    to->position.offset = MAX(to->position.offset, segment->start.offset);
    if (!segment_read(shipper->directory, segment, to->position.offset, &shipper->bytes, error))
        return false;

    struct str rest = buf_str(&shipper->bytes);
    bool goes_on = true;
    while (goes_on && shipment->batch_count < shipper->batches_max && !shipment_is_full(shipment)) {
        /* We know of one bad batch at a time, so its skipping must not fail with the next. */
        bool skips = to->position.offset == shipper->bad_batch_offset;
        size_t before = rest.len;
        if (!take(shipper, shipment, &rest, error))
            return false;
        *whole = rest.len == before || !rest.len;
        goes_on = !*whole && !skips;
    }

    const struct segment *next = *whole && list->count > 1 ? &list->items[1] : NULL;
    shipment_expect(shipment, next ? next->start.decisions : 0, now_ms);
    if (next) {
        /* What is left is a torn tail: its decisions were never answered. */
        to->position.offset += rest.len;
        to->closed |= next->journal_id != segment->journal_id;
    } else if (*whole && !to->closed) {
        to->until_ms = now_ms;
    }
    return true;
}

static bool is_worth_sending(const struct shipment *shipment)
{
    const struct bookmark *from = &shipment->from;
    const struct bookmark *to = &shipment->to;
    return to->position.offset != from->position.offset ||
           to->position.decisions != from->position.decisions || to->closed != from->closed ||
           llabs(to->until_ms - from->until_ms) >= HEARTBEAT_MS;
}

static bool add_partitions(struct shipper *shipper, const struct shipment *shipment,
                           struct error *error)
{
    const int64_t *days_ms = (const int64_t *)shipment->days_ms.data;
    for (size_t i = 0; i < shipment->days_ms.len / sizeof *days_ms; i++) {
        if (days_ms[i] != shipper->ready_day_ms &&
            !postgres_run(shipper->postgres, "SELECT sentinel.add_day($1)",
                          PARAMS(postgres_number(days_ms[i]).text), error))
            return false;
        shipper->ready_day_ms = days_ms[i];
    }
    return true;
}

static void halve(struct shipper *shipper, const struct shipment *shipment)
{
    if (shipment->batch_count)
        shipper->batches_max = MAX(shipment->batch_count / 2, 1);
}

static void narrow_down(struct shipper *shipper, const struct shipment *shipment,
                        const struct error *refusal)
{
    if (shipper->batches_max > 1) {
        halve(shipper, shipment);
        return;
    }
    log_error("audit: a batch cannot be stored: %s", refusal->message);
    shipper->bad_batch_offset = shipper->last_batch_offset;
    shipper->batches_max = SIZE_MAX;
}

/* `*sent` is false if the same records must be gathered again. */
static bool dispatch(struct shipper *shipper, struct shipment *shipment, bool *sent,
                     struct error *error)
{
    *sent = !is_worth_sending(shipment);
    if (*sent)
        return true;
    if (!add_partitions(shipper, shipment, error))
        return false;
    switch (shipment_commit(shipment, shipper->postgres, error)) {
    case SHIPMENT_COMMITTED:
        shipper->bookmark = shipment->to;
        if (shipment->batch_count == shipper->batches_max)
            shipper->batches_max += shipper->batches_max / 4 + 1;
        *sent = true;
        return true;
    case SHIPMENT_OVERTAKEN:
        forget(shipper);
        return true;
    case SHIPMENT_REFUSED:
        if (shipment->batch_count)
            narrow_down(shipper, shipment, error);
        return shipment->batch_count > 0;
    case SHIPMENT_UNKNOWN:
        halve(shipper, shipment);
        break;
    }
    return false;
}

static bool remove_oldest(struct shipper *shipper, const struct segment_list *list,
                          struct error *error)
{
    char *path = segment_path(shipper->directory, &list->items[0]);
    bool ok = unlink(path) == 0 || errno == ENOENT || error_system(error, "cannot remove %s", path);
    free(path);
    if (ok)
        shipper->progress.kept_offset = list->items[1].start.offset;
    return ok;
}

static bool ship_oldest(struct shipper *shipper, const struct segment_list *list, int64_t now_ms,
                        bool *caught_up, struct error *error)
{
    const struct segment *segment = &list->items[0];
    if (!shipper->has_bookmark || shipper->bookmark.journal_id != segment->journal_id) {
        if (!bookmark_load(&shipper->bookmark, shipper->postgres, segment, error))
            return false;
        shipper->has_bookmark = true;
    }

    struct shipment shipment;
    bool whole = false;
    bool sent;
    shipment_init(&shipment, &shipper->bookmark);
    bool ok = gather(shipper, list, now_ms, &shipment, &whole, error) &&
              dispatch(shipper, &shipment, &sent, error);
    shipment_free(&shipment);
    if (!ok || !sent)
        return ok;

    shipper->progress.shipped = shipper->bookmark.position;
    shipper->progress.until_ms = shipper->bookmark.until_ms;
    if (!whole)
        return true;
    shipper->batches_max = SIZE_MAX;
    *caught_up = list->count == 1;
    return *caught_up || remove_oldest(shipper, list, error);
}

/* Whether another worker has finished the segment while we were at it. */
static bool is_gone(const struct shipper *shipper, const struct segment *segment)
{
    char *path = segment_path(shipper->directory, segment);
    bool gone = access(path, F_OK) < 0 && errno == ENOENT;
    free(path);
    return gone;
}

bool shipper_step(struct shipper *shipper, int64_t now_ms, bool *caught_up, struct error *error)
{
    struct segment_list list;
    bool ok = segment_list(shipper->directory, &list, error);
    *caught_up = ok && !list.count;
    if (list.count) {
        shipper->progress.kept_offset = list.items[0].start.offset;
        if (!ship_oldest(shipper, &list, now_ms, caught_up, error)) {
            forget(shipper);
            ok = is_gone(shipper, &list.items[0]);
        }
    }
    free(list.items);

    shipper->progress.damaged_count = list.damaged_count;
    error_set(&shipper->progress.error, "%s", ok ? "" : error->message);
    progress_write(shipper->directory, &shipper->progress);
    return ok;
}
