/* IP addresses as keys. IPv4 is held in its IPv6-mapped form, so that both spellings are one. */
#pragma once

#include "base/error.h"
#include "base/str.h"

enum { IP_BITS = 128, IP_V4_PREFIX_BITS = 96, IP_SPELLING_MAX = sizeof "ffff:ffff:ffff:ffff::/64" };

struct ip {
    uint8_t bytes[IP_BITS / 8];
};

/* An address and how many of its leading bits matter; the others are zero. It has no padding. */
struct ip_network {
    struct ip ip;
    uint8_t bits;
};

/* An address, with or without a port, brackets or a zone; or what ip_spell() wrote. */
bool ip_parse(struct ip *ip, struct str text);
/* An address, or a network such as "10.0.0.0/8". */
bool ip_parse_network(struct ip_network *network, struct str text, struct error *error);

bool ip_is_v4(const struct ip *ip);
struct ip_network ip_network(const struct ip *ip, uint8_t bits);
/* The name of its counter, in `room`: "192.0.2.1", or "2001:db8::/64", as one host has a /64. */
struct str ip_spell(const struct ip *ip, char room[static IP_SPELLING_MAX]);
