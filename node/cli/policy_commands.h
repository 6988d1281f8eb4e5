/* The commands about clients and keys, and what they share. */
#pragma once

#include "node/cli/remote.h"

command_fn command_validate, command_keys, command_clients, command_apply;

/* One of a command's actions, such as the "list" of `sentinel keys list`. */
struct action {
    const char *name; /* NULL ends a table */
    command_fn *run;
    const char *summary;
};

/* Runs the action that argv[1] names; without one, the first. */
int actions_run(const struct action *actions, int argc, char **argv);

/* The string in a reply's field; "-" if there is none. */
const char *reply_text(const json_t *object, const char *field);
void print_json(const json_t *json);
/* Briefly, and as JSON, which escapes control characters. */
void print_value(const char *prefix, const json_t *value);

/* Calls `print` for each item of the list `field`, on every page of `target`, which has a query.
 * With no `print`, prints all the items as JSON. Returns the exit status. */
int print_pages(const struct remote *remote, const char *target, const char *field,
                void (*print)(const json_t *item));

/* Sends a write in the user's name, and warns of any node that did not confirm it. */
json_t *send_change(const struct remote *remote, struct remote_call call, struct error *error);
/* One entry of a reply's "changes", with the fields that differ. */
void print_change(json_t *change);
/* Prints and releases what send_change() returned, or else its error. Returns the exit status. */
int report_change(json_t *reply, bool as_json, const struct error *error);
/* A whole action that deletes `prefix` + its operand. */
int run_removal(const char *usage, const char *about, const char *prefix, int argc, char **argv);
