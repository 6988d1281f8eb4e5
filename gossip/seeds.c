#include "gossip/seeds.h"

#include "base/clock.h"
#include "base/endpoint.h"
#include "base/log.h"
#include "base/mem.h"

enum {
    REFRESH_MS = 30000,
    REFRESH_ALONE_MS = 2000, /* the other nodes may be starting too, and not yet in DNS */
};

struct host {
    struct endpoint endpoint;
    struct addrinfo *addresses;
    bool is_failing;
};

/* One lookup runs at a time, since libuv's few threads also serve the disk. */
struct seeds {
    uv_timer_t timer;
    uv_getaddrinfo_t lookup;
    struct gossip *gossip; /* NULL once closing */
    int family;
    bool is_looking;
    int64_t refreshed_ms;
    size_t cursor, host_count;
    struct host hosts[SEEDS_HOSTS_MAX];
};

static void free_seeds(uv_handle_t *timer)
{
    struct seeds *seeds = timer->data;
    for (size_t i = 0; i < seeds->host_count; i++)
        uv_freeaddrinfo(seeds->hosts[i].addresses);
    free(seeds);
}

static void publish(const struct seeds *seeds)
{
    struct endpoint_text *texts = mem_alloc(GOSSIP_SEEDS_MAX * sizeof *texts);
    const char *addresses[GOSSIP_SEEDS_MAX];
    size_t count = 0;
    for (size_t i = 0; i < seeds->host_count; i++) {
        for (const struct addrinfo *found = seeds->hosts[i].addresses;
             found && count < GOSSIP_SEEDS_MAX; found = found->ai_next, count++) {
            struct endpoint endpoint = endpoint_from_address(found->ai_addr);
            texts[count] = endpoint_format(&endpoint);
            addresses[count] = texts[count].text;
        }
    }
    gossip_set_seeds(seeds->gossip, addresses, count, clock_now_ms());
    free(texts);
}

static void look_up_next(struct seeds *seeds);

static void on_lookup(uv_getaddrinfo_t *lookup, int status, struct addrinfo *addresses)
{
    struct seeds *seeds = CONTAINER_OF(lookup, struct seeds, lookup);
    struct host *host = &seeds->hosts[seeds->cursor++];
    seeds->is_looking = false;
    if (!status) {
        uv_freeaddrinfo(host->addresses);
        host->addresses = addresses;
    }
    if (!seeds->gossip) {
        uv_close((uv_handle_t *)&seeds->timer, free_seeds);
        return;
    }

    if (status && !host->is_failing)
        log_warn("--join: cannot resolve %s, and will keep trying: %s", host->endpoint.host,
                 uv_strerror(status));
    host->is_failing = status != 0;
    if (!status)
        publish(seeds);
    if (seeds->cursor < seeds->host_count)
        look_up_next(seeds);
}

static void look_up_next(struct seeds *seeds)
{
    const struct endpoint *endpoint = &seeds->hosts[seeds->cursor].endpoint;
    const struct addrinfo hints = {.ai_family = seeds->family, .ai_socktype = SOCK_DGRAM};
    seeds->is_looking = true;
    int status = uv_getaddrinfo(seeds->timer.loop, &seeds->lookup, on_lookup, endpoint->host,
                                endpoint->port, &hints);
    if (status)
        on_lookup(&seeds->lookup, status, NULL);
}

static void on_timer(uv_timer_t *timer)
{
    struct seeds *seeds = timer->data;
    int64_t now_ms = clock_now_ms();
    bool is_due =
        gossip_status(seeds->gossip).live == 1 || now_ms - seeds->refreshed_ms >= REFRESH_MS;
    if (is_due && !seeds->is_looking) {
        seeds->refreshed_ms = now_ms;
        seeds->cursor = 0;
        look_up_next(seeds);
    }
}

static bool parse_hosts(struct seeds *seeds, struct str rest, uint16_t default_port,
                        struct error *error)
{
    while (rest.len) {
        struct str text = str_trim(str_split(&rest, ','));
        if (!text.len)
            continue;
        if (seeds->host_count == SEEDS_HOSTS_MAX)
            return error_set(error, "there are more than %d hosts; a few are enough",
                             SEEDS_HOSTS_MAX);
        if (!endpoint_parse(&seeds->hosts[seeds->host_count++].endpoint, text, default_port, error))
            return false;
    }
    return true;
}

struct seeds *seeds_open(uv_loop_t *loop, const char *hosts, uint16_t default_port, int family,
                         struct gossip *gossip, struct error *error)
{
    struct seeds *seeds = mem_alloc(sizeof *seeds);
    if (!parse_hosts(seeds, str_from(hosts), default_port, error)) {
        free(seeds);
        error_wrap(error, "--join");
        return NULL;
    }
    seeds->gossip = gossip;
    seeds->family = family;
    uv_timer_init(loop, &seeds->timer);
    seeds->timer.data = seeds;
    if (seeds->host_count)
        uv_timer_start(&seeds->timer, on_timer, 0, REFRESH_ALONE_MS);
    return seeds;
}

void seeds_close(struct seeds *seeds)
{
    seeds->gossip = NULL;
    uv_timer_stop(&seeds->timer);
    if (seeds->is_looking)
        uv_cancel((uv_req_t *)&seeds->lookup);
    else
        uv_close((uv_handle_t *)&seeds->timer, free_seeds);
}
