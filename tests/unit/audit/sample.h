/* Made-up decisions. */
#pragma once

#include "audit/record.h"

#define SAMPLE_START_MS INT64_C(1800000000000) /* on a whole minute */

/* A record with room for what it points to. */
struct sample {
    struct record record;
    uint8_t id[RECORD_ID_SIZE];
    uint64_t costs[2];
    char key[24];
};

/* An allowed decision of "llm", for 1 request and 10 tokens, whose id and key hold `serial`. */
struct record *sample_make(struct sample *sample, uint64_t serial);
struct record *sample_refuse(struct record *record);
