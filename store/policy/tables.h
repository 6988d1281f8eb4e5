/* Clients and keys in PostgreSQL. Every call blocks; none needs a session of its own.
 *
 * A write is one numbered version, which logs what it changed. A node polls for the newest version,
 * replays the log since its own, and reports how far it has come. Each version also has a random
 * stamp: a node whose version is not there with the same stamp (the database was restored, or the
 * log has been trimmed) reads everything afresh. */
#pragma once

#include "base/buf.h"
#include "base/postgres.h"
#include "store/policy/entries.h"

enum {
    TABLES_VERSIONS_KEPT = 100000,
    TABLES_SILENCE_MS = 10000,    /* after which a node is taken for dead */
    TABLES_SHOWN_MAX = 64 * 1024, /* the history shows a longer document as "omitted" */
};

/* For postgres_options.prepare. */
bool tables_migrate(struct postgres *postgres, struct error *error);

/* A zeroed one precedes everything. */
struct tables_position {
    int64_t version;
    char stamp[sizeof "00000000-0000-0000-0000-000000000000"];
};

/* Advances `position` to the newest version, and adds to `entries` what `node` needs to get there.
 */
bool tables_read(struct postgres *postgres, const char *node, struct tables_position *position,
                 struct entries *entries, struct error *error);

/* Records that `node` is alive and has come to `position`, and the last version of which it had to
 * refuse a part. */
bool tables_report(struct postgres *postgres, const char *node,
                   const struct tables_position *position, int64_t refused_version,
                   struct error *error);
bool tables_sign_off(struct postgres *postgres, const char *node, struct error *error);
/* Drops the nodes that have been silent for TABLES_SILENCE_MS. Only a node that has itself reached
 * PostgreSQL for that long may call it: after an outage, everyone looks dead. */
bool tables_drop_silent(struct postgres *postgres, struct error *error);
/* What the nodes last reported, as {NAME: [version, refused version]}. */
json_t *tables_nodes(struct postgres *postgres, struct error *error);

struct tables_write {
    const char *author, *node;
    /* JSON: a list of {"kind", "name", "document"}, where null removes. A client's keys go with it,
     * unless it is in the next list, of the clients that live on in a policy file. */
    const char *edits;
    const char *file_clients;
    bool prune_clients, prune_keys; /* remove those that `edits` leaves out */
    bool dry_run;
    /* If set, is shown the stored document of the first edit (empty if none), and may veto. */
    bool (*precondition)(struct tables_write *write, struct str current, struct error *error);

    /* Results. */
    int64_t version;    /* the new one; the newest, if nothing was changed */
    struct buf changes; /* JSON: a list of {"kind", "name", "action", "before", "after"} */
    bool conflicts;     /* it failed by passing a cap, or by repeating another key's hash */
};

/* All or nothing, one writer at a time. */
bool tables_write(struct postgres *postgres, struct tables_write *write, struct error *error);

struct tables_history {
    const char *kind, *name; /* NULL for any. A client's history includes its resets. */
    int64_t before_id;
    int64_t count;
};

/* Appends JSON: {"changes": [the newest first], "next": the id to continue before, or null}. */
bool tables_history(struct postgres *postgres, const struct tables_history *query, struct buf *out,
                    struct error *error);
