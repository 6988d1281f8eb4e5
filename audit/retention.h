/* How long PostgreSQL keeps the audit. */
#pragma once

#include "base/postgres.h"

#define RETENTION_DECISIONS_DEFAULT "35d"

/* 0 keeps them for ever. */
struct retention {
    int64_t decisions_ms; /* and with them, the most refused keys */
    int64_t counts_ms;
};

/* Removes some of what is too old; `*finished` says whether that was all of it. */
bool retention_apply(struct postgres *postgres, const struct retention *retention, bool *finished,
                     struct error *error);
