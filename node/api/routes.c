#include "node/api/routes.h"

#include "node/api/admin.h"
#include "node/api/checks.h"
#include "node/api/forward.h"
#include "node/api/members.h"
#include "node/api/outbound.h"
#include "node/api/usage.h"
#include "node/dashboard/pages.h"
#include "node/envoy/routes.h"
#include "node/node.h"

enum { CHECKS = 1 << PORT_CHECKS, ADMIN = 1 << PORT_ADMIN, BOTH = CHECKS | ADMIN };

/* Which part of the node a handler gets as its context. */
enum part { NODE, POLICY, CLUSTER, USAGE };

static void *part_of(struct node *node, enum part part)
{
    void *const parts[] = {
        [NODE] = node, [POLICY] = node->admin, [CLUSTER] = node->cluster, [USAGE] = node->usage};
    return parts[part];
}

/* Searched in order, so the checks come first. A star stands for one segment, and two for all the
 * rest. */
static const struct route {
    unsigned ports;
    enum http_method method;
    const char *path;
    enum need need;
    enum part part;
    route_fn *handler;
} routes[] = {
    {CHECKS, METHOD_POST, "/v1/check", NEED_CHECK, NODE, checks_post},
    {CHECKS, METHOD_GET, "/v1/check", NEED_CHECK, NODE, checks_get},
    {CHECKS, METHOD_GET, "/v1/auth/**", NEED_NOTHING, NODE, forward_get},
    {CHECKS, METHOD_POST, "/v1/checks", NEED_CHECK, NODE, checks_post_many},
    {CHECKS, METHOD_POST, "/v1/settle", NEED_CHECK, NODE, outbound_settle},
    {CHECKS, METHOD_POST, "/v1/renew", NEED_CHECK, NODE, outbound_renew},
    {CHECKS, METHOD_POST, "/v1/pause", NEED_CHECK, NODE, outbound_pause},
    {CHECKS, METHOD_POST, "/json", NEED_CHECK, NODE, envoy_post_json},

    {BOTH, METHOD_GET, "/healthz", NEED_NOTHING, NODE, status_get_health},
    {BOTH, METHOD_GET, "/readyz", NEED_NOTHING, NODE, status_get_readiness},
    {ADMIN, METHOD_GET, "/status", NEED_MONITOR, NODE, status_get},
    {ADMIN, METHOD_GET, "/metrics", NEED_MONITOR, NODE, metrics_get},
    {ADMIN, METHOD_DELETE, "/v1/members/*", NEED_ADMIN, CLUSTER, members_forget},

    {ADMIN, METHOD_GET, "/v1/clients", NEED_READ_ALL, POLICY, admin_list_clients},
    {ADMIN, METHOD_GET, "/v1/clients/*", NEED_READ_CLIENT, POLICY, admin_get_client},
    {ADMIN, METHOD_PUT, "/v1/clients/*", NEED_ADMIN, POLICY, admin_put_client},
    {ADMIN, METHOD_DELETE, "/v1/clients/*", NEED_ADMIN, POLICY, admin_delete_client},
    {ADMIN, METHOD_POST, "/v1/clients/*/reset", NEED_ADMIN, POLICY, admin_reset},
    {ADMIN, METHOD_GET, "/v1/keys", NEED_READ_ALL, POLICY, admin_list_keys},
    {ADMIN, METHOD_POST, "/v1/keys", NEED_ADMIN, POLICY, admin_create_key},
    {ADMIN, METHOD_DELETE, "/v1/keys/*", NEED_ADMIN, POLICY, admin_delete_key},
    {ADMIN, METHOD_POST, "/v1/apply", NEED_ADMIN, POLICY, admin_apply},
    {ADMIN, METHOD_GET, "/v1/history", NEED_READ_ALL, POLICY, admin_history},

    {BOTH, METHOD_GET, "/v1/usage", NEED_READ_ALL, USAGE, usage_of_all},
    {BOTH, METHOD_GET, "/v1/clients/*/usage", NEED_READ_CLIENT, USAGE, usage_of_client},
    {BOTH, METHOD_GET, "/v1/clients/*/trend", NEED_READ_CLIENT, USAGE, usage_trend},
    {BOTH, METHOD_GET, "/v1/clients/*/refused", NEED_READ_CLIENT, USAGE, usage_refused},
    {BOTH, METHOD_GET, "/v1/clients/*/outages", NEED_READ_CLIENT, USAGE, usage_outages},
    {BOTH, METHOD_GET, "/v1/clients/*/decisions", NEED_READ_CLIENT, USAGE, usage_decisions},
    {BOTH, METHOD_GET, "/v1/clients/*/export", NEED_READ_CLIENT, USAGE, usage_export},

    {BOTH, METHOD_GET, "/dashboard", NEED_NOTHING, NODE, dashboard_get_page},
    {BOTH, METHOD_GET, "/dashboard/", NEED_NOTHING, NODE, dashboard_redirect},
    {BOTH, METHOD_GET, "/dashboard/*", NEED_NOTHING, NODE, dashboard_get_asset},
    {BOTH, METHOD_GET, "/v1/identity", NEED_KEY, NODE, dashboard_get_identity},
};

static bool matches(const char *pattern, struct str path, struct str *segments)
{
    size_t at = 0;
    for (; *pattern && at < path.len; pattern++) {
        if (*pattern == '*') {
            struct str rest = str_skip(path, at);
            if (pattern[1] == '*') {
                *segments = rest;
                return true;
            }
            *segments = str_split(&rest, '/');
            if (!segments->len)
                return false;
            at += segments++->len;
        } else if (*pattern != path.data[at++]) {
            return false;
        }
    }
    return !*pattern && at == path.len;
}

static void reply_without_route(enum port port, struct route_call *call)
{
    static const char *const names[] = {[METHOD_GET] = "GET, HEAD",
                                        [METHOD_POST] = "POST",
                                        [METHOD_PUT] = "PUT",
                                        [METHOD_DELETE] = "DELETE"};
    struct str path = call->request->path;
    struct buf allow = {0};
    const char *hint = "";
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++) {
        if (!matches(route->path, path, call->segments))
            continue;
        if (route->ports & 1U << port)
            buf_printf(&allow, "%s%s", allow.len ? ", " : "Allow: ", names[route->method]);
        else
            hint = port == PORT_CHECKS ? "; try the admin port" : "; try the port for checks";
    }

    if (allow.len) {
        struct error error;
        error_set(&error, "%.*s takes only %s", STR_ARG(path), allow.data + strlen("Allow: "));
        buf_add(&allow, STR("\r\n"));
        http_reply_json_with(call->reply, 405, buf_str(&allow), http_problem(405, &error));
    } else {
        http_reply_fail(call->reply, 404, "there is no %.*s here%s", STR_ARG(path), hint);
    }
    buf_free(&allow);
}

static void serve(struct node *node, enum port port, const struct http_request *request,
                  struct http_reply *reply)
{
    struct route_call call = {.request = request, .reply = reply};
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++) {
        if (route->method == request->method && route->ports & 1U << port &&
            matches(route->path, request->path, call.segments)) {
            if (access_admit(&node->access, route->need, &call))
                route->handler(part_of(node, route->part), &call);
            return;
        }
    }
    reply_without_route(port, &call);
}

void routes_serve_checks(void *node, const struct http_request *request, struct http_reply *reply)
{
    serve(node, PORT_CHECKS, request, reply);
}

void routes_serve_admin(void *node, const struct http_request *request, struct http_reply *reply)
{
    serve(node, PORT_ADMIN, request, reply);
}
