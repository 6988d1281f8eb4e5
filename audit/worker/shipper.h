/* Moves a journal to PostgreSQL, one transaction at a time, and removes the segments that are done.
 * It may be killed at any instant, and any number may work on one journal. */
#pragma once

#include "base/postgres.h"

struct shipper;

/* Both are borrowed. */
struct shipper *shipper_new(const char *directory, struct postgres *postgres);
void shipper_free(struct shipper *shipper);

/* Ships from the oldest segment. `*caught_up` says whether that reached the journal's end, as it
 * was at `now_ms`. After a failure, call it again later. */
bool shipper_step(struct shipper *shipper, int64_t now_ms, bool *caught_up, struct error *error);
