#include "store/policy/overrides.h"

#include "base/map.h"
#include "base/mem.h"

struct override {
    uint64_t size;
    char key[];
};

struct overrides {
    struct map by_key; /* a network's key is its struct ip_network */
    size_t length_count;
    uint8_t lengths[IP_BITS + 1]; /* of the prefixes in use, longest first */
};

struct overrides *overrides_new(void)
{
    return mem_alloc(sizeof(struct overrides));
}

void overrides_free(struct overrides *overrides)
{
    if (!overrides)
        return;
    size_t cursor = 0;
    for (struct override *override; (override = map_next(&overrides->by_key, &cursor));)
        free(override);
    map_free(&overrides->by_key);
    free(overrides);
}

bool overrides_add_key(struct overrides *overrides, struct str key, uint64_t size)
{
    struct override *override = mem_alloc(sizeof *override + key.len);
    override->size = size;
    memcpy(override->key, key.data, key.len);
    void *replaced = map_put(&overrides->by_key, (struct str){override->key, key.len}, override);
    bool is_new = !replaced;
    free(replaced);
    return is_new;
}

static struct str network_key(const struct ip_network *network)
{
    return (struct str){(const char *)network, sizeof *network};
}

bool overrides_add_network(struct overrides *overrides, const struct ip_network *network,
                           uint64_t size)
{
    if (!memchr(overrides->lengths, network->bits, overrides->length_count)) {
        size_t at = overrides->length_count++;
        for (; at && overrides->lengths[at - 1] < network->bits; at--)
            overrides->lengths[at] = overrides->lengths[at - 1];
        overrides->lengths[at] = network->bits;
    }
    return overrides_add_key(overrides, network_key(network), size);
}

uint64_t overrides_for_key(const struct overrides *overrides, struct str key, uint64_t otherwise)
{
    const struct override *override = map_get(&overrides->by_key, key);
    return override ? override->size : otherwise;
}

uint64_t overrides_for_ip(const struct overrides *overrides, const struct ip *ip,
                          uint64_t otherwise)
{
    /* Whoever writes ::/0 does not mean IPv4 too. */
    uint8_t shortest = ip_is_v4(ip) ? IP_V4_PREFIX_BITS : 0;
    for (size_t i = 0; i < overrides->length_count && overrides->lengths[i] >= shortest; i++) {
        struct ip_network network = ip_network(ip, overrides->lengths[i]);
        const struct override *override = map_get(&overrides->by_key, network_key(&network));
        if (override)
            return override->size;
    }
    return otherwise;
}
