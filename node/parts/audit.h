/* The node's side of the audit: it writes decisions to the journal, and keeps a worker running. */
#pragma once

#include <jansson.h>
#include <uv.h>

#include "audit/retention.h"
#include "base/buf.h"
#include "store/check.h"

struct audit;

/* Its text is borrowed until audit_close(). */
struct audit_options {
    const char *node_name;
    const char *state_dir;
    const char *postgres_url;
    const char *key_secret; /* if not NULL, keys are recorded as hashes under it */
    uint64_t journal_max;   /* bytes */
    bool no_worker;
    struct retention retention;
};

struct audit *audit_open(uv_loop_t *loop, const struct audit_options *options, struct error *error);
/* Give it every decision. It ignores peeks. */
void audit_record(struct audit *audit, const struct decision *decision);
/* Give it every settlement, repeats too, and every renewal. */
void audit_record_amendment(struct audit *audit, const struct amendment *amendment);
/* `author` names the key that asked for it. */
void audit_record_pause(struct audit *audit, const struct client *client, struct str key,
                        struct str caller, struct str author, int64_t for_ms);
/* Writes what has been recorded. Call it before any reply is sent; with nothing new it is free. */
void audit_flush(struct audit *audit);

/* Decisions not yet in PostgreSQL, as of a second ago at most. Cheap enough for every turn. */
uint64_t audit_pending(const struct audit *audit);
json_t *audit_status(struct audit *audit);
void audit_metrics(struct audit *audit, struct buf *out);

/* After the last decision: ships what is pending, for five seconds at most. */
void audit_leave(struct audit *audit);
bool audit_has_left(const struct audit *audit);
/* The loop must run once more to free it. */
void audit_close(struct audit *audit);
