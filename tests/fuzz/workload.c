#include "tests/fuzz/workload.h"

#include <stdlib.h>

enum { PEEK = 1, RESERVE = 2, WAIT = 4, IDEMPOTENT = 8, COST_SHIFT = 4, RUN_CLIENTS_MAX = 8 };

static const char *const keys[] = {"192.0.2.1", "10.1.2.3", "2001:db8::1"};

void workload_open(struct workload *workload, struct engine_host host)
{
    const struct engine_options options = {
        .name = "n1",
        .cluster = "fuzz",
        .address = "a1",
        .min_nodes = 1,
        .redis_timeout_ms = 100,
        .memory_max = 64 * 1024,
    };
    fuzz_now_us = FUZZ_START_US;
    *workload = (struct workload){.engine = engine_create(&options, &host, fuzz_now_us)};
}

void workload_set_clients(struct workload *workload, const struct catalog *catalog)
{
    workload->clients = catalog_sorted(catalog);
    workload->client_count = catalog_count(catalog);
    engine_set_policies(workload->engine, catalog);
}

void workload_close(struct workload *workload)
{
    engine_destroy(workload->engine, fuzz_now_us);
    assert(!workload->unanswered);
    free(workload->clients);
    buf_free(&workload->ticket);
}

static void take_answer(struct workload *workload, struct str ticket)
{
    assert(workload->unanswered > 0);
    workload->unanswered--;
    if (ticket.len) {
        workload->ticket.len = 0;
        buf_add(&workload->ticket, ticket);
    }
}

static void on_decision(void *workload, const struct decision *decision)
{
    take_answer(workload, decision->fault ? STR("") : decision->ticket);
    if (decision->fault)
        return;
    assert(decision->allowed || decision->reason != REASON_NONE);
    assert(decision->source < SOURCE_COUNT && decision->reason < REASON_COUNT);
    assert(decision->retry_after_ms >= 0);
    assert(!decision->standing_count || decision->tightest < decision->standing_count);
    for (size_t i = 0; i < decision->standing_count; i++) {
        const struct standing *standing = &decision->standings[i];
        assert(standing->remaining <= standing->size && standing->reset_ms >= 0);
    }
}

static void on_amendment(void *workload, const struct amendment *amendment)
{
    assert(amendment->result <= AMEND_UNAVAILABLE);
    take_answer(workload, amendment->ticket);
}

static void on_paused(void *workload, int64_t for_ms, bool shared)
{
    (void)shared;
    assert(for_ms >= 0);
    take_answer(workload, STR(""));
}

static const struct client *pick_client(const struct workload *workload, uint8_t who)
{
    return workload->clients[who % workload->client_count];
}

static struct str pick_key(const struct workload *workload, uint8_t who)
{
    return str_from(keys[who / workload->client_count % COUNT_OF(keys)]);
}

static void add_key(struct check_request *request, struct str name, struct str value)
{
    for (size_t i = 0; i < request->key_count; i++)
        if (str_equal(request->keys[i].name, name))
            return;
    request->keys[request->key_count++] = (struct check_key){name, value};
}

void workload_check(struct workload *workload, uint8_t who, uint8_t how)
{
    static const uint64_t costs[] = {1, 2, 0, 5, 100, RULE_LIMIT_MAX};
    const struct client *client = pick_client(workload, who);
    struct check_request request = {
        .peek = how & PEEK,
        .reserve = how & RESERVE,
        .wait_ms = how & WAIT ? 1500 : 0,
        .idempotency_key = how & IDEMPOTENT ? STR("once") : STR(""),
        .cost_count = client->unit_count,
    };
    for (size_t i = 0; i < client->unit_count; i++)
        request.costs[i] = (struct check_cost){
            client->units[i], costs[(size_t)(how >> COST_SHIFT) % COUNT_OF(costs)]};
    for (size_t i = 0; i < client->limit_count; i++)
        if (client->limits[i].per.len)
            add_key(&request, client->limits[i].per, pick_key(workload, who));

    struct error error;
    workload->unanswered++;
    if (engine_submit(workload->engine, client, &request, on_decision, workload, fuzz_now_us,
                      &error) != ENGINE_ACCEPTED)
        workload->unanswered--;
}

void workload_amend(struct workload *workload, uint8_t how)
{
    char *ticket = str_copy(buf_str(&workload->ticket)); /* a renewal replaces it */
    const struct amend_request request = {
        .ticket = str_from(ticket),
        .renew = how & 1,
        .cost_count = how % 4 == 2,
        .costs = {{STR("tokens"), how / 4}},
    };
    struct error error;
    workload->unanswered++;
    if (engine_amend(workload->engine, &request, on_amendment, workload, fuzz_now_us, &error) !=
        ENGINE_ACCEPTED)
        workload->unanswered--;
    free(ticket);
}

void workload_pause(struct workload *workload, uint8_t who, uint8_t how)
{
    struct error error;
    struct str key = how & 1 ? pick_key(workload, who) : STR("");
    workload->unanswered++;
    if (engine_pause(workload->engine, pick_client(workload, who), key, 1 + how * 10, on_paused,
                     workload, fuzz_now_us, &error) != ENGINE_ACCEPTED)
        workload->unanswered--;
}

void workload_run(struct workload *workload)
{
    uint8_t count = (uint8_t)MIN(workload->client_count, RUN_CLIENTS_MAX);
    for (uint8_t who = 0; who < count; who++) {
        workload_check(workload, who, RESERVE);
        workload_check(workload, who, 3 << COST_SHIFT | WAIT);
        workload_check(workload, who, 5 << COST_SHIFT);
        engine_tick(workload->engine, fuzz_now_us += 300 * 1000);
        workload_amend(workload, who);
    }
}
