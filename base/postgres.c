#include "base/postgres.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/units.h"

enum { COPY_CHUNK_SIZE = 128 * 1024 };

struct postgres {
    struct postgres_options options;
    PGconn *connection; /* NULL while there is none */
    int interrupt_fd;   /* readable for ever once interrupted */
    int64_t deadline_ms;
    bool in_transaction;
    char sqlstate[sizeof "00000"];
};

/* libpq's own complaints quote the URL, and an unescaped '@' or '/' in a password would put the
 * rest of it in the host or the database's name, which later errors quote. */
static bool check_url(const char *url, struct error *error)
{
    PQconninfoOption *options = PQconninfoParse(url, NULL);
    bool ok = options != NULL;
    for (const PQconninfoOption *option = options; ok && option->keyword; option++) {
        bool is_quoted = !strcmp(option->keyword, "host") || !strcmp(option->keyword, "port") ||
                         !strcmp(option->keyword, "dbname");
        ok = !(is_quoted && option->val && strchr(option->val, '@'));
    }
    PQconninfoFree(options);
    return ok || error_set(error, "the PostgreSQL URL is malformed: write it as "
                                  "postgres://USER:PASSWORD@HOST:PORT/DATABASE, with any of "
                                  "@ / : %% in the password percent-encoded");
}

struct postgres *postgres_open(const struct postgres_options *options, struct error *error)
{
    assert(options->timeout_ms > 0);
    if (!check_url(options->url, error))
        return NULL;
    int interrupt_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (interrupt_fd < 0) {
        error_system(error, "cannot create an event descriptor");
        return NULL;
    }
    struct postgres *postgres = mem_alloc(sizeof *postgres);
    postgres->options = *options;
    postgres->interrupt_fd = interrupt_fd;
    return postgres;
}

static void disconnect(struct postgres *postgres)
{
    PQfinish(postgres->connection);
    postgres->connection = NULL;
}

void postgres_close(struct postgres *postgres)
{
    if (!postgres)
        return;
    disconnect(postgres);
    close(postgres->interrupt_fd);
    free(postgres);
}

void postgres_interrupt(struct postgres *postgres)
{
    (void)eventfd_write(postgres->interrupt_fd, 1);
}

/* Drops the connection, with libpq's account of what broke. */
static bool fail(struct postgres *postgres, struct error *error)
{
    struct str rest = str_from(PQerrorMessage(postgres->connection));
    struct str line = str_split(&rest, '\n');
    error_set(error, "PostgreSQL: %.*s", STR_ARG(line));
    disconnect(postgres);
    return false;
}

/* Waits for `events` on the socket. Giving up drops the connection, as its state is unknown. */
static bool await(struct postgres *postgres, short events, struct error *error)
{
    struct pollfd watched[] = {{.fd = postgres->interrupt_fd, .events = POLLIN},
                               {.fd = PQsocket(postgres->connection), .events = events}};
    int ready;
    do {
        int64_t left_ms = postgres->deadline_ms - clock_now_ms();
        ready = left_ms > 0 ? poll(watched, COUNT_OF(watched), (int)left_ms) : 0;
    } while (ready < 0 && errno == EINTR);

    if (ready < 0)
        error_system(error, "cannot wait for PostgreSQL");
    else if (ready == 0)
        error_set(error, "PostgreSQL did not answer within %s",
                  units_format_duration(postgres->options.timeout_ms).text);
    else if (watched[0].revents)
        error_set(error, "stopped while waiting for PostgreSQL");
    else
        return true;
    disconnect(postgres);
    return false;
}

static void ignore_notice(void *context, const char *message)
{
    (void)context;
    (void)message;
}

static bool dial(struct postgres *postgres, struct error *error)
{
    /* The kernel gives up on a dead host in time for libpq to try the URL's next one. */
    struct postgres_number host_timeout_ms = postgres_number(postgres->options.timeout_ms / 2);
    /* The URL overrides what precedes it, and what follows overrides the URL. */
    const char *keywords[] = {"application_name", "tcp_user_timeout", "dbname", "client_encoding",
                              NULL};
    const char *values[] = {"sentinel", host_timeout_ms.text, postgres->options.url, "UTF8", NULL};
    PGconn *connection = mem_check(PQconnectStartParams(keywords, values, true));
    PQsetNoticeProcessor(connection, ignore_notice, NULL);
    postgres->connection = connection;
    postgres->deadline_ms = clock_now_ms() + postgres->options.timeout_ms;

    for (PostgresPollingStatusType step = PGRES_POLLING_WRITING; step != PGRES_POLLING_OK;
         step = PQconnectPoll(connection)) {
        if (PQstatus(connection) == CONNECTION_BAD)
            return fail(postgres, error);
        if (!await(postgres, step == PGRES_POLLING_READING ? POLLIN : POLLOUT, error))
            return false;
    }
    return PQsetnonblocking(connection, true) == 0 || fail(postgres, error);
}

/* An idle connection has nothing to read, unless the server has said goodbye. */
static bool is_alive(const struct postgres *postgres)
{
    struct pollfd watched = {.fd = PQsocket(postgres->connection), .events = POLLIN};
    return PQstatus(postgres->connection) == CONNECTION_OK && poll(&watched, 1, 0) == 0;
}

/* Readies the connection for one statement, and starts the clock. */
static bool begin_call(struct postgres *postgres, struct error *error)
{
    postgres->sqlstate[0] = '\0';
    if (postgres->in_transaction) {
        if (!postgres->connection)
            return error_set(error, "the connection to PostgreSQL was lost in a transaction");
    } else if (!is_alive(postgres)) {
        disconnect(postgres);
        if (!dial(postgres, error))
            return false;
        if (postgres->options.prepare && !postgres->options.prepare(postgres, error)) {
            disconnect(postgres);
            return false;
        }
    }
    postgres->deadline_ms = clock_now_ms() + postgres->options.timeout_ms;
    return true;
}

static bool receive(struct postgres *postgres, short events, struct error *error)
{
    return await(postgres, events, error) &&
           (PQconsumeInput(postgres->connection) || fail(postgres, error));
}

static bool flush(struct postgres *postgres, struct error *error)
{
    int status;
    while ((status = PQflush(postgres->connection)) == 1)
        if (!receive(postgres, POLLIN | POLLOUT, error))
            return false;
    return status == 0 || fail(postgres, error);
}

/* Passes a good result through, and turns a refusal into an error. */
static PGresult *judge(struct postgres *postgres, PGresult *result, struct error *error)
{
    if (PQresultStatus(result) != PGRES_FATAL_ERROR)
        return result;
    const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    if (sqlstate) {
        (void)snprintf(postgres->sqlstate, sizeof postgres->sqlstate, "%s", sqlstate);
        error_set(error, "PostgreSQL: %s", PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY));
        /* Read-only: after a failover the URL may have led to a standby, and now lead on. */
        if (strcmp(sqlstate, "25006") == 0)
            disconnect(postgres);
    } else {
        fail(postgres, error);
    }
    PQclear(result);
    return NULL;
}

/* Sends what is queued, and reads until the server is ready again or asks for COPY data. */
static PGresult *finish_call(struct postgres *postgres, struct error *error)
{
    if (!flush(postgres, error))
        return NULL;
    PGresult *last = NULL;
    while (PQresultStatus(last) != PGRES_COPY_IN) {
        while (PQisBusy(postgres->connection)) {
            if (!receive(postgres, POLLIN, error)) {
                PQclear(last);
                return NULL;
            }
        }
        PGresult *next = PQgetResult(postgres->connection);
        if (!next)
            break;
        PQclear(last);
        last = next;
    }
    return judge(postgres, last, error);
}

PGresult *postgres_query(struct postgres *postgres, const char *sql, struct postgres_params params,
                         struct error *error)
{
    if (!begin_call(postgres, error))
        return NULL;
    int sent = params.count ? PQsendQueryParams(postgres->connection, sql, (int)params.count, NULL,
                                                params.values, NULL, NULL, 0)
                            : PQsendQuery(postgres->connection, sql);
    if (sent)
        return finish_call(postgres, error);
    fail(postgres, error);
    return NULL;
}

static bool discard(PGresult *result)
{
    bool ok = result != NULL;
    PQclear(result);
    return ok;
}

bool postgres_run(struct postgres *postgres, const char *sql, struct postgres_params params,
                  struct error *error)
{
    return discard(postgres_query(postgres, sql, params, error));
}

bool postgres_copy_part(struct postgres *postgres, struct str data, struct error *error)
{
    while (data.len) {
        size_t len = MIN(data.len, COPY_CHUNK_SIZE);
        if (PQputCopyData(postgres->connection, data.data, (int)len) != 1)
            return fail(postgres, error);
        if (!flush(postgres, error))
            return false;
        data = str_skip(data, len);
    }
    return true;
}

bool postgres_copy_end(struct postgres *postgres, struct error *error)
{
    if (PQputCopyEnd(postgres->connection, NULL) != 1)
        return fail(postgres, error);
    return discard(finish_call(postgres, error));
}

bool postgres_copy(struct postgres *postgres, const char *sql, struct str data, struct error *error)
{
    return postgres_run(postgres, sql, NO_PARAMS, error) &&
           postgres_copy_part(postgres, data, error) && postgres_copy_end(postgres, error);
}

static void roll_back(struct postgres *postgres)
{
    char sqlstate[sizeof postgres->sqlstate];
    struct error ignored;
    memcpy(sqlstate, postgres->sqlstate, sizeof sqlstate);
    if (!postgres_run(postgres, "ROLLBACK", NO_PARAMS, &ignored))
        disconnect(postgres);
    memcpy(postgres->sqlstate, sqlstate, sizeof sqlstate);
}

static bool commit(struct postgres *postgres, struct error *error)
{
    /* After a failed statement COMMIT would roll back, and call that a success. */
    assert(PQtransactionStatus(postgres->connection) != PQTRANS_INERROR);
    return postgres_run(postgres, "COMMIT", NO_PARAMS, error);
}

bool postgres_transaction(struct postgres *postgres, postgres_work_fn *work, void *context,
                          struct error *error)
{
    assert(!postgres->in_transaction);
    char begin[256];
    (void)snprintf(begin, sizeof begin,
                   "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = %" PRId64
                   "; SET LOCAL idle_in_transaction_session_timeout = %" PRId64,
                   postgres->options.timeout_ms, postgres->options.timeout_ms);
    if (!postgres_run(postgres, begin, NO_PARAMS, error)) {
        disconnect(postgres);
        return false;
    }
    postgres->in_transaction = true;
    bool ok = work(postgres, context, error);
    if (ok)
        ok = commit(postgres, error);
    else
        roll_back(postgres);
    postgres->in_transaction = false;
    return ok;
}

const char *postgres_sqlstate(const struct postgres *postgres)
{
    return postgres->sqlstate;
}

bool postgres_blames_data(const struct postgres *postgres)
{
    /* The classes "data exception" and "program limit exceeded". */
    return !strncmp(postgres->sqlstate, "22", 2) || !strncmp(postgres->sqlstate, "54", 2);
}

struct str postgres_text(const PGresult *result, int row, int column)
{
    return (struct str){PQgetvalue(result, row, column), (size_t)PQgetlength(result, row, column)};
}

int64_t postgres_integer(const PGresult *result, int row, int column)
{
    return strtoll(PQgetvalue(result, row, column), NULL, 10);
}

struct postgres_number postgres_number(int64_t value)
{
    struct postgres_number number;
    (void)snprintf(number.text, sizeof number.text, "%" PRId64, value);
    return number;
}
