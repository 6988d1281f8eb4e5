/* `sentinel apply`: makes PostgreSQL hold what a policy file says. */
#include <stdlib.h>

#include "base/file.h"
#include "node/cli/policy_commands.h"
#include "store/policy/document.h"
#include "store/policy_file.h"

/* The node judges the policies, as only it knows whether there is a Redis. */
static json_t *send_file(const struct remote *remote, const char *path, const char *target,
                         struct error *error)
{
    struct buf text = {0};
    json_t *root = NULL;
    json_t *reply = NULL;
    if (file_read(strcmp(path, "-") ? path : "/dev/stdin", POLICY_FILE_MAX, &text, error))
        root = document_read(path, buf_str(&text), error);
    if (root)
        reply = send_change(remote, (struct remote_call){"POST", target, .body = root}, error);
    if (root && !reply && error->field[0])
        document_blame(path, buf_str(&text), error);
    json_decref(root);
    buf_free(&text);
    return reply;
}

int command_apply(int argc, char **argv)
{
    const char *path;
    bool dry_run;
    bool prune;
    bool as_json;
    struct remote remote;
    const struct flag flags[] = {
        {"file", "FILE", "a policy file, or - for standard input", .letter = 'f', .text = &path},
        {"dry-run", NULL, "show what would change, and change nothing", .on = &dry_run},
        {"prune", NULL, "remove the stored clients that the file leaves out", .on = &prune},
        {"json", NULL, "print the answer as the API gives it", .on = &as_json},
        {0},
    };
    struct command_line line = {
        .usage = "apply [OPTIONS] -f FILE",
        .about = "Stores a file's clients and keys in PostgreSQL, all or none, and shows what\n"
                 "changed. It returns once the live nodes apply them. If the file has a \"keys\"\n"
                 "section, --prune also removes the stored keys that it leaves out.\n\n"
                 "  sentinel apply -f policies.yaml --prune --dry-run",
        .flags = flags,
        .common_flags = remote_flags(&remote, REMOTE_ADMIN),
    };
    flags_parse(&line, argc, argv);
    if (!path)
        flags_reject(&line, "which file? Give it with -f");

    struct buf target = {0};
    buf_printf(&target, "/v1/apply?dry_run=%s&prune=%s", dry_run ? "true" : "false",
               prune ? "true" : "false");
    struct error error;
    json_t *reply = send_file(&remote, path, target.data, &error);
    buf_free(&target);
    return report_change(reply, as_json, &error);
}
