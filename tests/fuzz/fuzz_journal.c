/* The audit's journal, as far as the rows and counts for PostgreSQL. The input is read as a segment
 * with damage in it; then each piece is read as a batch whose checksum was right. */
#include "audit/worker/shipment.h"
#include "base/frame.h"
#include "tests/fuzz/fuzz.h"

static void ship(struct shipment *shipment, struct str payload)
{
    Journal__Batch *batch = batch_decode(payload);
    if (!batch)
        return;
    if (batch->version == BATCH_VERSION)
        shipment_add(shipment, batch);
    journal__batch__free_unpacked(batch, NULL);
}

static void ship_segment(struct shipment *shipment, struct str rest)
{
    while (rest.len) {
        struct str payload;
        if (frame_take(&rest, &payload) == FRAME_WHOLE) {
            ship(shipment, payload);
            continue;
        }
        size_t damage = segment_damage(rest);
        assert(damage <= rest.len);
        if (!damage)
            return;
        rest = str_skip(rest, damage);
        shipment->missing = true;
    }
}

void fuzz_one(struct str input)
{
    struct shipment shipment;
    shipment_init(&shipment, &(struct bookmark){0});
    ship_segment(&shipment, input);
    while (input.len)
        ship(&shipment, fuzz_piece(&input));
    shipment_free(&shipment);
}
