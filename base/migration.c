#include "base/migration.h"

/* The number is "sentinel" in ASCII. One lock serves all components, as they share the schema. */
static const char lock_sql[] = "SELECT pg_advisory_xact_lock(x'73656e74696e656c'::bigint)";

/* IF NOT EXISTS would need the right to create schemas even when this one has been provided. */
static const char bootstrap_sql[] =
    "DO $$ BEGIN"
    "  IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'sentinel') THEN"
    "    CREATE SCHEMA sentinel;"
    "  END IF;"
    "END $$;"
    "CREATE TABLE IF NOT EXISTS sentinel.migrations ("
    "  component text, version integer, applied_at timestamptz NOT NULL DEFAULT now(),"
    "  PRIMARY KEY (component, version))";

/* Another encoding would refuse some of the text that callers send. */
static bool check_encoding(struct postgres *postgres, struct error *error)
{
    PGresult *result = postgres_query(postgres, "SHOW server_encoding", NO_PARAMS, error);
    if (!result)
        return false;
    struct str name = postgres_text(result, 0, 0);
    bool ok = str_equal(name, STR("UTF8")) || str_equal(name, STR("SQL_ASCII")) ||
              error_set(error, "the database's encoding is %s, and must be UTF8", name.data);
    PQclear(result);
    return ok;
}

/* How many steps have run. */
static bool read_version(struct postgres *postgres, const struct migration *migration,
                         size_t *version, struct error *error)
{
    *version = 0;
    PGresult *result = postgres_query(
        postgres, "SELECT max(version) FROM sentinel.migrations WHERE component = $1",
        PARAMS(migration->component), error);
    if (!result)
        return strcmp(postgres_sqlstate(postgres), "42P01") == 0; /* no such table yet */
    *version = (size_t)postgres_integer(result, 0, 0);
    PQclear(result);
    return *version <= migration->step_count ||
           error_set(error,
                     "the %s tables in PostgreSQL are at version %zu, but this release knows only "
                     "version %zu: upgrade Sentinel",
                     migration->component, *version, migration->step_count);
}

static bool run_missing_steps(struct postgres *postgres, void *context, struct error *error)
{
    const struct migration *migration = context;
    size_t version;
    if (!check_encoding(postgres, error) || !postgres_run(postgres, lock_sql, NO_PARAMS, error) ||
        !postgres_run(postgres, bootstrap_sql, NO_PARAMS, error) ||
        !read_version(postgres, migration, &version, error))
        return false;
    for (; version < migration->step_count; version++) {
        struct postgres_number next = postgres_number((int64_t)version + 1);
        if (!postgres_run(postgres, migration->steps[version], NO_PARAMS, error) ||
            !postgres_run(postgres, "INSERT INTO sentinel.migrations VALUES ($1, $2)",
                          PARAMS(migration->component, next.text), error))
            return error_wrap(error, "cannot bring the %s tables to version %s",
                              migration->component, next.text);
    }
    return true;
}

bool migration_apply(struct postgres *postgres, const struct migration *migration,
                     struct error *error)
{
    struct migration context = *migration;
    size_t version;
    return read_version(postgres, migration, &version, error) &&
           (version == migration->step_count ||
            postgres_transaction(postgres, run_missing_steps, &context, error));
}
