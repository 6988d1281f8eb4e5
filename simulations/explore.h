/* Random scenarios, and the search for a short one that fails. */
#pragma once

#include "base/buf.h"

/* Appends the scenario file that the seed stands for. Every third seed has calls. */
void explore_invent(uint32_t seed, struct buf *text);
/* Runs a file that explore_invent() made. Returns the first rule that it breaks, or NULL. */
const char *explore_try(struct str text);
/* Removes every line and field without which the file still breaks `rule`. */
void explore_shrink(struct buf *text, const char *rule);
