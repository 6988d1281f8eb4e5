/* A thread that puts the journal's new bytes on disk twice a second, however slow PostgreSQL is. */
#pragma once

#include "base/error.h"

struct syncer;

/* `directory` is borrowed. */
struct syncer *syncer_start(const char *directory, struct error *error);
/* Syncs once more, and frees it. */
void syncer_stop(struct syncer *syncer);
