/* `sentinel forget`: drops a node that is gone for good from the roster. */
#include "node/cli/commands.h"

#include <stdio.h>
#include <stdlib.h>

#include "node/cli/remote.h"

int command_forget(int argc, char **argv)
{
    struct remote remote;
    struct command_line line = {
        .usage = "forget [OPTIONS] NAME",
        .about = "Drops a node that is gone for good from every node's roster, at once rather\n"
                 "than after ten minutes. The others then stop holding back its share of each\n"
                 "quota, and stop waiting for it to restore counts that Redis lost.\n\n"
                 "Be sure that it is stopped: one that is only cut off still spends its share.",
        .flags = remote_flags(&remote, REMOTE_ADMIN),
        .operands_min = 1,
        .operands_max = 1,
    };
    flags_parse(&line, argc, argv);

    char *target = remote_target("/v1/members/", line.operands[0], "");
    struct error error;
    json_t *reply =
        remote_call(&remote, &(struct remote_call){.method = "DELETE", .target = target}, &error);
    free(target);
    if (!reply)
        return command_fail(EXIT_FAILURE, "%s", error.message);
    json_decref(reply);
    (void)printf("Forgot %s.\n", line.operands[0]);
    return EXIT_SUCCESS;
}
