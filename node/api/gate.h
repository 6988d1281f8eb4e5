/* The way into the engine for every protocol: it holds a request to its caller's key, and finds the
 * client.
 *
 * Those that take `done` return GATE_ACCEPTED, after which it is called exactly once, perhaps at
 * once; or else the HTTP status of the problem in `error`: 400, 403, 404 or 503. */
#pragma once

#include "node/api/route.h"
#include "store/engine.h"

enum { GATE_ACCEPTED = 0 };

struct node;

struct pause_order {
    struct str client, key, caller;
    bool has_key;
    int64_t for_ms;
};

/* Sets `*client` if it returns GATE_ACCEPTED. */
int gate_find_client(const struct node *node, const struct identity *who, struct str name,
                     const struct client **client, struct error *error);

int gate_check(struct node *node, const struct identity *who, struct str client,
               struct check_request *request, decision_fn *done, void *context, int64_t now_us,
               struct error *error);
int gate_amend(struct node *node, const struct identity *who, struct amend_request *request,
               amendment_fn *done, void *context, int64_t now_us, struct error *error);
int gate_pause(struct node *node, const struct identity *who, const struct pause_order *order,
               pause_fn *done, void *context, int64_t now_us, struct error *error);

/* Fills in the error, and returns its HTTP status: 408, 409 or 422. */
int gate_explain_fault(enum check_fault fault, struct error *error);
/* 200; or, for a renewal that failed, 409 or 503 and the error. */
int gate_explain_amendment(const struct amendment *amendment, struct error *error);
/* As the API spells it. */
const char *gate_result_name(enum amend_result result);
