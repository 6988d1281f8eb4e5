#include "gossip/advertise.h"

#include <netdb.h>

#include "base/buf.h"

bool address_is_wildcard(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_UNSPECIFIED(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ((const struct sockaddr_in *)address)->sin_addr.s_addr == htonl(INADDR_ANY);
}

uint16_t address_port(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET6)
        return ntohs(((const struct sockaddr_in6 *)address)->sin6_port);
    return ntohs(((const struct sockaddr_in *)address)->sin_port);
}

int address_reach(const struct sockaddr *bound)
{
    return bound->sa_family == AF_INET6 && address_is_wildcard(bound) ? AF_UNSPEC
                                                                      : bound->sa_family;
}

static bool is_routable(const uv_interface_address_t *interface, int family)
{
    const struct sockaddr_in6 *six = &interface->address.address6;
    if (interface->is_internal || six->sin6_family != family)
        return false;
    if (family == AF_INET6)
        return !IN6_IS_ADDR_LINKLOCAL(&six->sin6_addr);
    return ntohl(interface->address.address4.sin_addr.s_addr) >> 16 != 0xa9fe; /* link-local */
}

bool advertise_choose(const uv_interface_address_t *interfaces, size_t count, int family,
                      struct endpoint *chosen, struct error *error)
{
    *chosen =
        family == AF_INET6 ? (struct endpoint){"::1", "0"} : (struct endpoint){"127.0.0.1", "0"};
    const int families[] = {family, AF_INET};
    struct buf listing = {0};
    size_t found = 0;
    for (size_t f = 0; f < COUNT_OF(families) && !found; f++) {
        for (size_t i = 0; i < count; i++) {
            if (!is_routable(&interfaces[i], families[f]))
                continue;
            *chosen = endpoint_from_address((const struct sockaddr *)&interfaces[i].address);
            buf_printf(&listing, "%s%s on %s", found++ ? ", " : "", chosen->host,
                       interfaces[i].name);
        }
    }
    if (found > 1)
        error_set(error,
                  "--gossip listens on every address, so say with --advertise which one the other "
                  "nodes reach: %s",
                  listing.data);
    buf_free(&listing);
    return found <= 1;
}

static bool choose_default(int family, struct endpoint *address, struct error *error)
{
    uv_interface_address_t *interfaces;
    int count;
    int status = uv_interface_addresses(&interfaces, &count);
    if (status)
        return error_set(error, "cannot list this machine's addresses (%s), so give --advertise",
                         uv_strerror(status));
    bool ok = advertise_choose(interfaces, (size_t)count, family, address, error);
    uv_free_interface_addresses(interfaces, count);
    return ok;
}

static bool resolve_wanted(const char *wanted, const struct sockaddr *bound,
                           struct endpoint *address, struct error *error)
{
    if (!endpoint_parse(address, str_from(wanted), address_port(bound), error))
        return false;
    struct addrinfo *found;
    const struct addrinfo hints = {.ai_family = address_reach(bound), .ai_socktype = SOCK_DGRAM};
    int status = getaddrinfo(address->host, address->port, &hints, &found);
    if (status)
        return error_set(error,
                         "cannot resolve %s to an address of the same family as --gossip: %s",
                         address->host, gai_strerror(status));
    *address = endpoint_from_address(found->ai_addr);
    bool ok = !address_is_wildcard(found->ai_addr) && address_port(found->ai_addr);
    freeaddrinfo(found);
    return ok || error_set(error, "no other node can send to %s", wanted);
}

bool advertise_address(const struct sockaddr *bound, const char *wanted, struct endpoint *address,
                       struct error *error)
{
    if (wanted)
        return resolve_wanted(wanted, bound, address, error) || error_wrap(error, "--advertise");
    const struct endpoint own = endpoint_from_address(bound);
    *address = own;
    if (address_is_wildcard(bound) && !choose_default(bound->sa_family, address, error))
        return false;
    memcpy(address->port, own.port, sizeof own.port);
    return true;
}
