#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "node/cli/flags.h"
#include "simulations/commands.h"

static const char usage[] = "Usage: sentinel-sim COMMAND [OPTIONS]\n\n"
                            "Shows what a Sentinel cluster does when things fail.\n\n"
                            "Commands:\n"
                            "  run       play a scenario file\n"
                            "  explore   search random scenarios for a broken promise\n"
                            "  gossip    measure membership at a given size\n\n"
                            "'sentinel-sim COMMAND --help' describes one.\n";

static int run(int argc, char **argv)
{
    const char *name = argc ? argv[0] : "";
    if (!strcmp(name, "run"))
        return command_run(argc, argv);
    if (!strcmp(name, "explore"))
        return command_explore(argc, argv);
    if (!strcmp(name, "gossip"))
        return command_gossip(argc, argv);
    if (!strcmp(name, "--version")) {
        (void)puts("sentinel-sim " SENTINEL_VERSION);
        return EXIT_SUCCESS;
    }
    bool wants_help = !strcmp(name, "--help") || !strcmp(name, "-h") || !strcmp(name, "help");
    if (argc && !wants_help)
        return command_fail(EXIT_USAGE, "unknown command \"%s\"\nTry 'sentinel-sim --help'.", name);
    (void)fputs(usage, wants_help ? stdout : stderr);
    return wants_help ? EXIT_SUCCESS : EXIT_USAGE;
}

int main(int argc, char **argv)
{
    if (sodium_init() < 0)
        return command_fail(EXIT_USAGE, "cannot initialise libsodium");
    /* The nodes' lines would bear neither their names nor the virtual time. */
    log_set_level(LOG_LEVEL_OFF);

    int status = run(argc - 1, argv + 1);
    if (fflush(stdout) != 0 || ferror(stdout))
        return command_fail(EXIT_USAGE, "cannot write to standard output");
    return status;
}
