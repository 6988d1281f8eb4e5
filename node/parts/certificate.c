#include "node/parts/certificate.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "node/http/json.h"
#include "node/monitor/prometheus.h"

enum { REFRESH_INTERVAL_MS = 1000 };

struct certificate {
    struct tls_server *server;
    bool serves[PORT_COUNT];
    uv_timer_t refresher;
};

static bool choose_ports(bool *serves, const char *list, struct error *error)
{
    for (enum port port = 0; port < PORT_COUNT; port++)
        serves[port] = !list || !*list;
    for (struct str rest = str_from(list ? list : ""); rest.len;) {
        struct str name = str_trim(str_split(&rest, ','));
        enum port port = 0;
        while (port < PORT_COUNT && !str_equal_fold(name, str_from(port_name(port))))
            port++;
        if (port == PORT_COUNT)
            return error_set(error, "--tls-on: \"%.*s\" is none of checks, admin and grpc",
                             STR_ARG(name));
        serves[port] = true;
    }
    return true;
}

static bool has_expired(const struct certificate *certificate)
{
    return tls_server_status(certificate->server)->expires_ms < clock_wall_ms();
}

static void on_refresh(uv_timer_t *refresher)
{
    certificate_reload(CONTAINER_OF(refresher, struct certificate, refresher));
}

struct certificate *certificate_open(uv_loop_t *loop, const struct certificate_options *options,
                                     struct error *error)
{
    struct certificate *certificate = mem_alloc(sizeof *certificate);
    if (choose_ports(certificate->serves, options->ports, error))
        certificate->server = tls_server_open(options->path, options->key_path, error);
    if (!certificate->server) {
        free(certificate);
        return NULL;
    }
    if (has_expired(certificate))
        log_warn("the certificate in %s has expired", options->path);
    uv_timer_init(loop, &certificate->refresher);
    uv_timer_start(&certificate->refresher, on_refresh, REFRESH_INTERVAL_MS, REFRESH_INTERVAL_MS);
    return certificate;
}

struct tls_server *certificate_for(const struct certificate *certificate, enum port port)
{
    return certificate && certificate->serves[port] ? certificate->server : NULL;
}

void certificate_reload(struct certificate *certificate)
{
    if (certificate)
        tls_server_refresh(certificate->server);
}

json_t *certificate_describe(const struct certificate *certificate)
{
    if (!certificate)
        return json_null();
    json_t *listeners = json_array();
    for (enum port port = 0; port < PORT_COUNT; port++)
        if (certificate->serves[port])
            json_array_append_new(listeners, json_string(port_name(port)));
    const struct tls_server_status *status = tls_server_status(certificate->server);
    const char *refusal = status->refusal.message;
    return json_pack("{s:o, s:I, s:b, s:o?}", "listeners", listeners, "expires_in_ms",
                     (json_int_t)(status->expires_ms - clock_wall_ms()), "expired",
                     has_expired(certificate), "error", *refusal ? http_json_text(refusal) : NULL);
}

void certificate_add_metrics(const struct certificate *certificate, struct buf *out)
{
    if (!certificate)
        return;
    const struct tls_server_status *status = tls_server_status(certificate->server);
    prometheus_gauge(out, "tls_expiry_time_seconds", "When the certificate in use expires.",
                     (double)status->expires_ms / 1e3);
    prometheus_gauge(out, "tls_reload_failing", "1 while the certificate's files cannot be used.",
                     status->refusal.message[0] != '\0');
}

static void on_closed(uv_handle_t *refresher)
{
    struct certificate *certificate = CONTAINER_OF(refresher, struct certificate, refresher);
    tls_server_free(certificate->server);
    free(certificate);
}

void certificate_close(struct certificate *certificate)
{
    if (certificate)
        uv_close((uv_handle_t *)&certificate->refresher, on_closed);
}
