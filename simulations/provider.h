/* The judge of calls: traffic that waits, settles, holds leases, retries or pauses, or that has a
 * bucket or a calendar window. It sees what the provider behind the limits would: which calls were
 * let through, when, what they really cost and how long they lasted.
 *
 * It counts each call from the earliest moment at which it can have been decided, with arithmetic
 * of its own, so a violation is never its doubt. Times are on the scenario's clock. */
#pragma once

#include "base/list.h"
#include "simulations/judge.h"

struct provider;

/* Its owner fills in the first part, and keeps it until provider_free(). */
struct outcall {
    struct arrival arrival;
    const struct outcall *repeats; /* for a retry, the call whose answer was lost */
    size_t node;
    int64_t asked_ms;
    int64_t hung_up_ms; /* 0 unless it has */

    struct list waiting;
    size_t settlements;
    uint8_t id[DECISION_ID_SIZE];
    enum source source;
    int64_t began_ms, leased_ms;
    bool is_settled, is_adrift;
};

struct provider *provider_new(struct record *record, const struct judge *judge, int64_t origin_ms);
void provider_free(struct provider *provider);

/* Each provider_ask() is ended by one of the next two. A retry that is decided afresh counts
 * as one more call. */
void provider_ask(struct provider *provider, struct outcall *call);
void provider_answer(struct provider *provider, struct outcall *call,
                     const struct decision *decision, int64_t now_ms);
void provider_lose(struct outcall *call);

/* The result of settling the call, which set `is_settled` when it first asked; or of renewing it,
 * which it asked for at `asked_ms`. */
void provider_amend(struct provider *provider, struct outcall *call,
                    const struct amendment *amendment, int64_t asked_ms);
/* The node has confirmed the pause that `order` asked for, up to `until_ms`. */
void provider_pause(struct provider *provider, const struct outcall *order, bool shared,
                    int64_t now_ms, int64_t until_ms);
