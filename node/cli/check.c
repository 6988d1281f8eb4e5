/* `sentinel check`: one check from a shell, with the verdict in the exit status. */
#include <inttypes.h>
#include <stdio.h>

#include "node/cli/commands.h"
#include "node/cli/remote.h"
#include "node/http/request.h"

enum { EXIT_ALLOWED = 0, EXIT_REFUSED = 1, EXIT_ERROR = 2 };

struct check_options {
    const char *key, *plan, *caller, *request_id, *idempotency_key;
    struct flag_list keys, costs;
    int64_t wait_ms;
    bool peek, reserve, json;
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
    add_parameter(target, "reserve", options->reserve ? "true" : NULL);
    add_parameter(target, "idempotency_key", options->idempotency_key);
    if (options->wait_ms)
        buf_printf(target, "&wait_ms=%" PRId64, options->wait_ms);
    add_group(target, "keys", &options->keys);
    add_group(target, "cost", &options->costs);
    buf_add_char(target, '\0');
}

static void print_decision(FILE *out, json_t *decision, bool allowed)
{
    const char *reason = json_string_value(json_object_get(decision, "reason"));
    const char *source = json_string_value(json_object_get(decision, "source"));
    json_t *limit = json_object_get(decision, "limit");
    json_t *retry_after_ms = json_object_get(decision, "retry_after_ms");

    (void)fputs(allowed ? "allowed" : "refused", out);
    if (reason)
        (void)fprintf(out, allowed ? " (in shadow; else %s)" : " (%s)", reason);
    if (limit && source)
        (void)fprintf(out, ": %lld of %lld left, by the %s count",
                      json_integer_value(json_object_get(decision, "remaining")),
                      json_integer_value(limit), source);
    if (retry_after_ms) {
        long long tenths = (json_integer_value(retry_after_ms) + 99) / 100;
        (void)fprintf(out, "; retry in %lld.%llds", tenths / 10, tenths % 10);
    }
    (void)fputc('\n', out);
}

static int report(json_t *decision, const struct remote *remote,
                  const struct check_options *options)
{
    json_t *allowed = json_object_get(decision, "allowed");
    if (!json_is_boolean(allowed))
        return command_fail(EXIT_ERROR, "%s did not answer with a decision", remote->address);
    const char *ticket = json_string_value(json_object_get(decision, "ticket"));
    if (options->json) {
        json_dumpf(decision, stdout, JSON_COMPACT);
        (void)putchar('\n');
    } else {
        print_decision(options->reserve ? stderr : stdout, decision, json_is_true(allowed));
        if (ticket)
            (void)puts(ticket);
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
        {"wait", "DURATION", "wait this long for room; at most 10m",
         .duration_ms = &options.wait_ms},
        {"reserve", NULL, "print only a ticket, for `sentinel settle`", .on = &options.reserve},
        {"idempotency-key", "TEXT", "a repeat with this key gets the first answer",
         .text = &options.idempotency_key},
        {"json", NULL, "print the decision as the API gives it", .on = &options.json},
        {0},
    };
    struct command_line line = {
        .usage = "check [OPTIONS] CLIENT",
        .about = "Spends from a client's quota. Exits with 0 if the call is allowed, 1 if it is\n"
                 "refused, and 2 on any error.\n\n"
                 "  sentinel check bank --wait 30s && ./call-the-bank\n"
                 "  sentinel check llm --cost tokens=1200 --caller reports",
        .flags = flags,
        .common_flags = remote_flags(&remote, REMOTE_CHECKS),
        .operands_min = 1,
        .operands_max = 1,
    };
    flags_parse(&line, argc, argv);
    remote.timeout_ms += options.wait_ms;

    struct buf target = {0};
    spell_target(&target, line.operands[0], &options);
    struct error error;
    struct remote_call call = {.target = target.data, .also_accept = 429};
    json_t *decision = remote_call(&remote, &call, &error);
    int status = decision ? report(decision, &remote, &options)
                          : command_fail(EXIT_ERROR, "%s", error.message);
    json_decref(decision);
    buf_free(&target);
    return status;
}
