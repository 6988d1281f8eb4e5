/* A write logs its difference from what is stored, and then applies that log: so the history, the
 * diff of a dry run and what the nodes replay are one thing. */
#include "store/policy/tables.h"

struct attempt {
    struct tables_write *write;
    bool discarded; /* rolled back on purpose */
};

/* Versions must commit in order, or a node could step over one. The number is "policies". */
static const char lock_sql[] = "SELECT pg_advisory_xact_lock(x'706f6c6963696573'::bigint);"
                               "SELECT max(version) FROM sentinel.policy_versions";

static const char current_sql[] =
    "SELECT document FROM sentinel.policies"
    " WHERE kind = $1::json->0->>'kind' AND name = $1::json->0->>'name'";

/* The planner cannot know how long the list of edits is. NOT IN and the subqueries by key cost the
 * same for each edit, whatever it guesses. */
static const char log_sql[] =
    "WITH edits AS MATERIALIZED ("
    "  SELECT kind, name, document AS after,"
    "    (SELECT document FROM sentinel.policies WHERE kind = e.kind AND name = e.name) AS before"
    "  FROM json_to_recordset($2) e (kind text, name text, document json)"
    "), direct AS MATERIALIZED ("
    "  SELECT kind, name, before, after FROM edits WHERE before::text IS DISTINCT FROM after::text"
    "  UNION ALL"
    "  SELECT kind, name, document, NULL FROM sentinel.policies"
    "  WHERE (($3 AND kind = 'client') OR ($4 AND kind = 'key'))"
    "    AND (kind, name) NOT IN (SELECT kind, name FROM edits)"
    "), gone AS MATERIALIZED ("
    "  SELECT name FROM direct WHERE kind = 'client' AND after IS NULL"
    "    AND name NOT IN (SELECT json_array_elements_text($5))"
    "), logged AS ("
    "  INSERT INTO sentinel.policy_changes (version, kind, name, before, after)"
    "  SELECT $1::bigint, * FROM direct"
    "  UNION ALL"
    "  SELECT $1, kind, name, document, NULL FROM sentinel.policies"
    "  WHERE kind = 'key' AND NOT $4 AND EXISTS (SELECT FROM gone)"
    "    AND (client IN (SELECT name FROM gone)) IS TRUE"
    "    AND name NOT IN (SELECT name FROM edits WHERE kind = 'key')"
    "  RETURNING kind, name, action, before, after"
    ") SELECT coalesce(json_agg(logged ORDER BY kind, name), '[]'), count(*),"
    "    count(*) FILTER (WHERE action = 'create') FROM logged";

/* All removals come first, so that two keys can trade hashes. */
static const char remove_sql[] =
    "DELETE FROM sentinel.policies WHERE ctid = ANY (ARRAY("
    "  SELECT (SELECT ctid FROM sentinel.policies WHERE kind = c.kind AND name = c.name)"
    "  FROM sentinel.policy_changes c WHERE version = $1))";

static const char insert_sql[] =
    "WITH versioned AS ("
    "  INSERT INTO sentinel.policy_versions (version, author, node) VALUES ($1, $2, $3)"
    "), trimmed AS ("
    "  DELETE FROM sentinel.policy_versions WHERE version = $1 - $4"
    "), trimmed_too AS ("
    "  DELETE FROM sentinel.policy_changes WHERE version = $1 - $4"
    ") INSERT INTO sentinel.policies (kind, name, document)"
    "  SELECT kind, name, after FROM sentinel.policy_changes"
    "  WHERE version = $1 AND action IN ('create', 'update')";

static const char count_sql[] = "SELECT count(*) FILTER (WHERE kind = 'client'),"
                                "  count(*) FILTER (WHERE kind = 'key') FROM sentinel.policies";

static bool lock(struct postgres *postgres, struct tables_write *write, struct error *error)
{
    PGresult *rows = postgres_query(postgres, lock_sql, NO_PARAMS, error);
    if (!rows)
        return false;
    write->version = postgres_integer(rows, 0, 0);
    PQclear(rows);
    return true;
}

static bool check_precondition(struct postgres *postgres, struct tables_write *write,
                               struct error *error)
{
    if (!write->precondition)
        return true;
    PGresult *rows = postgres_query(postgres, current_sql, PARAMS(write->edits), error);
    bool ok = rows && write->precondition(
                          write, PQntuples(rows) ? postgres_text(rows, 0, 0) : STR(""), error);
    PQclear(rows);
    return ok;
}

static bool check_caps(struct postgres *postgres, struct tables_write *write, struct error *error)
{
    PGresult *rows = postgres_query(postgres, count_sql, NO_PARAMS, error);
    if (!rows)
        return false;
    write->conflicts = postgres_integer(rows, 0, 0) > CATALOG_CLIENTS_MAX ||
                       postgres_integer(rows, 0, 1) > KEYRING_KEYS_MAX;
    PQclear(rows);
    return !write->conflicts || error_set(error, "at most %d clients and %d keys can be stored",
                                          CATALOG_CLIENTS_MAX, KEYRING_KEYS_MAX);
}

static bool apply_log(struct postgres *postgres, struct tables_write *write, const char *version,
                      struct error *error)
{
    if (postgres_run(postgres, remove_sql, PARAMS(version), error) &&
        postgres_run(
            postgres, insert_sql,
            PARAMS(version, write->author, write->node, postgres_number(TABLES_VERSIONS_KEPT).text),
            error))
        return true;
    write->conflicts = strcmp(postgres_sqlstate(postgres), "23505") == 0; /* unique_violation */
    return write->conflicts && error_set(error, "a stored key of another name has the same hash");
}

static bool attempt_write(struct postgres *postgres, void *context, struct error *error)
{
    struct attempt *attempt = context;
    struct tables_write *write = attempt->write;
    if (!lock(postgres, write, error) || !check_precondition(postgres, write, error))
        return false;

    struct postgres_number version = postgres_number(write->version + 1);
    PGresult *rows =
        postgres_query(postgres, log_sql,
                       PARAMS(version.text, write->edits, write->prune_clients ? "true" : "false",
                              write->prune_keys ? "true" : "false", write->file_clients),
                       error);
    if (!rows)
        return false;
    buf_add(&write->changes, postgres_text(rows, 0, 0));
    bool changes = postgres_integer(rows, 0, 1) > 0;
    bool creates = postgres_integer(rows, 0, 2) > 0;
    PQclear(rows);

    if (changes && !apply_log(postgres, write, version.text, error))
        return false;
    if (creates && !check_caps(postgres, write, error))
        return false;
    attempt->discarded = !changes || write->dry_run;
    write->version += !attempt->discarded;
    return !attempt->discarded;
}

bool tables_write(struct postgres *postgres, struct tables_write *write, struct error *error)
{
    struct attempt attempt = {.write = write};
    return postgres_transaction(postgres, attempt_write, &attempt, error) || attempt.discarded;
}
