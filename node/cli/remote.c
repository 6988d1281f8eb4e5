#include "node/cli/remote.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "node/http/client.h"
#include "node/http/json.h"
#include "node/state_dir.h"

enum { HTTP_PORT = 80 };

const struct flag *remote_flags(struct remote *remote, enum remote_port port)
{
    const struct flag flags[COUNT_OF(remote->flags)] = {
        port == REMOTE_ADMIN
            ? (struct flag){"admin", "HOST:PORT", "the node's admin port", "127.0.0.1:9090",
                            .variable = true, .text = &remote->address}
            : (struct flag){"url", "URL", "where checks are served", "http://127.0.0.1:8080",
                            .variable = true, .text = &remote->address},
        {"token", "KEY", "the key to present", .secret = &remote->token},
        {"admin-token", "TOKEN", "used when there is no --token", .secret = &remote->admin_token},
        {"state-dir", "DIR", "read the admin token that a node generated there", .variable = true,
         .text = &remote->state_dir},
        {"timeout", "DURATION", "give up on a silent node", "30s",
         .duration_ms = &remote->timeout_ms},
    };
    memcpy(remote->flags, flags, sizeof flags);
    return remote->flags;
}

static bool parse_address(const char *address, struct endpoint *server, struct error *error)
{
    struct str text = str_from(address);
    bool is_url = strncasecmp(address, "http://", strlen("http://")) == 0;
    if (is_url)
        text = str_skip(text, strlen("http://"));
    struct str authority = str_split(&text, '/');
    if (text.len)
        return error_set(error, "\"%s\" is neither HOST:PORT nor http://HOST:PORT", address);
    return endpoint_parse(server, authority, is_url ? HTTP_PORT : 0, error);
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
                  remote->address, call->status);
    const char *field = json_string_value(json_object_get(json, "field"));
    (void)snprintf(error->field, sizeof error->field, "%s", field ? field : "");
    json_decref(json);
    return NULL;
}

json_t *remote_call(const struct remote *remote, struct remote_call *call, struct error *error)
{
    struct endpoint server;
    struct buf request = {0};
    struct http_response response = {0};
    bool answered = parse_address(remote->address, &server, error) &&
                    spell_request(remote, call, &server, &request, error) &&
                    http_exchange(&server, buf_str(&request), remote->timeout_ms, &response, error);

    call->status = response.status;
    (void)snprintf(call->etag, sizeof call->etag, "%.*s", STR_ARG(buf_str(&response.etag)));
    json_t *json = answered ? interpret(remote, call, buf_str(&response.body), error) : NULL;
    http_response_free(&response);
    buf_free(&request);
    return json;
}
