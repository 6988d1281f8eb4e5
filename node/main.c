#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "node/cli/commands.h"
#include "node/cli/flags.h"
#include "node/cli/policy_commands.h"
#include "node/http/json.h"

static const struct command {
    const char *name;
    command_fn *run;
    const char *summary;
} commands[] = {
    {"node", command_node, "serve checks"},
    {"check", command_check, "ask a node whether a call is allowed"},
    {"settle", command_settle, "report what a call really cost, and free its leases"},
    {"renew", command_renew, "extend a call's leases"},
    {"pause", command_pause, "stop a client's calls for a time"},
    {"status", command_status, "show the state of a node, or of its cluster"},
    {"validate", command_validate, "check a policy file, and show each node's share"},
    {"keys", command_keys, "make, list and revoke API keys"},
    {"clients", command_clients, "show and change clients on a running cluster"},
    {"apply", command_apply, "store a policy file in PostgreSQL, atomically"},
    {"forget", command_forget, "drop a node that is gone for good from the roster"},
    {"worker", command_worker, "ship a node's journal to PostgreSQL"},
    {"export", command_export, "write a month of usage as CSV or JSON"},
};

static void print_usage(FILE *out)
{
    (void)fputs("Usage: sentinel COMMAND [OPTIONS]\n\n"
                "A clustered rate limiter that keeps limiting when Redis is away.\n\n"
                "Commands:\n",
                out);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        (void)fprintf(out, "  %-10s%s\n", commands[i].name, commands[i].summary);
    (void)fputs("\n'sentinel COMMAND --help' describes one, and 'sentinel --version' prints the "
                "version.\n",
                out);
}

static int run(int argc, char **argv)
{
    if (argc < 1) {
        print_usage(stderr);
        return EXIT_USAGE;
    }
    if (!strcmp(argv[0], "--version")) {
        (void)puts("sentinel " SENTINEL_VERSION);
        return EXIT_SUCCESS;
    }
    if (!strcmp(argv[0], "--help") || !strcmp(argv[0], "-h") || !strcmp(argv[0], "help")) {
        print_usage(stdout);
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (!strcmp(argv[0], commands[i].name))
            return commands[i].run(argc, argv);
    return command_fail(EXIT_USAGE, "unknown command \"%s\"\nTry 'sentinel --help'.", argv[0]);
}

int main(int argc, char **argv)
{
    /* A peer that hangs up, or a file at its size limit, is an error for the writer to handle. */
    (void)signal(SIGXFSZ, SIG_IGN);
    (void)signal(SIGPIPE, SIG_IGN);
    if (sodium_init() < 0)
        return command_fail(EXIT_FAILURE, "cannot initialise libsodium");
    http_json_init();

    int status = run(argc - 1, argv + 1);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == EXIT_SUCCESS)
        return command_fail(EXIT_USAGE, "cannot write to standard output");
    return status;
}
