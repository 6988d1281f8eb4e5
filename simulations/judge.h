/* Holds every answer against the promises, knowing only what the callers and the timeline know.
 *
 * It keeps its own books, with its own arithmetic. Where it cannot know a count, because a reply
 * may have been lost or a moment is uncertain, it keeps the least and the most that the count can
 * be. So a violation, which goes to the record, is never the judge's doubt. */
#pragma once

#include "simulations/record.h"
#include "simulations/traffic.h"

struct judge;
/* A check that has been sent. judge_answer() or judge_lose() ends it. */
struct inquiry;

/* `origin_ms` is the scenario's time 0 since the Unix epoch, to which windows are aligned. An event
 * may be observed as much as `slack_ms` after it happens: 0 in virtual time. */
struct judge *judge_new(struct record *record, int64_t origin_ms, int64_t slack_ms);
/* An inquiry that is still open is a violation. */
void judge_free(struct judge *judge);

/* Call as each fault is brought about, with the time at which it was. */
void judge_fault(struct judge *judge, const struct fault *fault, int64_t now_ms);
const struct situation *judge_situation(const struct judge *judge);

struct answer {
    size_t node;
    enum source source;
    enum reason reason;
    bool allowed;
    bool at_once;             /* it certainly was not sent to Redis; false if unknown */
    struct headcount cluster; /* the node's as it decided; zeroed if unknown */
    size_t standing_count;
    struct {
        uint64_t size, remaining;
    } standings[POLICY_LIMITS_MAX]; /* in the order of the limits that apply */
};

struct inquiry *judge_ask(struct judge *judge, const struct arrival *arrival, bool peek,
                          int64_t now_ms);
void judge_answer(struct judge *judge, struct inquiry *inquiry, const struct answer *answer,
                  int64_t now_ms);
/* No answer will come. That is a violation unless a fault has struck the node, or `node` is
 * NODES_MAX because the balancer had none. */
void judge_lose(struct judge *judge, struct inquiry *inquiry, size_t node, int64_t now_ms);

/* Checks a node's count of its peers, if the cluster has been calm for long enough to know it. */
void judge_sample(struct judge *judge, size_t node, const struct sample *sample, int64_t now_ms);
/* The most that the node may spend of a limit of `size` without Redis, whomever it hears. */
uint64_t judge_lone_share(const struct judge *judge, size_t node, const struct client *client,
                          const struct limit *limit, uint64_t size, int64_t now_ms);
/* Whether every node that has started has had the time to charge Redis what it owes. */
bool judge_expects_all_paid(const struct judge *judge, int64_t now_ms);
/* Fills in the flow and key of a check on each counter in turn, then returns false: for a last
 * round of peeks. Start `*cursor` at 0. */
bool judge_next_counter(const struct judge *judge, size_t *cursor, struct arrival *arrival);
