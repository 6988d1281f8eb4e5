#include "node/cli/policy_commands.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buf.h"
#include "store/policy/fields.h"

enum { SHOWN_MAX = 200 }; /* bytes of one value in a diff */

int actions_run(const struct action *actions, int argc, char **argv)
{
    const char *word = argc > 1 ? argv[1] : "-";
    if (!strcmp(word, "--help") || !strcmp(word, "-h")) {
        (void)printf("Usage: sentinel %s [ACTION] [OPTIONS]\n\nActions:\n", argv[0]);
        for (const struct action *action = actions; action->name; action++)
            (void)printf("  %-10s%s\n", action->name, action->summary);
        (void)printf("\n'sentinel %s ACTION --help' describes one. The default is %s.\n", argv[0],
                     actions->name);
        return EXIT_SUCCESS;
    }
    if (word[0] == '-')
        return actions->run(argc, argv);
    for (const struct action *action = actions; action->name; action++)
        if (!strcmp(word, action->name))
            return action->run(argc - 1, argv + 1);
    return command_fail(EXIT_USAGE, "unknown action \"%s\"\nTry 'sentinel %s --help'.", word,
                        argv[0]);
}

const char *reply_text(const json_t *object, const char *field)
{
    const char *text = json_string_value(json_object_get(object, field));
    return text ? text : "-";
}

void print_json(const json_t *json)
{
    json_dumpf(json, stdout,
               JSON_INDENT(2) | JSON_SORT_KEYS | JSON_REAL_PRECISION(FIELDS_FRACTION_DIGITS));
    (void)putchar('\n');
}

int print_pages(const struct remote *remote, const char *target, const char *field,
                void (*print)(const json_t *item))
{
    json_t *items = json_array();
    struct buf next = {0};
    struct error error;
    buf_printf(&next, "%s", target);
    bool ok = true;
    while (ok && next.len) {
        json_t *page = remote_call(remote, &(struct remote_call){.target = next.data}, &error);
        ok = page != NULL;
        json_array_extend(items, json_object_get(page, field));
        next.len = 0;
        if (json_is_string(json_object_get(page, "next")))
            buf_printf(&next, "%s&after=%s", target, reply_text(page, "next"));
        json_decref(page);
    }
    if (ok && !print)
        print_json(items);
    for (size_t i = 0; ok && print && i < json_array_size(items); i++)
        print(json_array_get(items, i));
    json_decref(items);
    buf_free(&next);
    return ok ? EXIT_SUCCESS : command_fail(EXIT_FAILURE, "%s", error.message);
}

json_t *send_change(const struct remote *remote, struct remote_call call, struct error *error)
{
    const struct passwd *user = getpwuid(getuid());
    struct buf headers = {0};
    buf_printf(&headers, "%sSentinel-Author: %s\r\n", call.headers ? call.headers : "",
               user ? user->pw_name : "");
    call.headers = headers.data;
    json_t *reply = remote_call(remote, &call, error);
    buf_free(&headers);

    json_t *late = json_object_get(json_object_get(reply, "nodes"), "unconfirmed");
    for (size_t i = 0; i < json_array_size(late); i++)
        command_fail(EXIT_SUCCESS, "warning: the node %.*s has not confirmed the change",
                     STR_ARG(value_text(json_array_get(late, i))));
    return reply;
}

void print_value(const char *prefix, const json_t *value)
{
    struct str text = value_dump(value);
    (void)printf("%s%.*s%s", prefix, SHOWN_MAX, text.data, text.len > SHOWN_MAX ? "..." : "");
    free((char *)text.data);
}

static void print_difference(struct buf *path, json_t *before, json_t *after);

static void print_field_differences(struct buf *path, json_t *before, json_t *after)
{
    json_t *names = json_copy(before);
    json_object_update(names, after);
    size_t start = path->len;
    const char *name;
    json_t *ignored;
    json_object_foreach (names, name, ignored) {
        json_t *string = json_string(name);
        struct str quoted = value_dump(string);
        buf_printf(path, "%s%.*s", start ? "." : "", (int)quoted.len - 2, quoted.data + 1);
        free((char *)quoted.data);
        json_decref(string);
        print_difference(path, json_object_get(before, name), json_object_get(after, name));
        path->len = start;
    }
    json_decref(names);
}

/* Either may be NULL, for a value that was added or removed. */
static void print_difference(struct buf *path, json_t *before, json_t *after)
{
    size_t start = path->len;
    if (json_is_object(before) && json_is_object(after)) {
        print_field_differences(path, before, after);
    } else if (json_is_array(before) && json_is_array(after)) {
        for (size_t i = 0; i < MAX(json_array_size(before), json_array_size(after)); i++) {
            buf_printf(path, "[%zu]", i);
            print_difference(path, json_array_get(before, i), json_array_get(after, i));
            path->len = start;
        }
    } else if (!json_equal(before, after)) {
        (void)printf("    %c %.*s:", !before ? '+' : !after ? '-' : '~', STR_ARG(buf_str(path)));
        if (before)
            print_value(" ", before);
        if (after)
            print_value(before ? " -> " : " ", after);
        (void)putchar('\n');
    }
}

void print_change(json_t *change)
{
    const char *action = reply_text(change, "action");
    json_t *after = json_object_get(change, "after");
    bool is_update = !strcmp(action, "update");
    (void)printf("%s %s %s", action,
                 strcmp(action, "reset") ? reply_text(change, "kind") : "client",
                 reply_text(change, "name"));
    if (!is_update && json_is_object(after))
        print_value(" ", after);
    (void)putchar('\n');
    struct buf path = {0};
    if (is_update)
        print_difference(&path, json_object_get(change, "before"), after);
    buf_free(&path);
}

static void print_outcome(const json_t *reply)
{
    const json_t *changes = json_object_get(reply, "changes");
    const json_t *nodes = json_object_get(reply, "nodes");
    size_t applied = json_array_size(json_object_get(nodes, "applied"));
    for (size_t i = 0; i < json_array_size(changes); i++)
        print_change(json_array_get(changes, i));
    if (changes && !json_array_size(changes))
        (void)puts("nothing to change");
    else if (!nodes)
        (void)puts("dry run: nothing was changed");
    else
        (void)printf("in force on %zu of %zu nodes\n", applied,
                     applied + json_array_size(json_object_get(nodes, "unconfirmed")));
}

int report_change(json_t *reply, bool as_json, const struct error *error)
{
    if (!reply)
        return command_fail(EXIT_FAILURE, "%s", error->message);
    if (as_json)
        print_json(reply);
    else
        print_outcome(reply);
    json_decref(reply);
    return EXIT_SUCCESS;
}

int run_removal(const char *usage, const char *about, const char *prefix, int argc, char **argv)
{
    bool as_json;
    struct remote remote;
    const struct flag flags[] = {
        {"json", NULL, "print the answer as the API gives it", .on = &as_json},
        {0},
    };
    struct command_line line = {
        .usage = usage,
        .about = about,
        .flags = flags,
        .common_flags = remote_flags(&remote, REMOTE_ADMIN),
        .operands_min = 1,
        .operands_max = 1,
    };
    flags_parse(&line, argc, argv);
    char *target = remote_target(prefix, line.operands[0], "");
    struct error error;
    json_t *reply =
        send_change(&remote, (struct remote_call){.method = "DELETE", .target = target}, &error);
    free(target);
    return report_change(reply, as_json, &error);
}
