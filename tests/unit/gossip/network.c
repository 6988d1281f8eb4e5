#include "tests/unit/gossip/network.h"

#include <stdio.h>

#include "base/mem.h"
#include "tests/unit/unit.h"

enum { STEP_MS = 10 }; /* and the time that a packet takes */

struct flight {
    struct list link;
    size_t from, to, len;
    char bytes[];
};

static size_t number_of(const char *name_or_address)
{
    return strtoul(name_or_address + 1, NULL, 10);
}

static void send_packet(void *context, const char *address, struct str packet)
{
    struct host *host = context;
    struct network *network = host->network;
    size_t from = (size_t)(host - network->hosts);
    size_t to = number_of(address);
    assert_in_range(packet.len, SEAL_OVERHEAD, SEAL_PACKET_MAX);
    if (network->tap)
        network->tap(network->tap_context, from, address, packet);
    if (to >= NETWORK_NODES_MAX || network->is_cut[from][to] ||
        rng_below(&network->rng, 100) < network->loss_percent)
        return;
    struct flight *flight = mem_alloc(sizeof *flight + packet.len);
    flight->from = from;
    flight->to = to;
    flight->len = packet.len;
    memcpy(flight->bytes, packet.data, packet.len);
    list_push(&network->flying, &flight->link);
}

static void observe(void *context, const struct member *member, enum member_state was)
{
    struct host *host = context;
    if (member->state != was && number_of(member->name) < NETWORK_NODES_MAX)
        host->entries[number_of(member->name)][member->state]++;
}

int64_t network_clock_ms(const struct network *network, size_t host)
{
    return network->now_ms + network->hosts[host].skew_ms;
}

struct gossip *network_start(struct network *network, size_t host, size_t named)
{
    struct host *started = &network->hosts[host];
    network_kill(network, host);
    network->size = MAX(network->size, host + 1);
    started->network = network;
    (void)snprintf(started->name, sizeof started->name, "n%u", (unsigned)named);
    (void)snprintf(started->address, sizeof started->address, "a%u", (unsigned)host);
    const struct gossip_options options = {
        started->name,           started->address, &network->keys,
        rng_next(&network->rng), send_packet,      started,
    };
    started->gossip = gossip_new(&options, network_clock_ms(network, host));
    gossip_observe(started->gossip, observe, started);
    return started->gossip;
}

void network_join(struct network *network, size_t host, size_t seed)
{
    const char *address = network->hosts[seed].address;
    gossip_set_seeds(network->hosts[host].gossip, &address, 1, network_clock_ms(network, host));
}

void network_kill(struct network *network, size_t host)
{
    gossip_free(network->hosts[host].gossip);
    network->hosts[host].gossip = NULL;
}

void network_split(struct network *network, size_t boundary, bool is_cut)
{
    for (size_t a = 0; a < boundary; a++)
        for (size_t b = boundary; b < NETWORK_NODES_MAX; b++)
            network->is_cut[a][b] = network->is_cut[b][a] = is_cut;
}

struct network *network_new(size_t size, uint64_t seed)
{
    struct network *network = mem_alloc(sizeof *network);
    network->now_ms = INT64_C(1800000000000);
    network->rng.state = seed;
    list_init(&network->flying);
    assert_true(seal_keys_derive(&network->keys, "test", STR(NETWORK_SECRET), &(struct error){0}));
    for (size_t i = 0; i < size; i++) {
        network_start(network, i, i);
        network_join(network, i, 0);
        network_run(network, (int64_t)rng_below(&network->rng, 100));
    }
    network_await_live(network, size, 5000);
    return network;
}

void network_free(struct network *network)
{
    for (size_t i = 0; i < network->size; i++)
        network_kill(network, i);
    for (struct list *link; (link = list_pop(&network->flying));)
        free(link);
    free(network);
}

static bool is_running(const struct host *host)
{
    return host->gossip && !host->is_paused;
}

static void step(struct network *network)
{
    network->now_ms += STEP_MS;
    struct list later;
    list_push(&network->flying, &later);
    for (struct list *link; (link = list_pop(&network->flying)) != &later; free(link)) {
        const struct flight *flight = CONTAINER_OF(link, struct flight, link);
        if (is_running(&network->hosts[flight->to]))
            gossip_receive(network->hosts[flight->to].gossip, network->hosts[flight->from].address,
                           (struct str){flight->bytes, flight->len},
                           network_clock_ms(network, flight->to));
    }
    for (size_t i = 0; i < network->size; i++) {
        const struct host *host = &network->hosts[i];
        if (is_running(host) && gossip_deadline_ms(host->gossip) <= network_clock_ms(network, i))
            gossip_tick(host->gossip, network_clock_ms(network, i));
    }
}

void network_run(struct network *network, int64_t duration_ms)
{
    for (; duration_ms > 0; duration_ms -= STEP_MS)
        step(network);
}

void network_await_live(struct network *network, size_t live, int64_t limit_ms)
{
    for (int64_t waited_ms = 0;; waited_ms += STEP_MS) {
        size_t i = 0;
        while (i < network->size &&
               (!is_running(&network->hosts[i]) || network_live(network, i) == live))
            i++;
        if (i == network->size)
            return;
        if (waited_ms >= limit_ms)
            fail_msg("host %zu counts %zu live, not %zu", i, network_live(network, i), live);
        step(network);
    }
}

const struct member *network_view(const struct network *network, size_t host, size_t peer)
{
    char name[16];
    (void)snprintf(name, sizeof name, "n%u", (unsigned)peer);
    return gossip_find(network->hosts[host].gossip, str_from(name),
                       network_clock_ms(network, host));
}

size_t network_live(const struct network *network, size_t host)
{
    return gossip_status(network->hosts[host].gossip).live;
}

const struct gossip_counters *network_counters(const struct network *network, size_t host)
{
    return gossip_status(network->hosts[host].gossip).counters;
}
