/* A visit is a check that is held back: to wait for room, or to look up its idempotency key. It
 * keeps a copy of the request, and makes attempts, each an ordinary check under the policy of the
 * moment, until one gives the answer.
 *
 *     visit.c     its life
 *     line.c      the lines in which visits wait
 *     once.c      idempotency keys
 *
 * Verdicts arrive where the engine may not be called, so each next step is taken from an alarm. */
#pragma once

#include "store/engine/state.h"

struct visit {
    struct list link;
    uint64_t serial;
    decision_fn *done;
    void *context;
    const struct client *client;
    struct check_request request;
    uint64_t costs[POLICY_UNITS_MAX];
    int64_t arrived_us, wait_until_us;
    struct alarm alarm;
    bool busy; /* an attempt or a claim is under way */
    bool cancelled;

    struct line *line;
    struct list in_line; /* unless it is busy */

    enum { ONCE_UNUSED, ONCE_UNCLAIMED, ONCE_CLAIMED_HERE, ONCE_CLAIMED } once;
    struct lane *lane;
    uint8_t digest[MEMO_ID_SIZE];
    uint64_t fingerprint;
    int64_t claim_until_us;
    bool has_twin; /* it has met another's claim */

    char text[];
};

void visits_init(struct visits *visits, struct hash_key secret);
void visits_free(struct engine *engine);
void visit_start(struct engine *engine, const struct client *client,
                 const struct check_request *request, const struct check_terms *terms,
                 decision_fn *done, void *context);
/* Resolves the request under the newest policy that still accepts it. */
void visit_terms(struct engine *engine, struct visit *visit, struct check_terms *terms);
void visit_attempt(struct engine *engine, struct visit *visit);
/* Shows it an attempt's verdict. Returns whether that is its answer, to be delivered. */
bool visit_accepts(struct engine *engine, const struct check *check,
                   const struct decision *decision);
/* Refuses it with no attempt. The decision needs only its verdict and standings. */
void visit_refuse(struct engine *engine, struct visit *visit, struct decision *decision);
/* Delivers its answer, and frees it. */
void visit_finish(struct engine *engine, struct visit *visit, const struct decision *decision);
void visit_fail(struct engine *engine, struct visit *visit, enum check_fault fault);

/* Puts it behind others that wait for the same counters, or refuses it if they will take too long.
 * Returns false if there are none. */
bool line_join(struct engine *engine, struct visit *visit);
/* Takes in an attempt's verdict. Returns whether the visit now waits in a line. */
bool line_hear(struct engine *engine, const struct check *check, const struct decision *decision);
/* Its time is up. */
void line_dismiss(struct engine *engine, struct visit *visit);
void line_leave(struct engine *engine, struct visit *visit);
/* Room may have come free on this counter. */
void line_wake(struct engine *engine, const struct client *client, const struct limit *limit,
               struct str key);

void once_init(struct engine *engine, struct visit *visit, const struct check_terms *terms);
/* Claims the key and sets the visit's alarm, or ends the visit, now or when Redis answers. */
void once_claim(struct engine *engine, struct visit *visit);
/* Remembers the answer, or gives up the claim if it is not one to repeat. */
void once_finish(struct engine *engine, struct visit *visit, const struct decision *decision);
