#include "node/api/members.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "node/parts/cluster.h"

static bool is_listed(const struct membership *membership, struct str name)
{
    size_t count;
    struct cluster_member *members = membership_list(membership, &count);
    bool found = false;
    for (size_t i = 0; i < count && !found; i++)
        found = str_equal(name, str_from(members[i].name));
    free(members);
    return found;
}

void members_forget(void *context, const struct route_call *call)
{
    struct membership *membership = cluster_membership(context);
    struct str name = call->segments[0];
    struct error error;
    if (membership_forget(membership, name, clock_now_ms(), &error)) {
        log_info("%.*s asked to forget member %.*s", STR_ARG(call->who->name), STR_ARG(name));
        http_reply_json(call->reply, 204, NULL);
    } else {
        http_reply_problem(call->reply, is_listed(membership, name) ? 409 : 404, &error);
    }
}
