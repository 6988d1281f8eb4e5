/* Holds the audit tables against what the callers were told. */
#pragma once

#include "base/postgres.h"
#include "simulations/real/callers.h"

/* Gives the database the callers' answers, and returns how many there are; -1 if it cannot. */
int64_t audit_load_answers(struct postgres *postgres, const struct callers *callers,
                           struct error *error);
/* Whether each answer is there exactly once, as it was given, with nothing else but checks whose
 * answers were lost. If not, the error says how they differ. */
bool audit_matches(struct postgres *postgres, const struct callers *callers, struct error *error);
