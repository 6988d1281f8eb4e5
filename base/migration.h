/* Versioned tables in the schema "sentinel". Each component numbers its own steps, and
 * sentinel.migrations records those that have run. */
#pragma once

#include "base/postgres.h"

struct migration {
    const char *component;
    const char *const *steps; /* SQL scripts; once released, a step never changes */
    size_t step_count;
};

/* Runs the missing steps in one transaction. Any number of processes may call it at once, and when
 * nothing is missing it only reads. Tables from a newer release are refused. */
bool migration_apply(struct postgres *postgres, const struct migration *migration,
                     struct error *error);
