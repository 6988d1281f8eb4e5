/* The audit's tables. */
#pragma once

#include "base/postgres.h"

/* Creates or updates them: the `prepare` of every connection that uses the audit. */
bool schema_prepare(struct postgres *postgres, struct error *error);
