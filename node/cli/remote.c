#include "node/cli/remote.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "node/http/client.h"
#include "node/http/json.h"
#include "node/http/request.h"
#include "node/parts/state_dir.h"

enum { HTTP_PORT = 80, HTTPS_PORT = 443 };

const struct flag *remote_flags(struct remote *remote, enum remote_port port)
{
    const struct flag flags[COUNT_OF(remote->flags)] = {
        port == REMOTE_ADMIN
            ? (struct flag){"admin", "HOST:PORT", "the node's admin port", "127.0.0.1:9090",
                            .variable = true, .text = &remote->address}
            : (struct flag){"url", "URL", "where checks are served", "http://127.0.0.1:8080",
                            .variable = true, .text = &remote->address},
        {"ca", "FILE", "use https, and trust this authority in place of the system's",
         .variable = true, .text = &remote->ca},
        {"token", "KEY", "the key to present", .secret = &remote->token},
        {"admin-token", "TOKEN", "used when there is no --token", .secret = &remote->admin_token},
        {"state-dir", "DIR", "read the admin token that a node generated there", .variable = true,
         .text = &remote->state_dir},
        {"timeout", "DURATION", "give up on a silent node", "30s",
         .duration_ms = &remote->timeout_ms},
    };
    remote->peer = NULL;
    memcpy(remote->flags, flags, sizeof flags);
    return remote->flags;
}

char *remote_target(const char *head, const char *operand, const char *tail)
{
    struct buf target = {0};
    buf_printf(&target, "%s", head);
    if (operand)
        http_add_escaped(&target, str_from(operand));
    buf_printf(&target, "%s", tail);
    return target.data;
}

static bool take_scheme(struct str *text, struct str scheme)
{
    bool found = str_equal_fold((struct str){text->data, MIN(text->len, scheme.len)}, scheme);
    *text = str_skip(*text, found ? scheme.len : 0);
    return found;
}

/* The caller frees `server->tls`. */
static bool locate(const struct remote *remote, struct http_origin *server, struct error *error)
{
    struct str text = str_from(remote->address);
    uint16_t port = take_scheme(&text, STR("http://"))    ? HTTP_PORT
                    : take_scheme(&text, STR("https://")) ? HTTPS_PORT
                                                          : 0;
    struct str authority = str_split(&text, '/');
    if (text.len)
        return error_set(error,
                         "\"%s\" is neither HOST:PORT nor http://HOST:PORT nor https://HOST:PORT",
                         remote->address);
    if (!endpoint_parse(&server->endpoint, authority, port, error))
        return false;
    server->tls_name = server->endpoint.host;
    if (port == HTTP_PORT || (!port && !remote->ca))
        return true;
    server->tls = tls_client_open(&(struct tls_client_options){.ca_path = remote->ca}, error);
    return server->tls != NULL;
}

static bool add_authorization(const struct remote *remote, struct buf *out, struct error *error)
{
    const char *token = remote->token ? remote->token : remote->admin_token;
    char *generated = NULL;
    if (!token && remote->state_dir) {
        token = generated = state_dir_read_token(remote->state_dir, error);
        if (!token)
            return false;
    }

    bool ok = true;
    for (const char *c = token; ok && c && *c; c++)
        if (iscntrl((unsigned char)*c))
            ok = error_set(error, "the token holds a line break or another control character");
    if (ok && token)
        buf_printf(out, "Authorization: Bearer %s\r\n", token);
    free(generated);
    return ok;
}

static bool spell_request(const struct remote *remote, const struct remote_call *call,
                          const struct endpoint *server, struct buf *out, struct error *error)
{
    buf_printf(out, "%s %s HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n%s",
               call->method ? call->method : "GET", call->target, endpoint_format(server).text,
               call->headers ? call->headers : "");
    if (!add_authorization(remote, out, error))
        return false;

    struct buf body = {0};
    if (call->body) {
        http_json_add(&body, call->body);
        buf_add(out, STR("Content-Type: application/json\r\n"));
    }
    buf_printf(out, "Content-Length: %zu\r\n\r\n", body.len);
    buf_add(out, buf_str(&body));
    buf_free(&body);
    return true;
}

static json_t *interpret(const struct remote *remote, const struct remote_call *call,
                         struct str body, struct error *error)
{
    json_t *json = body.len ? json_loadb(body.data, body.len, JSON_DECODE_ANY, NULL) : json_null();
    if (json && (call->status / 100 == 2 || call->status == call->also_accept))
        return json;

    const char *detail = json_string_value(json_object_get(json, "detail"));
    if (detail && call->status == 401)
        error_set(error, "%s (give --token, --admin-token or --state-dir)", detail);
    else if (detail)
        error_set(error, "%s", detail);
    else
        error_set(error, "%s answered with status %d, and not as a Sentinel node does",
                  remote->peer ? remote->peer : remote->address, call->status);
    const char *field = json_string_value(json_object_get(json, "field"));
    (void)snprintf(error->field, sizeof error->field, "%s", field ? field : "");
    json_decref(json);
    return NULL;
}

/* Peers are known by address. A certificate may be for that, or for the name that they all share.
 */
static bool exchange(const struct remote *remote, const struct http_origin *first,
                     struct str request, struct http_response *response, struct error *error)
{
    if (!remote->peer)
        return http_exchange(first, request, remote->timeout_ms, response, error);
    struct http_origin peer = *first;
    if (!endpoint_parse(&peer.endpoint, str_from(remote->peer), 0, error))
        return false;
    bool answered = http_exchange(&peer, request, remote->timeout_ms, response, error);
    if (answered || !response->handshake_failed)
        return answered;
    peer.tls_name = peer.endpoint.host;
    return http_exchange(&peer, request, remote->timeout_ms, response, error);
}

json_t *remote_call(const struct remote *remote, struct remote_call *call, struct error *error)
{
    struct http_origin server = {0};
    struct buf request = {0};
    struct http_response response = {0};
    bool answered = locate(remote, &server, error) &&
                    spell_request(remote, call, &server.endpoint, &request, error) &&
                    exchange(remote, &server, buf_str(&request), &response, error);
    tls_client_free(server.tls);

    call->status = response.status;
    (void)snprintf(call->etag, sizeof call->etag, "%.*s", STR_ARG(buf_str(&response.etag)));
    json_t *json = answered ? interpret(remote, call, buf_str(&response.body), error) : NULL;
    http_response_free(&response);
    buf_free(&request);
    return json;
}
