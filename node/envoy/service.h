/* ShouldRateLimit, whichever way it is carried: from Envoy's question to the engine, and from the
 * decision to Envoy's answer. */
#pragma once

#include "node/api/gate.h"
#include "proto/grpc/ratelimit.pb-c.h"
#include "store/envoy/match.h"

/* It borrows from what it was read from. */
struct question {
    struct str domain;
    uint32_t hits; /* 0 stands for 1 */
    int64_t arrived_us, deadline_ms;
    size_t count, entry_count;
    struct descriptor descriptors[MATCH_DESCRIPTORS_MAX];
    struct descriptor_entry entries[MATCH_ENTRIES_MAX];
};

/* Adds a zeroed descriptor, and returns its entries for the caller to fill in. NULL if there is no
 * room, or if `entry_count` is 0. */
struct descriptor_entry *question_add(struct question *question, size_t entry_count,
                                      struct error *error);
/* Gives the last descriptor an override, whose unit is as on the wire. */
bool question_override(struct question *question, uint32_t size, uint64_t unit,
                       struct error *error);

/* What must be kept of a question until it is decided. */
struct inquiry {
    /* Receives the answer, once, perhaps before inquiry_start() returns. It may overwrite or free
     * the inquiry. */
    void (*answered)(void *context, const Rls__Response *response);
    void *context;
    size_t count;
    struct match matches[];
};

static inline size_t inquiry_size(const struct question *question)
{
    return sizeof(struct inquiry) + question->count * sizeof(struct match);
}

/* The caller provides `inquiry`, with its first two fields set. Returns as those of gate.h do. */
int inquiry_start(struct inquiry *inquiry, struct node *node, const struct identity *who,
                  struct question *question, struct error *error);
