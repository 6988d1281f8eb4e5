#include "node/dashboard/pages.h"

#include "node/dashboard/assets.h"
#include "node/node.h"

/* Trusted Types with no policy make the browser refuse to parse any string as markup or script. */
#define SECURITY_HEADERS                                                                           \
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; "           \
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "                    \
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'\r\n"         \
    "X-Content-Type-Options: nosniff\r\n"                                                          \
    "Referrer-Policy: no-referrer\r\n"

static void send_asset(struct http_reply *reply, struct str name)
{
    for (const struct asset *asset = dashboard_assets; asset->name; asset++) {
        if (str_equal(name, str_from(asset->name))) {
            buf_add(http_reply_begin(reply, 200), STR(SECURITY_HEADERS));
            http_reply_end(reply, str_from(asset->media_type), *asset->bytes);
            return;
        }
    }
    http_reply_fail(reply, 404, "the dashboard has no file %.*s", STR_ARG(name));
}

void dashboard_get_page(void *node, const struct route_call *call)
{
    (void)node;
    send_asset(call->reply, STR("index.html"));
}

/* The page's addresses are relative, so that it works under a proxy's prefix. They would resolve
 * wrongly after a slash. */
void dashboard_redirect(void *node, const struct route_call *call)
{
    (void)node;
    http_reply_json_with(call->reply, 308, STR("Location: ../dashboard\r\n"), NULL);
}

void dashboard_get_asset(void *node, const struct route_call *call)
{
    (void)node;
    send_asset(call->reply, call->segments[0]);
}

static const char *role_of(const struct identity *who)
{
    if (who->administers)
        return "admin";
    if (who->client.len)
        return role_name(ROLE_CLIENT);
    return role_name(who->reads ? ROLE_VIEWER : ROLE_GATEWAY);
}

static json_t *text_or_null(struct str text)
{
    return text.len ? json_stringn(text.data, text.len) : json_null();
}

void dashboard_get_identity(void *context, const struct route_call *call)
{
    const struct node *node = context;
    const struct identity *who = call->who;
    json_t *json = json_object();
    json_object_set_new(json, "name", text_or_null(who->name));
    json_object_set_new(json, "role", json_string(role_of(who)));
    json_object_set_new(json, "client", text_or_null(who->client));
    json_object_set_new(json, "caller", text_or_null(who->caller));
    json_object_set_new(json, "postgres", json_boolean(node->options->postgres != NULL));
    http_reply_json(call->reply, 200, json);
}
