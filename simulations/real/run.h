/* Runs a scenario on real processes: nodes, Redis, PostgreSQL and HAProxy. */
#pragma once

#include "simulations/record.h"

/* NULL if the scenario has a fault that this cannot produce, or if the run could not be made.
 * `origin_ms` is set to when time 0 was. It returns inside the sandbox: see sandbox.h. */
struct record *real_run(const struct scenario *scenario, int64_t *origin_ms, struct error *error);
