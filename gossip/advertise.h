/* The address that a node gives its peers. */
#pragma once

#include <uv.h>

#include "base/endpoint.h"

bool address_is_wildcard(const struct sockaddr *address);
uint16_t address_port(const struct sockaddr *address);
/* The family that a socket bound there can reach, for getaddrinfo(): AF_UNSPEC for both. */
int address_reach(const struct sockaddr *bound);

/* For a socket bound to the wildcard of `family`: the machine's one routable address, or loopback
 * if it has none. Among several it will not guess, and the error lists them. An IPv6 socket also
 * serves IPv4, which it uses if the machine has no IPv6 address. The port is left as 0. */
bool advertise_choose(const uv_interface_address_t *interfaces, size_t count, int family,
                      struct endpoint *chosen, struct error *error);

/* Works out the address for a socket that is bound to `bound`. `wanted` is HOST or HOST:PORT, or
 * NULL for the default. This blocks on DNS, so it is for start-up. */
bool advertise_address(const struct sockaddr *bound, const char *wanted, struct endpoint *address,
                       struct error *error);
