#include "tests/unit/store/rig.h"

#include <stdio.h>

#include "base/frame.h"
#include "base/log.h"
#include "base/mem.h"

struct rig rig;

#define EACH_RUNNING(node)                                                                         \
    for (struct rig_node *node = rig.nodes; (node) < rig.nodes + RIG_NODES_MAX; (node)++)          \
        if ((node)->engine)

int64_t rig_clock_us(const struct rig_node *node)
{
    return (rig.now_ms + node->skew_ms) * 1000;
}

static void on_connect(void *context, size_t lane)
{
    assert_int_equal(lane, 0);
    ((struct rig_node *)context)->dialing = true;
}

static void on_send(void *context, size_t lane, const struct script_call *call)
{
    assert_int_equal(lane, 0);
    struct rig_node *node = context;
    enum script_operation operation = (enum script_operation)call->argument.data[0];
    node->calls[operation]++;
    node->stalled |= node->path == RIG_SILENT || node->path == RIG_REFUSED;
    if (node->stalled)
        return;
    bool skipped = node->path == RIG_SKIPS_RECONCILING && operation == SCRIPT_RECONCILE;
    redisReply *reply = skipped ? NULL : timed_redis_run(&rig.redis, call, rig.now_ms * 1000);
    node->stalled = node->path == RIG_LOSES_RECONCILING && operation == SCRIPT_RECONCILE;
    assert_true(node->reply_count < RIG_REPLIES_MAX);
    if (node->stalled)
        freeReplyObject(reply);
    else
        node->replies[node->reply_count++] = reply;
}

static void on_disconnect(void *context, size_t lane)
{
    assert_int_equal(lane, 0);
    struct rig_node *node = context;
    node->dialing = node->stalled = false;
    while (node->reply_count)
        freeReplyObject(node->replies[--node->reply_count]);
}

static void on_save(void *context, struct str page)
{
    struct rig_node *node = context;
    if (node->dead)
        return;
    size_t start = frame_begin(&node->ledger);
    buf_add(&node->ledger, page);
    frame_end(&node->ledger, start);
}

static void deliver_reply(struct rig_node *node)
{
    static struct str items[SCRIPT_KEYS_MAX];
    redisReply *reply = node->replies[0];
    memmove(node->replies, node->replies + 1, --node->reply_count * sizeof(redisReply *));
    if (!reply) {
        engine_skipped(node->engine, 0, rig_clock_us(node) + 1000);
        return;
    }
    for (size_t i = 0; i < reply->elements; i++)
        items[i] = (struct str){reply->element[i]->str, reply->element[i]->len};
    engine_replied(node->engine, 0, (struct script_reply){items, reply->elements},
                   rig_clock_us(node));
    freeReplyObject(reply);
}

bool rig_step(struct rig_node *node)
{
    node->due_us = engine_tick(node->engine, rig_clock_us(node));
    if (node->reply_count) {
        deliver_reply(node);
    } else if (node->path == RIG_REFUSED && (node->dialing || node->stalled)) {
        engine_failed(node->engine, 0, "refused", rig_clock_us(node));
    } else if (node->dialing && node->path != RIG_SILENT) {
        node->dialing = false;
        engine_connected(node->engine, 0, rig_clock_us(node));
    } else {
        return node->due_us <= rig_clock_us(node);
    }
    return true;
}

void rig_run(int64_t ms)
{
    for (int64_t end_ms = rig.now_ms + ms;;) {
        int64_t next_ms = end_ms;
        EACH_RUNNING (node) {
            while (rig_step(node)) {
            }
            next_ms = MIN(next_ms, (node->due_us + 999) / 1000 - node->skew_ms);
        }
        if (rig.now_ms == end_ms)
            return;
        rig.now_ms = next_ms;
    }
}

void rig_jump(int64_t ms)
{
    rig.now_ms += ms;
}

void rig_set_policies(const char *format, ...)
{
    char clients[1024];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(clients, sizeof clients, format, args);
    va_end(args);

    struct error error;
    struct buf text = {0};
    struct policy_file old = rig.policies;
    buf_printf(&text, "clients: {%s}\n", clients);
    if (!policy_file_parse(&rig.policies, "test", buf_str(&text), true, &error))
        fail_msg("%s", error.message);
    EACH_RUNNING (node)
        engine_set_policies(node->engine, rig.policies.clients);
    policy_file_free(&old);
    buf_free(&text);
}

void rig_start(struct rig_node *node)
{
    static uint64_t starts;
    (void)snprintf(node->name, sizeof node->name, "n%c", (char)('1' + (node - rig.nodes)));
    struct engine_options options = {
        node->name, "test", "127.0.0.1:1", 0, RIG_TIMEOUT_MS, rig.memory_max, rig.joins,
    };
    struct engine_host host = {.context = node, .save = on_save};
    host.seed = hash_stable((struct str){(const char *)&starts, sizeof starts});
    memcpy(host.ticket_key, &host.seed, sizeof host.seed);
    starts++;
    if (rig.has_redis) {
        host.lane_count = 1;
        host.connect = on_connect;
        host.send = on_send;
        host.disconnect = on_disconnect;
    }
    node->dead = false;
    node->engine = engine_create(&options, &host, rig_clock_us(node));

    struct error error;
    struct str page;
    for (struct str rest = buf_str(&node->ledger); frame_take(&rest, &page) == FRAME_WHOLE;)
        assert_true(engine_load(node->engine, page, rig_clock_us(node), &error));
    engine_set_policies(node->engine, rig.policies.clients);
    rig_run(0);
}

void rig_start_cluster(size_t count)
{
    for (size_t i = 0; i < count; i++)
        rig_start(&rig.nodes[i]);
    rig_gossip();
    rig_run(1000);
}

void rig_crash(struct rig_node *node)
{
    node->dead = true;
    engine_destroy(node->engine, rig_clock_us(node));
    node->engine = NULL;
}

void rig_gossip(void)
{
    EACH_RUNNING (node) {
        for (struct rig_node *peer = rig.nodes; peer < rig.nodes + RIG_NODES_MAX; peer++)
            roster_hear(engine_roster(node->engine), str_from(peer->name), STR(""), peer->engine,
                        peer->engine && engine_status(peer->engine).recovery.guards);
    }
}

void rig_set_paths(enum rig_path path)
{
    for (size_t i = 0; i < RIG_NODES_MAX; i++)
        rig.nodes[i].path = path;
}

void rig_flush_redis(void)
{
    freeReplyObject(timed_redis_command(&rig.redis, "FLUSHALL"));
}

static void on_decision(void *context, const struct decision *decision)
{
    struct rig_answer *answer = context;
    assert_false(answer->given);
    if (decision->fault) {
        *answer = (struct rig_answer){.given = true, .fault = decision->fault};
        return;
    }
    *answer = (struct rig_answer){
        .given = true,
        .allowed = decision->allowed,
        .source = decision->source,
        .reason = decision->reason,
        .at_ms = rig.now_ms,
        .retry_after_ms = decision->retry_after_ms,
        .replayed = decision->replayed,
    };
    memcpy(answer->id, decision->id, sizeof answer->id);
    (void)snprintf(answer->ticket, sizeof answer->ticket, "%.*s", STR_ARG(decision->ticket));
    if (decision->standing_count) {
        const struct standing *tightest = &decision->standings[decision->tightest];
        answer->size = tightest->size;
        answer->remaining = tightest->remaining;
        answer->reset_ms = tightest->reset_ms;
    }
}

void rig_submit_request(struct rig_node *node, const struct check_request *request,
                        struct rig_answer *answer)
{
    struct error error;
    *answer = (struct rig_answer){0};
    if (engine_submit(node->engine, catalog_find(rig.policies.clients, STR("c")), request,
                      on_decision, answer, rig_clock_us(node), &error) != ENGINE_ACCEPTED)
        fail_msg("%s", error.message);
}

static struct check_request request_for(const char *key, uint64_t cost, bool peek)
{
    return (struct check_request){
        .peek = peek,
        .key_count = 1,
        .keys = {{STR("key"), str_from(key)}},
        .cost_count = 1,
        .costs = {{STR("requests"), cost}},
    };
}

void rig_submit(struct rig_node *node, const char *key, uint64_t cost, bool peek,
                struct rig_answer *answer)
{
    struct check_request request = request_for(key, cost, peek);
    rig_submit_request(node, &request, answer);
}

static void await(const bool *given)
{
    rig_run(0);
    for (int waited_ms = 0; !*given; waited_ms++) {
        assert_true(waited_ms < RIG_TIMEOUT_MS);
        rig_run(1);
    }
}

struct rig_answer rig_ask(struct rig_node *node, const struct check_request *request)
{
    struct rig_answer answer;
    rig_submit_request(node, request, &answer);
    await(&answer.given);
    return answer;
}

struct rig_answer rig_check(struct rig_node *node, const char *key, uint64_t cost)
{
    struct check_request request = request_for(key, cost, false);
    return rig_ask(node, &request);
}

struct rig_answer rig_peek(struct rig_node *node, const char *key)
{
    struct check_request request = request_for(key, 1, true);
    return rig_ask(node, &request);
}

struct amend_answer {
    bool given;
    enum amend_result result;
};

static void on_amendment(void *context, const struct amendment *amendment)
{
    *(struct amend_answer *)context = (struct amend_answer){true, amendment->result};
}

enum amend_result rig_amend(struct rig_node *node, const char *ticket, int64_t cost)
{
    struct error error;
    struct amend_answer answer = {0};
    struct amend_request request = {
        .ticket = str_from(ticket),
        .renew = cost < 0,
        .cost_count = cost >= 0,
        .costs = {{STR("tokens"), (uint64_t)cost}},
    };
    if (engine_amend(node->engine, &request, on_amendment, &answer, rig_clock_us(node), &error) !=
        ENGINE_ACCEPTED)
        fail_msg("%s", error.message);
    await(&answer.given);
    return answer.result;
}

uint64_t rig_spend(struct rig_node *node, const char *key, uint64_t count)
{
    uint64_t allowed = 0;
    while (count--)
        allowed += rig_check(node, key, 1).allowed;
    return allowed;
}

int rig_reset(void **state)
{
    (void)state;
    EACH_RUNNING (node)
        rig_crash(node);
    for (size_t i = 0; i < RIG_NODES_MAX; i++)
        buf_free(&rig.nodes[i].ledger);
    policy_file_free(&rig.policies);
    rig = (struct rig){rig.redis, TIMED_REDIS_START_MS, .has_redis = true, .memory_max = 1 << 22};
    rig_flush_redis();
    return 0;
}

int rig_group_setup(void **state)
{
    (void)state;
    log_set_level(LOG_LEVEL_OFF);
    timed_redis_start(&rig.redis);
    return 0;
}

int rig_group_teardown(void **state)
{
    rig_reset(state);
    timed_redis_stop(&rig.redis);
    return 0;
}
