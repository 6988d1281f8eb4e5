/* A connection to PostgreSQL whose calls block, but never past a deadline. It is for one thread at
 * a time; postgres_pool.h keeps it off an event loop.
 *
 * It connects at the first call, and again whenever it has been lost, except within a transaction.
 * Nothing here outlives a transaction on the server, so it works through a transaction pooler;
 * callers must likewise avoid SET, LISTEN, PREPARE and session locks. No error quotes the URL. */
#pragma once

#include <libpq-fe.h>

#include "base/error.h"
#include "base/str.h"

struct postgres;

struct postgres_options {
    const char *url;    /* a URL or "keyword=value" list; borrowed for the connection's life */
    int64_t timeout_ms; /* for connecting, and for each statement; name lookup is the resolver's */
    /* Runs on each new connection before it is used: for migration_apply(). May be NULL. */
    bool (*prepare)(struct postgres *postgres, struct error *error);
};

/* The values of $1, $2..., as text. NULL is SQL's NULL. */
struct postgres_params {
    const char *const *values;
    size_t count;
};

#define PARAMS(...)                                                                                \
    ((struct postgres_params){(const char *const[]){__VA_ARGS__},                                  \
                              sizeof((const char *const[]){__VA_ARGS__}) / sizeof(const char *)})
#define NO_PARAMS ((struct postgres_params){0})

/* Fails only on a malformed URL or a lack of descriptors: it does not connect. */
struct postgres *postgres_open(const struct postgres_options *options, struct error *error);
/* Accepts NULL. */
void postgres_close(struct postgres *postgres);
/* Fails the call in progress and all later ones. Safe from any thread and in a signal handler. */
void postgres_interrupt(struct postgres *postgres);

/* The rows of the last statement, as text, for the caller to PQclear(). Without parameters, `sql`
 * may be several statements, which succeed or fail together. */
PGresult *postgres_query(struct postgres *postgres, const char *sql, struct postgres_params params,
                         struct error *error);
/* The same, when the rows do not matter. */
bool postgres_run(struct postgres *postgres, const char *sql, struct postgres_params params,
                  struct error *error);
/* Runs a COPY FROM STDIN, with `data` as all its input. */
bool postgres_copy(struct postgres *postgres, const char *sql, struct str data,
                   struct error *error);
/* Or postgres_run() the COPY, and give its input in parts. The timeout is for all of them. */
bool postgres_copy_part(struct postgres *postgres, struct str data, struct error *error);
bool postgres_copy_end(struct postgres *postgres, struct error *error);

typedef bool postgres_work_fn(struct postgres *postgres, void *context, struct error *error);

/* Runs `work` at READ COMMITTED, and commits if it returns true. The server ends a transaction that
 * stalls for `timeout_ms`, so a frozen process cannot keep its locks. If the connection is lost
 * during the commit, this fails although the work may have been committed. */
bool postgres_transaction(struct postgres *postgres, postgres_work_fn *work, void *context,
                          struct error *error);

/* The SQLSTATE with which the server refused the last failed call; empty if it did not answer. */
const char *postgres_sqlstate(const struct postgres *postgres);
/* Whether that call was refused for a value in it, which it would be again. */
bool postgres_blames_data(const struct postgres *postgres);

/* A cell, borrowed from the result and NUL-terminated. NULL reads as empty, and as 0. */
struct str postgres_text(const PGresult *result, int row, int column);
int64_t postgres_integer(const PGresult *result, int row, int column);

struct postgres_number {
    char text[sizeof "-9223372036854775808"];
};

/* For a parameter. Keep it in a variable, or use it within the one expression. */
struct postgres_number postgres_number(int64_t value);
