/* Measures gossip alone, in virtual time, at sizes that no scenario reaches. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { SCALE_NODES_MIN = 3, SCALE_NODES_MAX = 2000 };

/* Each time is until the last node knows; -1 if that never came. */
struct scale_figures {
    int64_t formed_ms;   /* from when all start, within a second, each knowing only the first */
    double calm_bytes;   /* sent by each node in a second, as UDP payload */
    double lossy_bytes;  /* the same while packets are lost */
    uint64_t suspicions; /* by any node of any other, during that loss */
    uint64_t false_deaths;
    int64_t detected_ms; /* from the crash of one */
    int64_t healed_ms;   /* from the end of a split, whose halves had given each other up */
};

struct scale_figures scale_measure(size_t nodes, uint64_t seed, unsigned loss_percent,
                                   int64_t lossy_ms);
