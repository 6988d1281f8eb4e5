/* The proxies whose X-Forwarded-For is believed, and so the address of the end user. */
#pragma once

#include "node/http/request.h"
#include "store/policy/ip.h"

enum { PROXIES_MAX = 64 };

/* A zeroed one trusts nobody. */
struct proxies {
    size_t count;
    struct ip_network networks[PROXIES_MAX];
};

/* `list` is addresses and networks, parted by commas. */
bool proxies_parse(struct proxies *proxies, struct str list, struct error *error);

/* The nearest hop that is not trusted: whatever lies beyond it is only that hop's word. If all are
 * trusted, or an entry is no address, it is the furthest that a trusted hop has named. */
struct ip proxies_find_user(const struct proxies *proxies, const struct http_request *request);
