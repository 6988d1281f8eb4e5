#include "tests/unit/audit/sample.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>

struct record *sample_make(struct sample *sample, uint64_t serial)
{
    static const struct str units[] = {{"requests", 8}, {"tokens", 6}};
    *sample = (struct sample){.id = {0xab}, .costs = {1, 10}};
    memcpy(sample->id + 8, &(uint64_t){htobe64(serial)}, 8);
    (void)snprintf(sample->key, sizeof sample->key, "k%" PRIu64, serial);
    sample->record = (struct record){
        .id = sample->id,
        .at_ms = SAMPLE_START_MS,
        .labels = {STR("llm"), STR(""), STR("shared"), units, 2},
        .key = str_from(sample->key),
        .costs = sample->costs,
        .allowed = true,
    };
    return &sample->record;
}

struct record *sample_refuse(struct record *record)
{
    record->allowed = false;
    record->reason = STR("over_limit");
    return record;
}
