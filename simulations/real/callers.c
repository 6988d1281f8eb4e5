#include "simulations/real/callers.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/stream.h"
#include "simulations/real/servers.h"
#include "store/policy/fields.h"

struct call {
    struct stream stream;
    uv_connect_t connect;
    struct list link;
    struct callers *callers;
    struct inquiry *inquiry;
    const struct client *client;
    struct buf response;
};

static void write_request(const struct scenario *scenario, const struct arrival *arrival, bool peek,
                          struct buf *out)
{
    struct traffic_request request;
    traffic_request(scenario, arrival->flow, arrival->key, &request);
    const struct check_request *check = &request.check;
    json_t *keys = json_object();
    json_t *costs = json_object();
    for (size_t i = 0; i < check->key_count; i++)
        json_object_set_new(keys, check->keys[i].name.data, json_string(check->keys[i].value.data));
    for (size_t i = 0; i < check->cost_count; i++)
        json_object_set_new(costs, check->costs[i].unit.data,
                            json_integer((json_int_t)check->costs[i].amount));
    json_t *body = json_pack("{s:s, s:o, s:o, s:s*, s:b}", "client",
                             scenario->flows[arrival->flow].client->name.data, "keys", keys, "cost",
                             costs, "plan", check->plan.data, "peek", peek);
    struct str text = value_dump(body);
    buf_printf(out,
               "POST /v1/check HTTP/1.1\r\nHost: sentinel\r\nConnection: close\r\n"
               "X-Flow: flow%zu\r\nX-Key: %" PRIu64 "\r\nContent-Length: %zu\r\n\r\n%s",
               arrival->flow, arrival->key, text.len, text.data);
    free((char *)text.data);
    json_decref(body);
}

static uint64_t number_at(const json_t *object, const char *name)
{
    return (uint64_t)json_integer_value(json_object_get(object, name));
}

static bool read_answer(const json_t *decision, struct answer *answer)
{
    struct str source = value_text(json_object_get(decision, "source"));
    struct str reason = value_text(json_object_get(decision, "reason"));
    while (answer->source < SOURCE_COUNT && !str_equal(source, source_name(answer->source)))
        answer->source++;
    while (answer->reason < REASON_COUNT && !str_equal(reason, reason_name(answer->reason)))
        answer->reason++;
    answer->allowed = json_is_true(json_object_get(decision, "allowed"));

    const json_t *limits = json_object_get(decision, "limits");
    size_t count = limits ? json_array_size(limits) : json_object_get(decision, "limit") != NULL;
    answer->standing_count = MIN(count, POLICY_LIMITS_MAX);
    for (size_t i = 0; i < answer->standing_count; i++) {
        const json_t *standing = limits ? json_array_get(limits, i) : decision;
        answer->standings[i].size = number_at(standing, "limit");
        answer->standings[i].remaining = number_at(standing, "remaining");
    }
    return answer->source < SOURCE_COUNT && answer->reason < REASON_COUNT;
}

static void conclude(struct call *call)
{
    static const char node_header[] = "\r\nx-node: n";
    struct callers *callers = call->callers;
    buf_add_char(&call->response, '\0');
    const char *node = strstr(call->response.data, node_header);
    const char *body = strstr(call->response.data, "\r\n\r\n");
    json_t *decision = body ? json_loads(body, 0, NULL) : NULL;
    struct answer answer = {
        .node = node ? strtoul(node + strlen(node_header), NULL, 10) - 1 : NODES_MAX,
    };

    int64_t now_ms = clock_now_ms() - callers->origin_ms;
    if (node && read_answer(decision, &answer)) {
        judge_answer(callers->judge, call->inquiry, &answer, now_ms);
        const char *id = json_string_value(json_object_get(decision, "id"));
        if (id)
            buf_printf(&callers->answers, "%s\t%s\t%s\t%d\t%s\t%d\n", id,
                       node_name(answer.node).text, call->client->name.data, answer.allowed,
                       source_name(answer.source).data, call->client->audits_decisions);
    } else {
        judge_lose(callers->judge, call->inquiry, answer.node, now_ms);
        callers->lost_count += node != NULL;
    }
    json_decref(decision);
}

static void hang_up(struct call *call)
{
    list_remove(&call->link);
    call->callers->open_count--;
    stream_close(&call->stream);
}

static void on_received(struct stream *stream, struct str bytes)
{
    buf_add(&CONTAINER_OF(stream, struct call, stream)->response, bytes);
}

static void on_ended(struct stream *stream, int status)
{
    (void)status;
    struct call *call = CONTAINER_OF(stream, struct call, stream);
    conclude(call);
    hang_up(call);
}

static void on_closed(struct stream *stream)
{
    struct call *call = CONTAINER_OF(stream, struct call, stream);
    buf_free(&call->response);
    free(call);
}

static void on_connected(uv_connect_t *connect, int status)
{
    struct call *call = CONTAINER_OF(connect, struct call, connect);
    if (stream_is_closing(&call->stream))
        return;
    if (status < 0) {
        on_ended(&call->stream, status);
        return;
    }
    stream_set_reading(&call->stream, true);
    stream_flush(&call->stream);
}

void callers_send(struct callers *callers, const struct arrival *arrival, bool peek)
{
    static const struct stream_hooks hooks = {on_received, on_ended, stream_flush, on_closed};
    if (callers->open_count == CALLERS_OPEN_MAX)
        return;
    struct call *call = mem_alloc(sizeof *call);
    call->callers = callers;
    call->client = callers->scenario->flows[arrival->flow].client;
    call->inquiry = judge_ask(callers->judge, arrival, peek, clock_now_ms() - callers->origin_ms);
    list_push(&callers->open, &call->link);
    callers->open_count++;
    stream_init(&call->stream, callers->loop, &hooks);
    write_request(callers->scenario, arrival, peek, &call->stream.out);

    struct sockaddr_in balancer;
    uv_ip4_addr(SERVERS_HOST, BALANCER_PORT, &balancer);
    int status = uv_tcp_connect(&call->connect, &call->stream.tcp, (struct sockaddr *)&balancer,
                                on_connected);
    if (status < 0)
        on_connected(&call->connect, status);
}

void callers_close(struct callers *callers)
{
    LIST_EACH (link, &callers->open)
        hang_up(CONTAINER_OF(link, struct call, link));
    buf_free(&callers->answers);
}
