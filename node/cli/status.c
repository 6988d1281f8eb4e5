/* `sentinel status`: a node's /status for a person to read, or that of each node in its cluster. */
#include <ctype.h>
#include <stdio.h>
#include <unistd.h>
#include <uv.h>

#include "base/mem.h"
#include "base/units.h"
#include "node/cli/commands.h"
#include "node/cli/remote.h"
#include "node/http/json.h"

enum { COLUMNS_MAX = 10, WATCH_INTERVAL_MS = 1000, PEER_TIMEOUT_MS = 2000 };

struct status_options {
    const char *client;
    bool all, json, watch;
};

/* These three follow a dotted path. What is absent reads as NULL, "-" or 0. */
static json_t *at(json_t *json, const char *path)
{
    for (struct str rest = str_from(path); rest.len;) {
        struct str name = str_split(&rest, '.');
        json = json_object_getn(json, name.data, name.len);
    }
    return json_is_null(json) ? NULL : json;
}

static const char *text_at(json_t *json, const char *path)
{
    const char *text = json_string_value(at(json, path));
    return text ? text : "-";
}

static long long number_at(json_t *json, const char *path)
{
    return json_integer_value(at(json, path));
}

/* Appends `rows`, whose cells are parted by tabs, in aligned columns; and frees them. */
static void add_table(struct buf *out, struct buf *rows)
{
    size_t widths[COLUMNS_MAX] = {0};
    for (struct str rest = buf_str(rows); rest.len;) {
        struct str row = str_split(&rest, '\n');
        for (size_t column = 0; row.len && column < COLUMNS_MAX; column++) {
            size_t width = str_split(&row, '\t').len;
            widths[column] = MAX(widths[column], width);
        }
    }
    for (struct str rest = buf_str(rows); rest.len;) {
        struct str row = str_split(&rest, '\n');
        for (size_t column = 0; row.len && column < COLUMNS_MAX; column++) {
            struct str cell = str_split(&row, '\t');
            buf_printf(out, "%-*.*s", row.len ? (int)widths[column] + 2 : 0, STR_ARG(cell));
        }
        buf_add_char(out, '\n');
    }
    buf_free(rows);
}

/* In the largest unit of which there are at least two. */
static struct duration_text roughly(long long ms)
{
    static const int64_t units_ms[] = {MS_PER_DAY, MS_PER_HOUR, MS_PER_MINUTE};
    int64_t unit_ms = MS_PER_SECOND;
    for (size_t i = 0; i < COUNT_OF(units_ms) && unit_ms == MS_PER_SECOND; i++)
        if (ms >= 2 * units_ms[i])
            unit_ms = units_ms[i];
    return units_format_duration(MAX(ms / unit_ms, 1) * unit_ms);
}

static void add_redis_server(struct buf *rows, json_t *server)
{
    size_t i;
    json_t *lane;
    buf_printf(rows, "\t%s %s", text_at(server, "role"), text_at(server, "address"));
    json_array_foreach (at(server, "lanes"), i, lane) {
        if (at(lane, "tag"))
            buf_printf(rows, " {%s}%s%s", text_at(lane, "tag"),
                       strcmp(text_at(lane, "breaker"), "closed") ? "=open" : "",
                       json_is_true(at(lane, "migrating")) ? "=migrating" : "");
    }
    if (at(server, "error"))
        buf_printf(rows, ": %s", text_at(server, "error"));
    buf_add_char(rows, '\n');
}

static void add_redis(struct buf *rows, json_t *status)
{
    const char *mode = text_at(status, "mode");
    struct duration_text age = roughly(number_at(status, "mode_for_ms"));
    if (!strcmp(mode, "local")) {
        buf_printf(rows, "Mode\tlocal: there is no Redis, so each client has a local share\n");
        return;
    }
    if (!strcmp(mode, "shared"))
        buf_printf(rows, "Mode\tshared for %s: counting in Redis\n", age.text);
    else if (!strcmp(text_at(status, "redis.topology"), "cluster"))
        buf_printf(rows, "Mode\t%s for %s: outage choices apply in the lanes marked open\n", mode,
                   age.text);
    else
        buf_printf(rows, "Mode\t%s for %s: on local shares; fail-closed clients refused: %lld\n",
                   mode, age.text, number_at(status, "clients.fail_closed"));
    buf_printf(rows, "Redis\tbreaker %s; %lld calls, %lld failures, %lld trips\n",
               text_at(status, "redis.breaker"), number_at(status, "redis.calls"),
               number_at(status, "redis.failures"), number_at(status, "redis.breaker_trips"));
    for (size_t i = 0; i < json_array_size(at(status, "redis.servers")); i++)
        add_redis_server(rows, json_array_get(at(status, "redis.servers"), i));
    if (at(status, "redis.last_error"))
        buf_printf(rows, "\tlast error: %s\n", text_at(status, "redis.last_error"));
    if (number_at(status, "recovery.owed"))
        buf_printf(rows, "\t%lld counters have local spending still to charge\n",
                   number_at(status, "recovery.owed"));
}

static void add_member_warnings(struct buf *rows, json_t *status, const char *label)
{
    size_t i;
    json_t *member;
    json_array_foreach (at(status, "cluster.members"), i, member) {
        const char *name = text_at(member, "name");
        const char *state = text_at(member, "state");
        if (!strcmp(state, "dead") || !strcmp(state, "unheard"))
            buf_printf(rows, "%s\t%s is down or cut off\n", label, name);
        else if (!strcmp(state, "registered") && at(status, "cluster.gossip"))
            buf_printf(rows, "%s\t%s reaches Redis, but gossip does not hear it\n", label, name);
    }
}

static void add_warnings(struct buf *rows, json_t *status, const char *label)
{
    static const struct {
        const char *path, *text;
    } warnings[] = {
        {"redis.eviction_policy", "Redis may evict counters; its maxmemory-policy is "},
        {"recovery.restoring", "restoring counts that Redis lost"},
        {"recovery.holding_closed", "refusing fail-closed clients until all nodes have restored"},
        {"table.ledger_error", "local counts would not survive a restart: "},
        {"cluster.gossip.name_conflict", "another node has the same name, at "},
        {"tls.expired", "the certificate has expired"},
        {"tls.error", "the old certificate is still in use: "},
        {"policies.file.error", "a file of policies is not in force: "},
        {"policies.postgres.error", "policies from PostgreSQL may be stale: "},
        {"audit.journal_error", "the audit journal cannot be written: "},
        {"audit.worker_error", "the audit cannot be shipped: "},
    };
    for (size_t i = 0; i < COUNT_OF(warnings); i++) {
        json_t *value = at(status, warnings[i].path);
        if (json_is_true(value) || json_string_length(value))
            buf_printf(rows, "%s\t%s%s\n", label, warnings[i].text,
                       json_is_true(value) ? "" : json_string_value(value));
    }
    add_member_warnings(rows, status, label);
}

static void add_summary(struct buf *out, json_t *status)
{
    struct buf rows = {0};
    buf_printf(&rows, "Node\t%s: %s, up for %s, version %s\n", text_at(status, "node"),
               json_is_true(at(status, "ready")) ? "ready" : "NOT READY",
               roughly(number_at(status, "uptime_ms")).text, text_at(status, "version"));
    add_redis(&rows, status);
    buf_printf(&rows, "Cluster\t%lld live, %lld on the roster\n", number_at(status, "cluster.live"),
               number_at(status, "cluster.roster"));
    buf_printf(&rows, "Checks\t%lld allowed, %lld refused, %lld waiting, %lld held; pauses: %lld\n",
               number_at(status, "checks.allowed"), number_at(status, "checks.refused"),
               number_at(status, "checks.waiting"), number_at(status, "checks.held"),
               number_at(status, "checks.pauses"));
    buf_printf(&rows, "Table\t%lld counters in %lld of %lld MiB\n",
               number_at(status, "table.counters"), number_at(status, "table.bytes") >> 20,
               number_at(status, "table.bytes_max") >> 20);
    buf_printf(&rows, "Policies\tversion %lld; clients: %lld\n",
               number_at(status, "policies.version"), number_at(status, "clients.count"));
    if (json_is_false(at(status, "audit.enabled")))
        buf_printf(&rows, "Audit\toff\n");
    else
        buf_printf(&rows, "Audit\t%lld pending\n", number_at(status, "audit.pending"));
    if (number_at(status, "tls.expires_in_ms") > 0)
        buf_printf(&rows, "TLS\tthe certificate expires in %s\n",
                   roughly(number_at(status, "tls.expires_in_ms")).text);
    add_warnings(&rows, status, "WARNING");
    add_table(out, &rows);
}

static void add_members(struct buf *out, json_t *status)
{
    struct buf rows = {0};
    size_t i;
    json_t *member;
    buf_printf(&rows, "\nMEMBER\tSTATE\tMODE\tBREAKER\tGOSSIP\n");
    json_array_foreach (at(status, "cluster.members"), i, member)
        buf_printf(&rows, "%s\t%s%s\t%s\t%s\t%s\n", text_at(member, "name"),
                   text_at(member, "state"), json_is_true(at(member, "awaited")) ? ", awaited" : "",
                   text_at(member, "mode"), text_at(member, "breaker"), text_at(member, "address"));
    add_table(out, &rows);
}

static void add_shares(struct buf *out, json_t *status)
{
    struct buf rows = {0};
    size_t i, j;
    json_t *client, *limit;
    buf_printf(&rows, "\nCLIENT\tCOUNTING\tLIMIT\tQUOTA\tLOCAL SHARE\tFROM\n");
    json_array_foreach (at(status, "clients.shares"), i, client) {
        if (at(client, "domain"))
            buf_printf(&rows, "%s\t%s\tEnvoy domain\trules: %lld\t-\t-\n", text_at(client, "name"),
                       text_at(client, "counting"), number_at(client, "domain.rules"));
        json_array_foreach (at(client, "limits"), j, limit)
            buf_printf(&rows, "%s\t%s\t%s\t%s\t%lld\t%s\n", text_at(client, "name"),
                       text_at(client, "counting"), text_at(limit, "name"), text_at(limit, "quota"),
                       number_at(limit, "share"), text_at(limit, "derivation"));
    }
    add_table(out, &rows);
    if (at(status, "clients.next_after"))
        buf_printf(out, "These are the first %zu of %lld clients; --client NAME shows any other.\n",
                   i, number_at(status, "clients.count"));
}

static void add_cluster(struct buf *out, json_t *nodes, bool with_shares)
{
    struct buf rows = {0};
    struct buf notes = {0};
    size_t i;
    json_t *node;
    buf_printf(&rows,
               "NODE\tREADY\tMODE\tBREAKER\tLIVE/ROSTER\tPOLICIES\tAUDIT\tALLOWED\tREFUSED\n");
    json_array_foreach (nodes, i, node) {
        const char *name = text_at(node, "node");
        if (at(node, "error")) {
            buf_printf(&rows, "%s\t?\n", name);
            buf_printf(&notes, "%s\t%s\n", name, text_at(node, "error"));
            continue;
        }
        buf_printf(&rows, "%s\t%s\t%s\t%s\t%lld/%lld\t%lld\t%lld\t%lld\t%lld\n", name,
                   json_is_true(at(node, "ready")) ? "yes" : "no", text_at(node, "mode"),
                   text_at(node, "redis.breaker"), number_at(node, "cluster.live"),
                   number_at(node, "cluster.roster"), number_at(node, "policies.version"),
                   number_at(node, "audit.pending"), number_at(node, "checks.allowed"),
                   number_at(node, "checks.refused"));
        add_warnings(&notes, node, name);
    }
    add_table(out, &rows);
    if (notes.len)
        buf_add_char(out, '\n');
    add_table(out, &notes);
    json_array_foreach (nodes, i, node) {
        if (with_shares && !at(node, "error")) {
            buf_printf(out, "\nOn %s:", text_at(node, "node"));
            add_shares(out, node);
        }
    }
}

static json_t *fetch(const struct remote *remote, const char *client, struct error *error)
{
    char *target = remote_target(client ? "/status?client=" : "/status", client, "");
    json_t *status = remote_call(remote, &(struct remote_call){.target = target}, error);
    free(target);
    if (status && !at(status, "node")) {
        json_decref(status);
        error_set(error, "%s did not answer with a node's status",
                  remote->peer ? remote->peer : remote->address);
        return NULL;
    }
    return status;
}

/* A peer's status; or its name, and an "error". */
static json_t *fetch_peer(struct remote remote, json_t *member, const char *client)
{
    const char *name = text_at(member, "name");
    const char *state = text_at(member, "state");
    remote.peer = json_string_value(at(member, "admin"));
    remote.timeout_ms = MIN(remote.timeout_ms, PEER_TIMEOUT_MS);

    struct error error;
    json_t *status = NULL;
    if (strcmp(state, "alive") != 0)
        error_set(&error, "not asked, since its state is \"%s\"", state);
    else if (!remote.peer)
        error_set(&error, "alive, but its admin port is closed to other hosts");
    else
        status = fetch(&remote, client, &error);
    if (status && !strcmp(text_at(status, "node"), name))
        return status;
    if (status)
        error_set(&error, "%s is another node from here", remote.peer);
    json_decref(status);
    return json_pack("{s:s, s:o}", "node", name, "error", http_json_text(error.message));
}

static json_t *fetch_cluster(const struct remote *remote, json_t *first, const char *client)
{
    json_t *nodes = json_array();
    size_t i;
    json_t *member;
    json_array_foreach (at(first, "cluster.members"), i, member)
        json_array_append_new(nodes, json_is_true(at(member, "self"))
                                         ? json_incref(first)
                                         : fetch_peer(*remote, member, client));
    json_decref(first);
    return nodes;
}

static bool describe(struct buf *out, const struct remote *remote,
                     const struct status_options *options, struct error *error)
{
    json_t *status = fetch(remote, options->client, error);
    if (!status)
        return false;
    if (options->all)
        status = fetch_cluster(remote, status, options->client);

    if (options->json) {
        http_json_add(out, status);
        buf_add_char(out, '\n');
    } else if (options->all) {
        add_cluster(out, status, options->client != NULL);
    } else {
        add_summary(out, status);
        add_members(out, status);
        add_shares(out, status);
    }
    json_decref(status);
    return true;
}

/* Errors quote what Redis or a file said, which must not steer the terminal. */
static bool print(struct buf *text)
{
    for (size_t i = 0; i < text->len; i++) {
        int byte = (unsigned char)text->data[i];
        (void)putchar(iscntrl(byte) && byte != '\n' ? '?' : byte);
    }
    buf_free(text);
    return fflush(stdout) == 0;
}

/* Goes on while the node is away, since that is when people watch. */
static int watch(const struct remote *remote, const struct status_options *options)
{
    for (;; uv_sleep(WATCH_INTERVAL_MS)) {
        struct buf text = {0};
        struct error error;
        bool answered = describe(&text, remote, options, &error);
        if (!options->json)
            (void)fputs(isatty(STDOUT_FILENO) ? "\033[H\033[J" : "\n", stdout);
        if (!print(&text))
            return EXIT_FAILURE;
        if (!answered)
            command_fail(EXIT_FAILURE, "%s", error.message);
    }
}

int command_status(int argc, char **argv)
{
    struct status_options options;
    struct remote remote;
    const struct flag flags[] = {
        {"all", NULL, "ask every node of the cluster", .letter = 'a', .on = &options.all},
        {"client", "NAME", "show the shares of this client alone", .text = &options.client},
        {"json", NULL, "print /status; with --all, an array of them", .on = &options.json},
        {"watch", NULL, "ask again every second", .letter = 'w', .on = &options.watch},
        {0},
    };
    struct command_line line = {
        .usage = "status [OPTIONS]",
        .about = "Shows a node's mode and breaker, the members of its cluster with their view of\n"
                 "Redis, and the share of each quota that it may spend alone.\n\n"
                 "  sentinel status --admin 127.0.0.1:9090 --all --watch",
        .flags = flags,
        .common_flags = remote_flags(&remote, REMOTE_ADMIN),
    };
    flags_parse(&line, argc, argv);
    if (options.watch)
        return watch(&remote, &options);

    struct buf text = {0};
    struct error error;
    if (!describe(&text, &remote, &options, &error))
        return command_fail(EXIT_FAILURE, "%s", error.message);
    print(&text);
    return EXIT_SUCCESS;
}
