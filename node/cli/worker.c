#include "audit/worker.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "node/cli/commands.h"
#include "node/cli/flags.h"

int command_worker(int argc, char **argv)
{
    struct worker_options options = {0};
    uint64_t parent = 0;
    const struct flag flags[] = {
        {"postgres", "URL", "the database", .secret = &options.postgres_url},
        {"state-dir", "DIR", "the node's state directory", .variable = true,
         .text = &options.state_dir},
        {"keep-decisions", "DURATION", "how long rows are kept; 0 for ever",
         RETENTION_DECISIONS_DEFAULT, .variable = true,
         .duration_ms = &options.retention.decisions_ms},
        {"keep-counts", "DURATION", "how long counts are kept; 0 for ever", "0", .variable = true,
         .duration_ms = &options.retention.counts_ms},
        {"once", NULL, "ship what is there and exit; with status 1 if that fails",
         .on = &options.once},
        {"parent", "PID", "stop when this process, the worker's parent, ends", .number = &parent},
        {0},
    };
    struct command_line line = {
        .usage = "worker --postgres URL --state-dir DIR [OPTIONS]",
        .about = "Ships a node's journal to PostgreSQL. A node runs its own, unless it is given\n"
                 "--no-worker. A second one on the same directory does no harm.\n\n"
                 "To save the records of a node that will not start again:\n"
                 "  sentinel worker --once --postgres URL --state-dir DIR",
        .flags = flags,
    };
    flags_parse(&line, argc, argv);
    if (!options.postgres_url || !options.state_dir)
        flags_reject(&line, "--postgres and --state-dir are required");

    /* The parent may have ended before we asked to be told. */
    if (parent && (prctl(PR_SET_PDEATHSIG, SIGTERM) < 0 || (uint64_t)getppid() != parent))
        options.once = true;

    struct error error;
    if (!worker_run(&options, &error))
        return command_fail(EXIT_FAILURE, "records stay in the journal: %s", error.message);
    return EXIT_SUCCESS;
}
