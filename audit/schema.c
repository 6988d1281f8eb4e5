#include "audit/schema.h"

#include "base/migration.h"

extern const struct str audit_schema_1;

bool schema_prepare(struct postgres *postgres, struct error *error)
{
    const char *steps[] = {audit_schema_1.data};
    return migration_apply(postgres, &(struct migration){"audit", steps, COUNT_OF(steps)}, error);
}
