#include "simulations/virtual/scale.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/units.h"
#include "simulations/virtual/run.h"
#include "simulations/virtual/world.h"

enum { POLL_MS = 50, PATIENCE_MS = 10 * MS_PER_MINUTE, META_SIZE = 40 };

struct site {
    struct fleet *fleet;
    struct gossip *gossip;
    int64_t alarm_us;
    char name[24], address[24];
};

struct fleet {
    struct agenda agenda;
    struct rng rng;
    struct site *sites;
    size_t count;    /* the crashed one is past it */
    size_t boundary; /* of a split; 0 for none */
    unsigned loss_percent;
};

static void on_alarm(struct event *event);

static void take_turn(struct site *site)
{
    struct agenda *agenda = &site->fleet->agenda;
    if (gossip_deadline_ms(site->gossip) <= agenda->now_us / 1000)
        gossip_tick(site->gossip, agenda->now_us / 1000);
    int64_t alarm_us = gossip_deadline_ms(site->gossip) * 1000;
    if (alarm_us < site->alarm_us) {
        site->alarm_us = MAX(alarm_us, agenda->now_us);
        agenda_add(agenda, site->alarm_us, event_new(on_alarm, site, 0, STR("")));
    }
}

static void on_alarm(struct event *event)
{
    struct site *site = event->subject;
    if (site->gossip && site->alarm_us == site->fleet->agenda.now_us) {
        site->alarm_us = CLOCK_NEVER;
        take_turn(site);
    }
}

static void on_packet(struct event *event)
{
    struct site *site = event->subject;
    if (!site->gossip)
        return;
    gossip_receive(site->gossip, site->fleet->sites[event->tag].address, event_bytes(event),
                   site->fleet->agenda.now_us / 1000);
    take_turn(site);
}

static void send_packet(void *context, const char *address, struct str packet)
{
    struct fleet *fleet = ((struct site *)context)->fleet;
    size_t from = (size_t)((struct site *)context - fleet->sites);
    size_t to = strtoul(strchr(address, ':') + 1, NULL, 10);
    if ((from < fleet->boundary) == (to < fleet->boundary) &&
        rng_below(&fleet->rng, 100) >= fleet->loss_percent)
        agenda_add(&fleet->agenda, fleet->agenda.now_us + world_latency_us(&fleet->rng),
                   event_new(on_packet, &fleet->sites[to], from, packet));
}

static void pass(struct fleet *fleet, int64_t duration_ms)
{
    agenda_run(&fleet->agenda, fleet->agenda.now_us + duration_ms * 1000);
}

/* Names, addresses and metadata are as long as a deployment's, so that the bytes are too. */
static void start_sites(struct fleet *fleet)
{
    static const char meta[META_SIZE];
    for (size_t i = 0; i < fleet->count; i++) {
        struct site *site = &fleet->sites[i];
        *site = (struct site){.fleet = fleet, .alarm_us = CLOCK_NEVER};
        (void)snprintf(site->name, sizeof site->name, "sentinel-%04hu", (uint16_t)i);
        (void)snprintf(site->address, sizeof site->address, "10.0.10.10:%04hu", (uint16_t)i);
        const struct gossip_options options = {
            site->name,  site->address, &(struct seal_keys){.count = 1}, rng_next(&fleet->rng),
            send_packet, site,
        };
        site->gossip = gossip_new(&options, fleet->agenda.now_us / 1000);
        gossip_set_meta(site->gossip, (struct str){meta, sizeof meta}, true);
        gossip_set_seeds(site->gossip, &(const char *){fleet->sites[0].address}, 1,
                         fleet->agenda.now_us / 1000);
        take_turn(site);
        agenda_run(&fleet->agenda, fleet->agenda.now_us + 1000000 / (int64_t)fleet->count);
    }
}

/* Until each counts the nodes on its side. */
static int64_t await_agreement(struct fleet *fleet)
{
    for (int64_t waited_ms = 0; waited_ms < PATIENCE_MS; waited_ms += POLL_MS) {
        size_t i = 0;
        while (i < fleet->count &&
               gossip_status(fleet->sites[i].gossip).live ==
                   (i < fleet->boundary ? fleet->boundary : fleet->count - fleet->boundary))
            i++;
        if (i == fleet->count)
            return waited_ms;
        pass(fleet, POLL_MS);
    }
    return -1;
}

/* Passes the time, and returns what the counters of all nodes gained. */
static struct gossip_counters observe(struct fleet *fleet, int64_t duration_ms)
{
    struct gossip_counters sums[2] = {0};
    for (size_t round = 0; round < 2; round++) {
        pass(fleet, round ? duration_ms : 0);
        for (size_t i = 0; i < fleet->count; i++) {
            const struct gossip_counters *counters = gossip_status(fleet->sites[i].gossip).counters;
            sums[round].bytes_sent += counters->bytes_sent;
            sums[round].suspicions += counters->suspicions;
            sums[round].deaths += counters->deaths;
        }
    }
    return (struct gossip_counters){.bytes_sent = sums[1].bytes_sent - sums[0].bytes_sent,
                                    .suspicions = sums[1].suspicions - sums[0].suspicions,
                                    .deaths = sums[1].deaths - sums[0].deaths};
}

struct scale_figures scale_measure(size_t nodes, uint64_t seed, unsigned loss_percent,
                                   int64_t lossy_ms)
{
    struct fleet fleet = {.agenda.now_us = VIRTUAL_ORIGIN_MS * 1000, .rng = {seed}, .count = nodes};
    fleet.sites = mem_alloc(nodes * sizeof *fleet.sites);
    struct scale_figures figures;
    start_sites(&fleet);
    figures.formed_ms = await_agreement(&fleet);
    pass(&fleet, 10 * (int64_t)MS_PER_SECOND);

    const int64_t calm_ms = 2 * (int64_t)MS_PER_MINUTE;
    figures.calm_bytes = (double)observe(&fleet, calm_ms).bytes_sent * MS_PER_SECOND /
                         (double)calm_ms / (double)nodes;
    fleet.loss_percent = loss_percent;
    const struct gossip_counters lossy = observe(&fleet, lossy_ms);
    fleet.loss_percent = 0;
    figures.lossy_bytes =
        (double)lossy.bytes_sent * MS_PER_SECOND / (double)lossy_ms / (double)nodes;
    figures.suspicions = lossy.suspicions;
    figures.false_deaths = lossy.deaths;

    await_agreement(&fleet);
    gossip_free(fleet.sites[--fleet.count].gossip);
    fleet.sites[fleet.count].gossip = NULL;
    figures.detected_ms = await_agreement(&fleet);

    fleet.boundary = fleet.count / 2;
    await_agreement(&fleet);
    fleet.boundary = 0;
    figures.healed_ms = await_agreement(&fleet);

    for (size_t i = 0; i < fleet.count; i++)
        gossip_free(fleet.sites[i].gossip);
    free(fleet.sites);
    agenda_free(&fleet.agenda);
    return figures;
}
