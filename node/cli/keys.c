/* `sentinel keys`. */
#include <stdio.h>
#include <stdlib.h>

#include "node/cli/policy_commands.h"
#include "node/http/json.h"
#include "store/keyring.h"

static void print_key(const json_t *key)
{
    (void)printf("%-24s %-8s %-8s client %s", reply_text(key, "name"), reply_text(key, "role"),
                 reply_text(key, "owner"),
                 json_is_string(json_object_get(key, "client")) ? reply_text(key, "client") : "*");
    if (json_is_string(json_object_get(key, "caller")))
        print_value(", caller ", json_object_get(key, "caller"));
    (void)putchar('\n');
}

static int list_keys(int argc, char **argv)
{
    const char *client;
    bool as_json;
    struct remote remote;
    const struct flag flags[] = {
        {"client", "NAME", "only this client's keys", .text = &client},
        {"json", NULL, "print them as JSON", .on = &as_json},
        {0},
    };
    struct command_line line = {
        .usage = "keys list [OPTIONS]",
        .about = "Lists the keys that a node accepts: the name, role and owner of each.",
        .flags = flags,
        .common_flags = remote_flags(&remote, REMOTE_ADMIN),
    };
    flags_parse(&line, argc, argv);
    char *target =
        remote_target(client ? "/v1/keys?limit=1000&client=" : "/v1/keys?limit=1000", client, "");
    int status = print_pages(&remote, target, "keys", as_json ? NULL : print_key);
    free(target);
    return status;
}

static bool make_for_file(const char *name, json_t *fields, bool as_json, struct error *error)
{
    struct api_key_secret secret = api_key_generate();
    struct api_key_hash_text hash = api_key_format_hash(api_key_hash(str_from(secret.text)));
    json_object_set_new(fields, "hash", json_string(hash.text));
    struct api_key *key = api_key_compile(str_from(name), fields, error);
    if (!key)
        return false;
    if (as_json) {
        json_object_update_new(fields, json_pack("{ssssss}", "name", name, "role",
                                                 role_name(key->role), "key", secret.text));
        print_json(fields);
    } else {
        (void)printf("The key, which is shown only this once:\n\n  %s\n\n"
                     "Add it to the policy file, under \"keys:\" if that is already there:\n\n"
                     "keys:\n  %s: %s\n",
                     secret.text, name, key->document.data);
    }
    free(key);
    return true;
}

static bool make_stored(const struct remote *remote, const char *name, json_t *fields, bool as_json,
                        struct error *error)
{
    json_object_set_new(fields, "name", http_json_text(name));
    json_t *reply =
        send_change(remote, (struct remote_call){"POST", "/v1/keys", .body = fields}, error);
    if (!reply)
        return false;
    if (as_json)
        print_json(reply);
    else
        (void)printf("The key is in force, and is shown only this once:\n\n  %s\n",
                     reply_text(reply, "key"));
    json_decref(reply);
    return true;
}

static int new_key(int argc, char **argv)
{
    const char *role;
    const char *client;
    const char *caller;
    bool store;
    bool as_json;
    struct remote remote;
    const struct flag flags[] = {
        {"client", "NAME", "the one client that it may check and read", .text = &client},
        {"role", "ROLE", "or else gateway (checks any client) or viewer (reads all)",
         .text = &role},
        {"caller", "LABEL", "record all its checks as this caller's", .text = &caller},
        {"store", NULL, "store it in PostgreSQL, through a node", .on = &store},
        {"json", NULL, "print it as JSON", .on = &as_json},
        {0},
    };
    struct command_line line = {
        .usage = "keys new [OPTIONS] NAME",
        .about = "Makes a key and prints it, once. Only its hash is kept: in the lines that this\n"
                 "prints for the policy file, or with --store in PostgreSQL.\n\n"
                 "  sentinel keys new billing --client bank --caller billing\n"
                 "  sentinel keys new edge --role gateway --store",
        .flags = flags,
        .common_flags = remote_flags(&remote, REMOTE_ADMIN),
        .operands_min = 1,
        .operands_max = 1,
    };
    flags_parse(&line, argc, argv);
    if (!role && !client)
        flags_reject(&line, "give --client NAME, --role gateway or --role viewer");
    json_t *fields = json_pack("{ss*ss*ss*}", "role", role, "client", client, "caller", caller);
    if (!fields)
        flags_reject(&line, "the options must be UTF-8");

    struct error error;
    bool ok = store ? make_stored(&remote, line.operands[0], fields, as_json, &error)
                    : make_for_file(line.operands[0], fields, as_json, &error);
    json_decref(fields);
    return ok ? EXIT_SUCCESS : command_fail(EXIT_FAILURE, "%s", error.message);
}

static int revoke_key(int argc, char **argv)
{
    return run_removal("keys revoke [OPTIONS] NAME",
                       "Removes a key from PostgreSQL, and returns once the live nodes refuse it.",
                       "/v1/keys/", argc, argv);
}

int command_keys(int argc, char **argv)
{
    static const struct action actions[] = {
        {"list", list_keys, "list the keys that a node accepts"},
        {"new", new_key, "make a key, for the policy file or for PostgreSQL"},
        {"revoke", revoke_key, "remove a key from PostgreSQL"},
        {0},
    };
    return actions_run(actions, argc, argv);
}
