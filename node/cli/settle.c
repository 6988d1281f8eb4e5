/* `sentinel settle`, `renew` and `pause`: what a script reports once its call is under way. */
#include <stdio.h>

#include "node/cli/commands.h"
#include "node/cli/remote.h"
#include "node/http/json.h"
#include "store/rule.h"

enum { EXIT_DONE = 0, EXIT_LOST = 1, EXIT_ERROR = 2 };

/* Consumes the body, and prints the answer: whole, or only the text of `field`. */
static int post(const struct remote *remote, const char *target, json_t *body, const char *field)
{
    struct error error;
    struct remote_call call = {.method = "POST", .target = target, .body = body};
    json_t *answer = remote_call(remote, &call, &error);
    json_decref(body);
    if (!answer)
        return command_fail(call.status == 409 ? EXIT_LOST : EXIT_ERROR, "%s", error.message);
    const char *text = field ? json_string_value(json_object_get(answer, field)) : NULL;
    if (text)
        (void)fputs(text, stdout);
    else
        json_dumpf(answer, stdout, JSON_COMPACT);
    (void)putchar('\n');
    json_decref(answer);
    return EXIT_DONE;
}

static json_t *read_costs(const struct command_line *line, const struct flag_list *costs)
{
    json_t *object = json_object();
    for (size_t i = 0; i < costs->count; i++) {
        struct str text = str_from(costs->items[i]);
        struct str unit = strchr(text.data, '=') ? str_split(&text, '=') : STR("requests");
        uint64_t amount;
        if (!str_to_u64(text, RULE_LIMIT_MAX, &amount) ||
            json_object_getn(object, unit.data, unit.len) ||
            json_object_setn_new(object, unit.data, unit.len, json_integer((json_int_t)amount))) {
            json_decref(object);
            flags_reject(line, "--cost %s: give each unit once, as in tokens=900", costs->items[i]);
        }
    }
    return object;
}

int command_settle(int argc, char **argv)
{
    struct flag_list costs;
    struct remote remote;
    const struct flag flags[] = {
        {"cost", "[UNIT=]N", "what the call really cost; may be repeated", .list = &costs},
        {0},
    };
    struct command_line line = {
        .usage = "settle [OPTIONS] TICKET",
        .about = "Ends a call that has a ticket: frees its leases, and corrects what it was\n"
                 "charged. Settling a ticket again changes nothing.\n\n"
                 "  ticket=$(sentinel check llm --cost tokens=1200 --reserve)\n"
                 "  sentinel settle \"$ticket\" --cost tokens=900",
        .flags = flags,
        .common_flags = remote_flags(&remote, REMOTE_CHECKS),
        .operands_min = 1,
        .operands_max = 1,
    };
    flags_parse(&line, argc, argv);
    json_t *cost = read_costs(&line, &costs);
    return post(&remote, "/v1/settle",
                json_pack("{s:o, s:o}", "ticket", http_json_text(line.operands[0]), "cost", cost),
                NULL);
}

int command_renew(int argc, char **argv)
{
    struct remote remote;
    struct command_line line = {
        .usage = "renew [OPTIONS] TICKET",
        .about = "Starts a ticket's leases afresh, and prints the ticket to use from now on.\n"
                 "Exits with 1 if the lease is already lost, and 2 on any other error.",
        .flags = remote_flags(&remote, REMOTE_CHECKS),
        .operands_min = 1,
        .operands_max = 1,
    };
    flags_parse(&line, argc, argv);
    return post(&remote, "/v1/renew",
                json_pack("{s:o}", "ticket", http_json_text(line.operands[0])), "ticket");
}

int command_pause(int argc, char **argv)
{
    const char *key, *caller;
    int64_t for_ms;
    struct remote remote;
    const struct flag flags[] = {
        {"for", "DURATION", "how long; at most 1h", .duration_ms = &for_ms},
        {"key", "VALUE", "pause only this key", .text = &key},
        {"caller", "LABEL", "who asks, for the audit", .text = &caller},
        {0},
    };
    struct command_line line = {
        .usage = "pause [OPTIONS] CLIENT",
        .about = "Has every node refuse a client's checks for a time, as when its provider has\n"
                 "answered 429.\n\n"
                 "  sentinel pause bank --for 30s",
        .flags = flags,
        .common_flags = remote_flags(&remote, REMOTE_CHECKS),
        .operands_min = 1,
        .operands_max = 1,
    };
    flags_parse(&line, argc, argv);
    if (!for_ms)
        flags_reject(&line, "say how long, as in --for 30s");
    json_t *order = json_pack("{s:o, s:I, s:o*, s:o*}", "client", http_json_text(line.operands[0]),
                              "for_ms", (json_int_t)for_ms, "key", key ? http_json_text(key) : NULL,
                              "caller", caller ? http_json_text(caller) : NULL);
    return post(&remote, "/v1/pause", order, NULL);
}
