/* The schema, and all that reads it. tables_write.c has the rest. */
#include "store/policy/tables.h"

#include <stdio.h>

#include "base/mem.h"
#include "base/migration.h"
#include "base/units.h"

/* Further behind than this, a node reads everything rather than replay the log. */
enum { REPLAYED_VERSIONS_MAX = 1000 };

static const char *const steps[] = {
    "CREATE TABLE sentinel.policies ("
    "  kind text, name text COLLATE \"C\", document json NOT NULL, PRIMARY KEY (kind, name),"
    "  client text GENERATED ALWAYS AS (CASE WHEN kind = 'key' THEN document->>'client' END)"
    "    STORED);"
    "CREATE UNIQUE INDEX ON sentinel.policies ((document->>'hash')) WHERE kind = 'key';"

    "CREATE TABLE sentinel.policy_versions ("
    "  version bigint PRIMARY KEY, stamp uuid NOT NULL DEFAULT gen_random_uuid(),"
    "  at timestamptz NOT NULL DEFAULT clock_timestamp(), author text, node text);"
    "INSERT INTO sentinel.policy_versions (version) VALUES (0);"

    "CREATE TABLE sentinel.policy_changes ("
    "  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, version bigint NOT NULL,"
    "  kind text NOT NULL, name text COLLATE \"C\" NOT NULL, before json, after json,"
    "  action text GENERATED ALWAYS AS (CASE WHEN kind = 'reset' THEN 'reset'"
    "    WHEN before IS NULL THEN 'create' WHEN after IS NULL THEN 'delete' ELSE 'update' END)"
    "    STORED);"
    "CREATE INDEX ON sentinel.policy_changes (version);"
    "CREATE INDEX ON sentinel.policy_changes (name, id);"

    "CREATE TABLE sentinel.policy_nodes ("
    "  node text PRIMARY KEY, version bigint NOT NULL, refused_version bigint NOT NULL,"
    "  seen_at timestamptz NOT NULL)",
};

bool tables_migrate(struct postgres *postgres, struct error *error)
{
    return migration_apply(postgres, &(struct migration){"policies", steps, COUNT_OF(steps)},
                           error);
}

static bool read_newest(struct postgres *postgres, struct tables_position *newest,
                        struct error *error)
{
    PGresult *rows = postgres_query(
        postgres, "SELECT version, stamp FROM sentinel.policy_versions ORDER BY 1 DESC LIMIT 1",
        NO_PARAMS, error);
    if (!rows)
        return false;
    bool found = PQntuples(rows) == 1;
    if (found) {
        newest->version = postgres_integer(rows, 0, 0);
        (void)snprintf(newest->stamp, sizeof newest->stamp, "%s", postgres_text(rows, 0, 1).data);
    }
    PQclear(rows);
    return found || error_set(error, "sentinel.policy_versions has been emptied");
}

static bool can_replay(struct postgres *postgres, const struct tables_position *from,
                       const struct tables_position *to, bool *can, struct error *error)
{
    *can = false;
    if (to->version - from->version > REPLAYED_VERSIONS_MAX)
        return true;
    PGresult *rows = postgres_query(
        postgres, "SELECT FROM sentinel.policy_versions WHERE version = $1 AND stamp::text = $2",
        PARAMS(postgres_number(from->version).text, from->stamp), error);
    if (!rows)
        return false;
    *can = PQntuples(rows) == 1;
    PQclear(rows);
    return true;
}

/* A node does its own resets at once, and a late one would forget spending that came after it. */
static const char replay_sql[] =
    "SELECT kind, name, after FROM sentinel.policy_changes c"
    " WHERE version > $1 AND version <= $2 AND (kind <> 'reset' OR ("
    "   SELECT node <> $3 AND at > now() - $4::interval FROM sentinel.policy_versions"
    "   WHERE version = c.version))"
    " ORDER BY version, id";

static struct duration_text silence(void)
{
    return units_format_duration(TABLES_SILENCE_MS);
}

bool tables_read(struct postgres *postgres, const char *node, struct tables_position *position,
                 struct entries *entries, struct error *error)
{
    struct tables_position newest = {0};
    if (!read_newest(postgres, &newest, error))
        return false;
    if (strcmp(newest.stamp, position->stamp) == 0)
        return true;
    bool replay;
    if (!can_replay(postgres, position, &newest, &replay, error))
        return false;
    /* The whole table may be newer than `newest` by now. The next replay covers all of that again,
     * in one piece, so nothing is seen to go back. */
    PGresult *rows =
        replay ? postgres_query(postgres, replay_sql,
                                PARAMS(postgres_number(position->version).text,
                                       postgres_number(newest.version).text, node, silence().text),
                                error)
               : postgres_query(postgres, "SELECT kind, name, document FROM sentinel.policies",
                                NO_PARAMS, error);
    if (!rows)
        return false;
    entries->whole = !replay;
    for (int i = 0; i < PQntuples(rows); i++)
        entries_add(entries, postgres_text(rows, i, 0), postgres_text(rows, i, 1),
                    postgres_text(rows, i, 2));
    PQclear(rows);
    *position = newest;
    return true;
}

/* A version from another history counts for nothing. The commit does not wait for the disk: a
 * report that a crash loses is made again within a second. */
static const char report_sql[] =
    "INSERT INTO sentinel.policy_nodes"
    " SELECT $1, coalesce((SELECT version FROM sentinel.policy_versions"
    "                      WHERE version = $2 AND stamp::text = $3), -1), $4, now()"
    " FROM set_config('synchronous_commit', 'off', true)"
    " ON CONFLICT (node) DO UPDATE SET version = excluded.version,"
    "   refused_version = excluded.refused_version, seen_at = excluded.seen_at";

bool tables_report(struct postgres *postgres, const char *node,
                   const struct tables_position *position, int64_t refused_version,
                   struct error *error)
{
    return postgres_run(postgres, report_sql,
                        PARAMS(node, postgres_number(position->version).text, position->stamp,
                               postgres_number(refused_version).text),
                        error);
}

bool tables_sign_off(struct postgres *postgres, const char *node, struct error *error)
{
    return postgres_run(postgres, "DELETE FROM sentinel.policy_nodes WHERE node = $1", PARAMS(node),
                        error);
}

bool tables_drop_silent(struct postgres *postgres, struct error *error)
{
    return postgres_run(postgres,
                        "DELETE FROM sentinel.policy_nodes WHERE seen_at < now() - $1::interval",
                        PARAMS(silence().text), error);
}

json_t *tables_nodes(struct postgres *postgres, struct error *error)
{
    PGresult *rows =
        postgres_query(postgres, "SELECT node, version, refused_version FROM sentinel.policy_nodes",
                       NO_PARAMS, error);
    if (!rows)
        return NULL;
    json_t *nodes = mem_check(json_object());
    for (int i = 0; i < PQntuples(rows); i++)
        json_object_set_new(nodes, postgres_text(rows, i, 0).data,
                            json_pack("[II]", (json_int_t)postgres_integer(rows, i, 1),
                                      (json_int_t)postgres_integer(rows, i, 2)));
    PQclear(rows);
    return nodes;
}

#define SHOWN(document)                                                                            \
    "CASE WHEN octet_length(" document "::text) > $5 THEN '\"omitted\"'"                           \
    "     WHEN kind = 'key' THEN (" document "::jsonb - 'hash')::json ELSE " document " END"

static const char history_sql[] =
    "SELECT json_build_object("
    "  'changes', coalesce(json_agg(page ORDER BY id DESC), '[]'),"
    "  'next', CASE WHEN count(*) = $4 THEN min(id) END) "
    "FROM (SELECT id, version,"
    "        to_char(at AT TIME ZONE 'UTC', 'YYYY-MM-DD\"T\"HH24:MI:SS.MS\"Z\"') AS at,"
    "        author, node, kind, name, action,"
    "        " SHOWN("before") " AS before, " SHOWN(
        "after") " AS after"
                 "      FROM sentinel.policy_changes JOIN sentinel.policy_versions USING (version)"
                 "      WHERE ($1::text IS NULL OR (kind = 'key') = ($1 = 'key'))"
                 "        AND ($2::text IS NULL OR name = $2) AND id < $3"
                 "      ORDER BY id DESC LIMIT $4) page";

bool tables_history(struct postgres *postgres, const struct tables_history *query, struct buf *out,
                    struct error *error)
{
    PGresult *rows = postgres_query(
        postgres, history_sql,
        PARAMS(query->kind, query->name, postgres_number(query->before_id).text,
               postgres_number(query->count).text, postgres_number(TABLES_SHOWN_MAX).text),
        error);
    if (!rows)
        return false;
    buf_add(out, postgres_text(rows, 0, 0));
    PQclear(rows);
    return true;
}
