/* What the fuzz targets share. A target fails by crashing: in a sanitizer, or on an assertion. */
#pragma once

#include <assert.h>

#include "base/buf.h"
#include "store/policy_file.h"

/* Where every run starts: 2027-01-15, 08:00 UTC. */
#define FUZZ_START_US INT64_C(1800000000000000)

/* Each target defines this. */
void fuzz_one(struct str input);
/* As libFuzzer calls it. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* What clock_now_us() returns in a target. */
extern int64_t fuzz_now_us;

/* An input is pieces with a line of "--" between them. Removes the first, and returns a copy that
 * lasts until the next call, in a block of its own so that ASan sees a read past its end. */
struct str fuzz_piece(struct str *rest);
/* Removes the first byte; 0 if there is none. */
uint8_t fuzz_byte(struct str *rest);

/* The clients of policies.yaml, which has every kind of limit. */
const struct catalog *fuzz_clients(void);
