/* Runs a scenario in virtual time, on the gossip, the engine and the Lua script that ship. */
#pragma once

#include "simulations/record.h"

/* A midnight, and so the start of every window that divides a day. */
#define VIRTUAL_ORIGIN_MS INT64_C(1814400000000)

/* The same scenario, seed and origin give the same record. */
struct record *virtual_run(const struct scenario *scenario, int64_t origin_ms);
