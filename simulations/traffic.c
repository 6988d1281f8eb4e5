#include "simulations/traffic.h"

#include <stdio.h>

#include "base/clock.h"

/* Each check has its own even slot of time, and falls somewhere in it. So a span holds the same
 * number of checks whatever the seed, but they meet faults and each other differently. */
static void schedule(struct traffic *traffic, size_t index)
{
    const struct flow *flow = &traffic->scenario->flows[index];
    double slot_us = (double)flow->per_ms * 1000 / (double)flow->count;
    double place =
        (double)traffic->flows[index].made++ + (double)rng_below(&traffic->rng, 999) / 1000;
    int64_t at_us = flow->from_ms * 1000 + (int64_t)(place * slot_us);
    traffic->flows[index].next_us = at_us < flow->until_ms * 1000 ? at_us : CLOCK_NEVER;
}

void traffic_init(struct traffic *traffic, const struct scenario *scenario)
{
    *traffic = (struct traffic){.scenario = scenario, .rng = {~scenario->seed}};
    for (size_t i = 0; i < scenario->flow_count; i++)
        schedule(traffic, i);
}

bool traffic_next(struct traffic *traffic, struct arrival *arrival)
{
    *arrival = (struct arrival){.at_us = CLOCK_NEVER};
    for (size_t i = 0; i < traffic->scenario->flow_count; i++)
        if (traffic->flows[i].next_us < arrival->at_us)
            *arrival = (struct arrival){.at_us = traffic->flows[i].next_us, .flow = i};
    if (arrival->at_us == CLOCK_NEVER)
        return false;
    arrival->key = rng_below(&traffic->rng, traffic->scenario->flows[arrival->flow].keys);
    schedule(traffic, arrival->flow);
    return true;
}

void traffic_request(const struct scenario *scenario, size_t flow, uint64_t key,
                     struct traffic_request *request)
{
    const struct flow *from = &scenario->flows[flow];
    const struct client *client = from->client;
    struct check_request *check = &request->check;
    *check = (struct check_request){.plan = from->plan,
                                    .reserve = from->reserves,
                                    .wait_ms = from->wait_ms,
                                    .cost_count = client->unit_count};
    for (size_t i = 0; i < client->unit_count; i++)
        check->costs[i] = (struct check_cost){client->units[i], from->costs[i]};

    struct str value = from->key;
    for (size_t i = 0; i < client->limit_count; i++) {
        struct str name = client->limits[i].per;
        size_t known = 0;
        while (known < check->key_count && !str_equal(check->keys[known].name, name))
            known++;
        if (!name.len || known < check->key_count)
            continue;
        if (!value.len) {
            (void)snprintf(request->key, sizeof request->key, "%hhu.%hhu.%hhu.%hhu",
                           (uint8_t)(10 + flow), (uint8_t)(key >> 16), (uint8_t)(key >> 8),
                           (uint8_t)key);
            value = str_from(request->key);
        }
        check->keys[check->key_count++] = (struct check_key){name, value};
    }
}
