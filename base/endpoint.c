#include "base/endpoint.h"

#include <netdb.h>
#include <stdio.h>

bool endpoint_parse(struct endpoint *endpoint, struct str text, uint16_t default_port,
                    struct error *error)
{
    struct str rest = str_trim(text);
    struct str host;
    if (str_starts_with(rest, STR("[")) && memchr(rest.data, ']', rest.len)) {
        host = str_skip(str_split(&rest, ']'), 1);
        if (str_split(&rest, ':').len)
            host.len = 0;
    } else {
        host = str_split(&rest, ':');
    }

    uint64_t port = default_port;
    bool has_port = rest.len ? str_to_u64(rest, UINT16_MAX, &port) : default_port != 0;
    if (!has_port || !host.len || host.len >= sizeof endpoint->host)
        return error_set(error, "\"%.*s\" is not HOST:PORT, such as 127.0.0.1:8080 or [::1]:8080",
                         STR_ARG(text));
    (void)snprintf(endpoint->host, sizeof endpoint->host, "%.*s", STR_ARG(host));
    (void)snprintf(endpoint->port, sizeof endpoint->port, "%hu", (uint16_t)port);
    return true;
}

struct endpoint_text endpoint_format(const struct endpoint *endpoint)
{
    struct endpoint_text out;
    (void)snprintf(out.text, sizeof out.text, strchr(endpoint->host, ':') ? "[%s]:%s" : "%s:%s",
                   endpoint->host, endpoint->port);
    return out;
}

struct endpoint endpoint_from_address(const struct sockaddr *address)
{
    struct endpoint endpoint = {0};
    socklen_t size =
        address->sa_family == AF_INET6 ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in);
    getnameinfo(address, size, endpoint.host, sizeof endpoint.host, endpoint.port,
                sizeof endpoint.port, NI_NUMERICHOST | NI_NUMERICSERV);
    return endpoint;
}

bool endpoint_resolve(const struct endpoint *endpoint, struct sockaddr_storage *address,
                      struct error *error)
{
    struct addrinfo *found;
    int status = getaddrinfo(endpoint->host, endpoint->port,
                             &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (status)
        return error_set(error, "cannot resolve %s: %s", endpoint->host, gai_strerror(status));
    memcpy(address, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return true;
}
