/* `sentinel clients`. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "node/cli/policy_commands.h"
#include "node/http/json.h"

static void print_client(const json_t *client)
{
    bool is_local = !strcmp(reply_text(client, "counting"), "local");
    (void)printf("%-24s %-8s %-6s", reply_text(client, "name"), reply_text(client, "owner"),
                 is_local ? "local" : reply_text(client, "on_outage"));
    const json_t *limits = json_object_get(client, "limits");
    for (size_t i = 0; i < json_array_size(limits); i++)
        (void)printf("%s %s", i ? ";" : "", reply_text(json_array_get(limits, i), "quota"));
    const json_t *domain = json_object_get(client, "domain");
    if (domain)
        (void)printf(" Envoy domain (rules: %lld)",
                     json_integer_value(json_object_get(domain, "rules")));
    (void)puts(json_is_true(json_object_get(client, "shadow")) ? " (shadow)" : "");
}

static int list_clients(int argc, char **argv)
{
    const char *search;
    bool as_json;
    struct remote remote;
    const struct flag flags[] = {
        {"search", "TEXT", "only those whose names contain this", .text = &search},
        {"json", NULL, "print them as JSON", .on = &as_json},
        {0},
    };
    struct command_line line = {
        .usage = "clients list [OPTIONS]",
        .about = "Lists the clients that a node serves: the name, owner, outage choice and limits\n"
                 "of each.",
        .flags = flags,
        .common_flags = remote_flags(&remote, REMOTE_ADMIN),
    };
    flags_parse(&line, argc, argv);
    char *target = remote_target("/v1/clients?limit=1000&search=", search, "");
    int status = print_pages(&remote, target, "clients", as_json ? NULL : print_client);
    free(target);
    return status;
}

static int get_client(int argc, char **argv)
{
    struct remote remote;
    struct command_line line = {
        .usage = "clients get [OPTIONS] NAME",
        .about = "Prints a client's policy as JSON, which a policy file may hold as it is.",
        .flags = remote_flags(&remote, REMOTE_ADMIN),
        .operands_min = 1,
        .operands_max = 1,
    };
    flags_parse(&line, argc, argv);
    char *target = remote_target("/v1/clients/", line.operands[0], "");
    struct error error;
    json_t *policy = remote_call(&remote, &(struct remote_call){.target = target}, &error);
    free(target);
    return report_change(policy, true, &error);
}

struct edit {
    const char *name, *limit, *window, *per, *on_outage;
};

static void set_field(json_t *object, const char *field, const char *value)
{
    if (value)
        json_object_set_new(object, field, http_json_text(value));
}

/* The limit that the edit names, which is added if it is new; NULL if it is unclear which. */
static json_t *pick_limit(json_t *limits, const char *name)
{
    if (!name && json_array_size(limits))
        return json_array_size(limits) == 1 ? json_array_get(limits, 0) : NULL;
    for (size_t i = 0; i < json_array_size(limits); i++) {
        const char *its = json_string_value(json_object_get(json_array_get(limits, i), "name"));
        if (name && !strcmp(its ? its : "default", name))
            return json_array_get(limits, i);
    }
    json_t *limit = json_object();
    set_field(limit, "name", name);
    json_array_append_new(limits, limit);
    return limit;
}

static bool edit_policy(json_t *policy, const struct edit *edit, struct error *error)
{
    set_field(policy, "on_outage", edit->on_outage);
    if (!edit->limit && !edit->window && !edit->per)
        return true;
    json_t *limit = pick_limit(json_object_get(policy, "limits"), edit->name);
    if (!limit)
        return error_set(error, "the client has several limits: say which with --name");
    set_field(limit, "limit", edit->limit);
    set_field(limit, "window", edit->window);
    set_field(limit, "per", edit->per);
    return true;
}

/* Reads, edits and writes back, unless someone else wrote in between. */
static json_t *send_edit(const struct remote *remote, const char *target, const struct edit *edit,
                         struct error *error)
{
    struct remote_call read = {.target = target, .also_accept = 404};
    json_t *policy = remote_call(remote, &read, error);
    if (!policy)
        return NULL;
    char condition[sizeof read.etag + 16] = "If-None-Match: *\r\n";
    if (read.status == 404) {
        json_decref(policy);
        policy = json_pack("{s[]}", "limits");
    } else {
        (void)snprintf(condition, sizeof condition, "If-Match: %s\r\n", read.etag);
    }
    json_t *reply = NULL;
    if (edit_policy(policy, edit, error))
        reply = send_change(remote, (struct remote_call){"PUT", target, condition, .body = policy},
                            error);
    json_decref(policy);
    return reply;
}

static int set_client(int argc, char **argv)
{
    struct edit edit;
    bool as_json;
    struct remote remote;
    const struct flag flags[] = {
        {"limit", "N", "the limit's size", .text = &edit.limit},
        {"window", "DURATION", "its window, such as 1m", .text = &edit.window},
        {"per", "KEY", "the key that divides it, or \"client\"", .text = &edit.per},
        {"name", "LIMIT", "which limit, if there are to be several", .text = &edit.name},
        {"on-outage", "CHOICE", "open or closed", .text = &edit.on_outage},
        {"json", NULL, "print the answer as the API gives it", .on = &as_json},
        {0},
    };
    struct command_line line = {
        .usage = "clients set [OPTIONS] NAME",
        .about = "Creates a client in PostgreSQL, or changes the given fields and keeps the rest.\n"
                 "For other fields, use 'sentinel apply'.\n\n"
                 "  sentinel clients set bank --limit 100 --window 1m --on-outage closed\n"
                 "  sentinel clients set llm --name tpm --limit 120000",
        .flags = flags,
        .common_flags = remote_flags(&remote, REMOTE_ADMIN),
        .operands_min = 1,
        .operands_max = 1,
    };
    flags_parse(&line, argc, argv);
    if (!edit.limit && !edit.window && !edit.per && !edit.on_outage)
        flags_reject(&line, "give --limit, --window, --per or --on-outage");
    char *target = remote_target("/v1/clients/", line.operands[0], "");
    struct error error;
    json_t *reply = send_edit(&remote, target, &edit, &error);
    free(target);
    return report_change(reply, as_json, &error);
}

static int delete_client(int argc, char **argv)
{
    return run_removal("clients delete [OPTIONS] NAME",
                       "Removes a client from PostgreSQL, and its keys with it.", "/v1/clients/",
                       argc, argv);
}

static int reset_counter(int argc, char **argv)
{
    const char *name;
    const char *key;
    bool as_json;
    struct remote remote;
    const struct flag flags[] = {
        {"name", "LIMIT", "which limit, if there are several", .text = &name},
        {"key", "VALUE", "which key, if one divides the limit", .text = &key},
        {"json", NULL, "print the answer as the API gives it", .on = &as_json},
        {0},
    };
    struct command_line line = {
        .usage = "clients reset [OPTIONS] NAME",
        .about = "Forgets what one counter holds, in Redis and on every node.\n\n"
                 "  sentinel clients reset api --key acme",
        .flags = flags,
        .common_flags = remote_flags(&remote, REMOTE_ADMIN),
        .operands_min = 1,
        .operands_max = 1,
    };
    flags_parse(&line, argc, argv);
    json_t *body = json_pack("{ss*ss*}", "limit", name, "key", key);
    if (!body)
        flags_reject(&line, "the options must be UTF-8");
    char *target = remote_target("/v1/clients/", line.operands[0], "/reset");
    struct error error;
    json_t *reply =
        send_change(&remote, (struct remote_call){"POST", target, .body = body}, &error);
    free(target);
    json_decref(body);
    return report_change(reply, as_json, &error);
}

static void print_history(const json_t *page)
{
    const json_t *changes = json_object_get(page, "changes");
    for (size_t i = 0; i < json_array_size(changes); i++) {
        json_t *change = json_array_get(changes, i);
        (void)printf("%s  version %lld  %s  ", reply_text(change, "at"),
                     json_integer_value(json_object_get(change, "version")),
                     reply_text(change, "author"));
        print_change(change);
    }
}

static int show_history(int argc, char **argv)
{
    uint64_t count;
    bool as_json;
    struct remote remote;
    const struct flag flags[] = {
        {"last", "N", "how many changes, up to 1000", "20", .number = &count},
        {"json", NULL, "print the answer as the API gives it", .on = &as_json},
        {0},
    };
    struct command_line line = {
        .usage = "clients history [OPTIONS] [NAME]",
        .about = "Shows who changed what in PostgreSQL, newest first: one client, or all clients\n"
                 "and keys.",
        .flags = flags,
        .common_flags = remote_flags(&remote, REMOTE_ADMIN),
        .operands_max = 1,
    };
    flags_parse(&line, argc, argv);
    char head[64];
    (void)snprintf(head, sizeof head, "/v1/history?limit=%" PRIu64 "%s", count,
                   line.operand_count ? "&client=" : "");
    char *target = remote_target(head, line.operand_count ? line.operands[0] : NULL, "");
    struct error error;
    json_t *page = remote_call(&remote, &(struct remote_call){.target = target}, &error);
    free(target);
    if (!page || as_json)
        return report_change(page, true, &error);
    print_history(page);
    json_decref(page);
    return EXIT_SUCCESS;
}

int command_clients(int argc, char **argv)
{
    static const struct action actions[] = {
        {"list", list_clients, "list the clients that a node serves"},
        {"get", get_client, "print one client's policy"},
        {"set", set_client, "create a client, or change one of its limits"},
        {"delete", delete_client, "remove a client and its keys"},
        {"reset", reset_counter, "forget what one counter holds"},
        {"history", show_history, "show who changed what"},
        {0},
    };
    return actions_run(actions, argc, argv);
}
