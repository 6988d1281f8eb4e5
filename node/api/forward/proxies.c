#include "node/api/forward/proxies.h"

#include <netinet/in.h>

#include "base/endpoint.h"
#include "base/log.h"

bool proxies_parse(struct proxies *proxies, struct str list, struct error *error)
{
    proxies->count = 0;
    while (list.len) {
        struct str item = str_trim(str_split(&list, ','));
        if (proxies->count == PROXIES_MAX)
            return error_set(error, "there may be %d networks at most", PROXIES_MAX);
        if (item.len && !ip_parse_network(&proxies->networks[proxies->count++], item, error))
            return error_wrap(error, "\"%.*s\"", STR_ARG(item));
    }
    return true;
}

static bool is_trusted(const struct proxies *proxies, const struct ip *ip)
{
    for (size_t i = 0; i < proxies->count; i++) {
        struct ip_network around = ip_network(ip, proxies->networks[i].bits);
        if (memcmp(&around, &proxies->networks[i], sizeof around) == 0)
            return true;
    }
    return false;
}

static struct ip ip_of(const struct sockaddr_storage *address)
{
    enum { V4_AT = IP_V4_PREFIX_BITS / 8 };
    struct ip ip = {{[V4_AT - 2] = 0xff, [V4_AT - 1] = 0xff}};
    if (address->ss_family == AF_INET6)
        memcpy(ip.bytes, &((const struct sockaddr_in6 *)address)->sin6_addr, sizeof ip.bytes);
    else
        memcpy(ip.bytes + V4_AT, &((const struct sockaddr_in *)address)->sin_addr,
               sizeof(struct in_addr));
    return ip;
}

/* Moves `*hop` along one header from its end. Returns whether to go on to the header before. */
static bool follow(const struct proxies *proxies, struct str list, struct ip *hop)
{
    while (list.len) {
        const char *comma = memrchr(list.data, ',', list.len);
        size_t before = comma ? (size_t)(comma - list.data) : 0;
        struct str entry = str_trim(str_skip(list, comma ? before + 1 : 0));
        list.len = before;

        struct ip next;
        if (!ip_parse(&next, entry))
            return false;
        *hop = next;
        if (!is_trusted(proxies, hop))
            return false;
    }
    return true;
}

/* The commonest mistake in setting up a proxy, and otherwise a silent one. */
static void warn_once(const struct http_request *request)
{
    static bool has_warned;
    if (has_warned || !http_header(request, STR("x-forwarded-for")).data)
        return;
    has_warned = true;
    log_warn("ignoring X-Forwarded-For from %s, which is not in --trusted-proxies: all its users "
             "count as one address",
             endpoint_from_address((const struct sockaddr *)request->peer).host);
}

struct ip proxies_find_user(const struct proxies *proxies, const struct http_request *request)
{
    struct ip hop = ip_of(request->peer);
    if (!is_trusted(proxies, &hop)) {
        warn_once(request);
        return hop;
    }
    for (size_t i = request->header_count; i--;)
        if (http_field_is(&request->headers[i], STR("x-forwarded-for")) &&
            !follow(proxies, request->headers[i].value, &hop))
            break;
    return hop;
}
