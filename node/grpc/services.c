#include "node/grpc/services.h"

#include "node/envoy/routes.h"
#include "node/grpc/limiter.h"
#include "node/monitor/prometheus.h"
#include "node/node.h"
#include "proto/grpc/health.pb-c.h"
#include "proto/grpc/ratelimit.pb-c.h"
#include "proto/grpc/sentinel.pb-c.h"

#define ENVOY_SERVICE "envoy.service.ratelimit.v3.RateLimitService"
#define OWN_SERVICE "sentinel.v1.Limiter"

/* "ratelimit" is the name that envoyproxy/ratelimit answers to. */
static bool is_service(struct str name)
{
    return !name.len || str_equal(name, STR(ENVOY_SERVICE)) || str_equal(name, STR(OWN_SERVICE)) ||
           str_equal(name, STR("ratelimit"));
}

static void check_health(void *node, const struct grpc_request *request, struct grpc_call *call)
{
    const Grpc__Health__V1__HealthCheckRequest *asked = request->message;
    if (!is_service(grpc_text(asked->service))) {
        struct error error;
        error_field(&error, "service", "is not served here");
        grpc_fail(call, GRPC_NOT_FOUND, &error);
        return;
    }
    Grpc__Health__V1__HealthCheckResponse response = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    response.status = status_why_unready(node)
                          ? GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__STATUS__NOT_SERVING
                          : GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__STATUS__SERVING;
    grpc_reply(call, &response.base);
}

const struct grpc_method services_methods[] = {
    {"/" ENVOY_SERVICE "/ShouldRateLimit", &rls__request__descriptor, envoy_should_rate_limit},
    {"/" OWN_SERVICE "/Check", &sentinel__v1__check_request__descriptor, limiter_check},
    {"/" OWN_SERVICE "/Settle", &sentinel__v1__settle_request__descriptor, limiter_settle},
    {"/" OWN_SERVICE "/Renew", &sentinel__v1__renew_request__descriptor, limiter_renew},
    {"/" OWN_SERVICE "/Pause", &sentinel__v1__pause_request__descriptor, limiter_pause},
    {"/grpc.health.v1.Health/Check", &grpc__health__v1__health_check_request__descriptor,
     check_health},
    {0},
};

void services_abandon(void *node, struct grpc_call *call)
{
    engine_cancel(((struct node *)node)->engine, call);
}

static const struct {
    const char *name;
    int status; /* of HTTP, which it stands for */
} codes[GRPC_CODE_LIMIT] = {
    [GRPC_OK] = {"OK", 200},
    [GRPC_CANCELLED] = {"CANCELLED", 408},
    [GRPC_INVALID_ARGUMENT] = {"INVALID_ARGUMENT", 400},
    [GRPC_NOT_FOUND] = {"NOT_FOUND", 404},
    [GRPC_PERMISSION_DENIED] = {"PERMISSION_DENIED", 403},
    [GRPC_RESOURCE_EXHAUSTED] = {"RESOURCE_EXHAUSTED", 413},
    [GRPC_FAILED_PRECONDITION] = {"FAILED_PRECONDITION", 422},
    [GRPC_ABORTED] = {"ABORTED", 409},
    [GRPC_UNIMPLEMENTED] = {"UNIMPLEMENTED", 501},
    [GRPC_INTERNAL] = {"INTERNAL", 500},
    [GRPC_UNAVAILABLE] = {"UNAVAILABLE", 503},
    [GRPC_UNAUTHENTICATED] = {"UNAUTHENTICATED", 401},
};

void services_fail(struct grpc_call *call, int status, const struct error *error)
{
    enum grpc_code code = GRPC_INTERNAL;
    for (enum grpc_code each = GRPC_CANCELLED; each < GRPC_CODE_LIMIT; each++)
        if (codes[each].status == status)
            code = each;
    grpc_fail(call, code, error);
}

const struct identity *services_admit(const struct node *node, const struct grpc_request *request,
                                      struct grpc_call *call)
{
    const struct identity *who = NULL;
    struct error error;
    int status =
        access_admit_checker(&node->access, request->session, request->authorization, &who, &error);
    if (status == ACCESS_GRANTED)
        return who;
    services_fail(call, status, &error);
    return NULL;
}

json_t *services_status(const struct listener *listener)
{
    if (!listener)
        return json_pack("{s:b}", "enabled", false);
    return json_pack("{s:b, s:s, s:I, s:I, s:I}", "enabled", true, "listen",
                     endpoint_format(&listener->address).text, "connections",
                     (json_int_t)listener->connections, "connections_max",
                     (json_int_t)listener->options.connections_max, "calls",
                     (json_int_t)grpc_stats(listener)->calls);
}

void services_metrics(const struct listener *listener, struct buf *out)
{
    const struct grpc_stats *stats = grpc_stats(listener);
    prometheus_gauge(out, "grpc_connections", "Connections that are open.",
                     (double)listener->connections);
    prometheus_gauge(out, "grpc_calls", "Calls that are open.", (double)stats->calls);
    prometheus_counter(out, "grpc_accepted_total", "Connections accepted.", listener->accepted);
    prometheus_counter(out, "grpc_abandoned_total", "Calls whose caller left before the answer.",
                       stats->abandoned);
    prometheus_counter(out, "grpc_refused_total",
                       "Streams that were not gRPC, or came while the port was full.",
                       stats->refused);

    prometheus_describe(out, "grpc_drops_total", "counter", "Connections that the node ended.");
    for (enum drop_cause cause = 0; cause < DROP_COUNT; cause++)
        prometheus_series(out, "grpc_drops_total", (double)listener->drops[cause], "cause=\"%s\"",
                          drop_cause_name(cause));
    prometheus_describe(out, "grpc_replies_total", "counter", "Replies, by status code.");
    for (size_t code = 0; code < GRPC_CODE_LIMIT; code++)
        if (codes[code].name)
            prometheus_series(out, "grpc_replies_total", (double)stats->replies[code],
                              "code=\"%s\"", codes[code].name);
}
