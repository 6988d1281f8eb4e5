/* Command lines, described by a table from which the parser and --help both follow.
 *
 *     const char *file;
 *     struct command_line line = {
 *         .usage = "validate [OPTIONS] FILE",
 *         .about = "Checks a policy file.",
 *         .flags = (const struct flag[]){{"file", "FILE", "what it is for", .text = &file}, {0}},
 *     };
 *     flags_parse(&line, argc, argv);
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/util.h"

/* A command's entry point: argv[0] is the command's name. Returns the exit status. */
typedef int command_fn(int argc, char **argv);

enum { EXIT_USAGE = 2 };

struct flag {
    const char *name;        /* without dashes; NULL ends a table */
    const char *placeholder; /* for the value in --help, such as "FILE"; NULL for a switch */
    const char *help;
    const char *preset; /* the default, as a user would write it; without one, zero or NULL */
    char letter;        /* its short form, if any */
    bool variable;      /* --a-b is also SENTINEL_A_B, over which the flag wins */

    /* Where the value goes. Exactly one is set, and gives the type. Text lasts until exit. */
    bool *on;
    const char **text;
    const char **secret; /* text that is always a variable too, and that --a-b-file can supply */
    uint64_t *number;
    uint64_t *bytes;
    int64_t *duration_ms;
    struct flag_list *list; /* a flag that may be repeated */

    const char **secret_path; /* if wanted: the file that the secret came from, or NULL */
};

enum { FLAG_LIST_MAX = 16 };

struct flag_list {
    size_t count;
    const char *items[FLAG_LIST_MAX];
};

struct command_line {
    const char *usage; /* what follows the program's name, starting with the command's */
    const char *about; /* for --help: paragraphs and examples, wrapped by hand */
    const struct flag *flags;
    const struct flag *common_flags; /* a second table, such as remote_flags(); may be NULL */
    bool variables;                  /* every flag is also a variable */
    size_t operands_min, operands_max;

    /* Set by flags_parse(): the arguments that are not flags. */
    char **operands;
    size_t operand_count;
};

/* Fills in every flag's value. After --help it exits with 0, and after a mistake with EXIT_USAGE.
 */
void flags_parse(struct command_line *line, int argc, char **argv);
/* Reports a mistake that the table cannot catch, and exits with EXIT_USAGE. */
_Noreturn void flags_reject(const struct command_line *line, const char *format, ...)
    PRINTF_LIKE(2);
/* Prints "PROGRAM: TEXT" on standard error, and returns `status`. */
int command_fail(int status, const char *format, ...) PRINTF_LIKE(2);
