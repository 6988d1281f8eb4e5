/* One limit's sizes for particular keys or networks. A lookup takes one probe for a key, and for an
 * address one for each length of prefix in use, however many overrides there are. */
#pragma once

#include "store/policy/ip.h"

struct overrides;

struct overrides *overrides_new(void);
/* NULL is ignored. */
void overrides_free(struct overrides *overrides);

/* These return false if there already is an override for it. */
bool overrides_add_key(struct overrides *overrides, struct str key, uint64_t size);
bool overrides_add_network(struct overrides *overrides, const struct ip_network *network,
                           uint64_t size);

/* These return `otherwise` if nothing matches. Of several networks, the smallest wins. */
uint64_t overrides_for_key(const struct overrides *overrides, struct str key, uint64_t otherwise);
uint64_t overrides_for_ip(const struct overrides *overrides, const struct ip *ip,
                          uint64_t otherwise);
