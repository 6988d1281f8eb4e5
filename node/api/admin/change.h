/* One write to the stored policies, from its request to its answer: compiled off the loop, checked
 * against what the file owns, stored, and confirmed by the nodes. */
#pragma once

#include "node/api/admin/common.h"

struct change {
    /* Set by the route. */
    char *name; /* of the one client or key, if it is about one */
    /* On the pool's thread: turns `body` into `wanted`, all of which is then stored. May be NULL.
     */
    bool (*compile)(struct change *change, json_t *body, struct error *error);
    struct policy_file wanted;
    struct tables_write write; /* its options */
    bool must_exist, must_be_new;
    json_t *answer;          /* fields to add to the answer; may be NULL */
    const char *if_unstored; /* what a failure to store it leaves behind; may be NULL */

    struct admin *admin;
    struct http_reply *reply;
    struct buf body, edits, file_clients, headers;
    char *author, *if_match, *if_none_match;
    int status;
    struct postgres_job job;
    struct confirmation confirmation;
};

/* The query parameters that a route takes. Each also takes those before it. */
enum change_parameters { CHANGE_PLAIN, CHANGE_DRY_RUN, CHANGE_PRUNE };

/* NULL, after answering, if nothing can be stored, or the query or a header is wrong. Otherwise one
 * of the next two must follow. */
struct change *change_begin(struct admin *admin, const struct route_call *call,
                            enum change_parameters parameters);
void change_submit(struct change *change);
void change_refuse(struct change *change, int status, const struct error *error);

/* Makes it a change of one client or key, to which If-Match and If-None-Match apply. */
void change_set_subject(struct change *change, struct str name);
/* `name` must have passed policy_check_name(). An empty document removes. */
void change_add_edit(struct change *change, enum entry_kind kind, struct str name,
                     struct str document);
/* Answers a DELETE of one client or key. */
void change_remove(struct admin *admin, const struct route_call *call, enum entry_kind kind);
