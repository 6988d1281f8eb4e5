/* The worker process: ships a journal, keeps it synced, and applies the retention. */
#pragma once

#include "audit/retention.h"

/* How long it goes on shipping after SIGTERM or SIGINT. */
enum { WORKER_STOP_SECONDS = 4 };

struct worker_options {
    const char *postgres_url;
    const char *state_dir;
    struct retention retention;
    bool once; /* return at the journal's end, or at the first failure */
};

/* Takes over the process and its signals, until told to stop. False if it could not ship all. */
bool worker_run(const struct worker_options *options, struct error *error);
