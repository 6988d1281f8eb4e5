/* `sentinel check`: one check from a shell, with the verdict in the exit status. */
#include <stdio.h>

#include "node/cli/commands.h"
#include "node/cli/remote.h"
#include "node/http/request.h"

enum { EXIT_ALLOWED = 0, EXIT_REFUSED = 1, EXIT_ERROR = 2 };

struct check_options {
    const char *key, *plan, *caller, *request_id;
    struct flag_list keys, costs;
    bool peek, json;
};

static void add_parameter(struct buf *target, const char *name, const char *value)
{
    if (!value)
        return;
    buf_printf(target, "&%s=", name);
    http_add_escaped(target, str_from(value));
}

/* "NAME=VALUE" becomes GROUP.NAME=VALUE, and a bare "VALUE" becomes GROUP=VALUE. */
static void add_group(struct buf *target, const char *group, const struct flag_list *items)
{
    for (size_t i = 0; i < items->count; i++) {
        struct str value = str_from(items->items[i]);
        buf_printf(target, "&%s", group);
        if (strchr(items->items[i], '=')) {
            buf_add_char(target, '.');
            http_add_escaped(target, str_split(&value, '='));
        }
        buf_add_char(target, '=');
        http_add_escaped(target, value);
    }
}

static void spell_target(struct buf *target, const char *client,
                         const struct check_options *options)
{
    buf_add(target, STR("/v1/check?client="));
    http_add_escaped(target, str_from(client));
    add_parameter(target, "key", options->key);
    add_parameter(target, "plan", options->plan);
    add_parameter(target, "caller", options->caller);
    add_parameter(target, "request_id", options->request_id);
    add_parameter(target, "peek", options->peek ? "true" : NULL);
    add_group(target, "keys", &options->keys);
    add_group(target, "cost", &options->costs);
    buf_add_char(target, '\0');
}

static void print_decision(json_t *decision, bool allowed)
{
    const char *reason = json_string_value(json_object_get(decision, "reason"));
    const char *source = json_string_value(json_object_get(decision, "source"));
    json_t *limit = json_object_get(decision, "limit");
    json_t *retry_after_ms = json_object_get(decision, "retry_after_ms");

    (void)fputs(allowed ? "allowed" : "refused", stdout);
    if (reason)
        (void)printf(allowed ? " (in shadow; else %s)" : " (%s)", reason);
    if (limit && source)
        (void)printf(": %lld of %lld left, by the %s count",
                     json_integer_value(json_object_get(decision, "remaining")),
                     json_integer_value(limit), source);
    if (retry_after_ms) {
        long long tenths = (json_integer_value(retry_after_ms) + 99) / 100;
        (void)printf("; retry in %lld.%llds", tenths / 10, tenths % 10);
    }
    (void)putchar('\n');
}

static int report(json_t *decision, const struct remote *remote, bool as_json)
{
    json_t *allowed = json_object_get(decision, "allowed");
    if (!json_is_boolean(allowed))
        return command_fail(EXIT_ERROR, "%s did not answer with a decision", remote->address);
    if (as_json) {
        json_dumpf(decision, stdout, JSON_COMPACT);
        (void)putchar('\n');
    } else {
        print_decision(decision, json_is_true(allowed));
    }
    return json_is_true(allowed) ? EXIT_ALLOWED : EXIT_REFUSED;
}

int command_check(int argc, char **argv)
{
    struct check_options options;
    struct remote remote;
    const struct flag flags[] = {
        {"key", "VALUE", "the key that divides the quota, such as a user", .text = &options.key},
        {"keys", "NAME=VALUE", "a named key; may be repeated", .list = &options.keys},
        {"cost", "[UNIT=]N", "what to spend; may be repeated", .list = &options.costs},
        {"plan", "NAME", "the plan that sets the limits", .text = &options.plan},
        {"caller", "LABEL", "who spends it, for the audit", .text = &options.caller},
        {"request-id", "ID", "recorded in the audit", .text = &options.request_id},
        {"peek", NULL, "decide, but spend nothing", .on = &options.peek},
        {"json", NULL, "print the decision as the API gives it", .on = &options.json},
        {0},
    };
    struct command_line line = {
        .usage = "check [OPTIONS] CLIENT",
        .about = "Spends from a client's quota. Exits with 0 if the call is allowed, 1 if it is\n"
                 "refused, and 2 on any error.\n\n"
                 "  sentinel check bank && ./call-the-bank\n"
                 "  sentinel check llm --cost tokens=1200 --caller reports",
        .flags = flags,
        .common_flags = remote_flags(&remote, REMOTE_CHECKS),
        .operands_min = 1,
        .operands_max = 1,
    };
    flags_parse(&line, argc, argv);

    struct buf target = {0};
    spell_target(&target, line.operands[0], &options);
    struct error error;
    struct remote_call call = {.target = target.data, .also_accept = 429};
    json_t *decision = remote_call(&remote, &call, &error);
    int status = decision ? report(decision, &remote, options.json)
                          : command_fail(EXIT_ERROR, "%s", error.message);
    json_decref(decision);
    buf_free(&target);
    return status;
}
