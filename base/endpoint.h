/* A host and port as text: "10.0.0.1:80", "[::1]:80", "example.org:80". */
#pragma once

#include <sys/socket.h>

#include "base/error.h"
#include "base/str.h"

struct endpoint {
    char host[256]; /* a name or an address, without brackets */
    char port[6];   /* decimal, as getaddrinfo() takes it */
};

struct endpoint_text {
    char text[sizeof(struct endpoint) + 2];
};

/* `default_port` stands in for a missing port; if it is 0, the port is required. */
bool endpoint_parse(struct endpoint *endpoint, struct str text, uint16_t default_port,
                    struct error *error);
struct endpoint_text endpoint_format(const struct endpoint *endpoint);
/* The numeric form of an IPv4 or IPv6 socket address. */
struct endpoint endpoint_from_address(const struct sockaddr *address);
/* The first address that it names. This blocks on DNS, so it is for start-up and commands. */
bool endpoint_resolve(const struct endpoint *endpoint, struct sockaddr_storage *address,
                      struct error *error);
