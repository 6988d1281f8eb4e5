#include "node/node.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "node/parts.h"
#include "node/parts/audit.h"
#include "node/parts/certificate.h"
#include "node/parts/cluster.h"
#include "node/parts/policies.h"

enum { DRAIN_MS = 3000 }; /* on top of the time that a check may wait for Redis */

static void close_loop(struct node *node)
{
    uv_close((uv_handle_t *)&node->before_poll, NULL);
    uv_close((uv_handle_t *)&node->after_poll, NULL);
    uv_close((uv_handle_t *)&node->phase_timer, NULL);
    /* Signals stay caught to the end, but no longer keep the loop running. */
    for (size_t i = 0; i < COUNT_OF(node->signals); i++)
        uv_unref((uv_handle_t *)&node->signals[i]);
}

/* It only has to wake the loop: the next turn sees that it has stopped. */
static void on_phase_timer(uv_timer_t *timer)
{
    (void)timer;
}

static void limit_phase(struct node *node, int64_t duration_ms)
{
    uv_timer_start(&node->phase_timer, on_phase_timer, (uint64_t)duration_ms, 0);
}

size_t node_connections(const struct node *node)
{
    size_t count = 0;
    for (size_t port = 0; port < PORT_COUNT; port++)
        count += node->ports[port] ? node->ports[port]->connections : 0;
    return count;
}

static bool is_phase_over(const struct node *node)
{
    bool timed_out = !uv_is_active((const uv_handle_t *)&node->phase_timer);
    switch (node->phase) {
    case NODE_UNREADY:
        return timed_out;
    case NODE_DRAINING:
        return timed_out || !node_connections(node);
    case NODE_LEAVING:
        return store_has_left(node->store) && policies_has_left(node->policies);
    case NODE_SHIPPING:
        return !node->audit || audit_has_left(node->audit);
    default:
        return false;
    }
}

static void enter_next_phase(struct node *node)
{
    switch (++node->phase) {
    case NODE_UNREADY:
        limit_phase(node, node->options->shutdown_delay_ms);
        break;
    case NODE_DRAINING:
        log_info("draining connections");
        engine_stop_waiting(node->engine);
        for (size_t port = 0; port < PORT_COUNT; port++)
            if (node->ports[port])
                listener_drain(node->ports[port]);
        limit_phase(node, node->options->redis_timeout_ms + DRAIN_MS);
        break;
    case NODE_LEAVING:
        parts_close_ports(node);
        store_leave(node->store);
        policies_leave(node->policies);
        break;
    case NODE_SHIPPING:
        parts_close_deciders(node);
        if (node->audit)
            audit_leave(node->audit);
        break;
    default:
        parts_close_audit(node);
        close_loop(node);
        log_info("stopped");
    }
}

/* The order is the point: a decision is in the ledger and the journal before its reply leaves. */
static void do_work(struct node *node)
{
    if (node->store)
        store_turn(node->store);
    if (node->audit)
        audit_flush(node->audit);
    for (size_t port = 0; port < PORT_COUNT; port++)
        if (node->ports[port])
            listener_flush(node->ports[port]);
    metrics_settle(&node->metrics);
    if (node->cluster)
        cluster_turn(node->cluster, (uint64_t)policies_stored(node->policies)->version,
                     node->audit ? audit_pending(node->audit) : 0);
}

static void turn(struct node *node)
{
    do_work(node);
    if (!node->has_been_ready)
        node->has_been_ready = !status_why_unready(node);
    while (is_phase_over(node)) {
        enter_next_phase(node);
        do_work(node);
    }
}

static void on_after_poll(uv_check_t *handle)
{
    turn(CONTAINER_OF(handle, struct node, after_poll));
}

/* Timers and finished writes make output too, which must not wait behind a sleeping poll. */
static void on_before_poll(uv_prepare_t *handle)
{
    turn(CONTAINER_OF(handle, struct node, before_poll));
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct node *node = handle->data;
    if (number == SIGHUP) {
        certificate_reload(node->certificate);
        if (node->policies) {
            policies_reload(node->policies);
            cluster_reload(node->cluster);
        }
    } else if (node->phase == NODE_SERVING) {
        log_info("shutting down on %s: not ready, but serving for %s more",
                 number == SIGINT ? "SIGINT" : "SIGTERM",
                 units_format_duration(node->options->shutdown_delay_ms).text);
        enter_next_phase(node);
    } else if (node->phase <= NODE_DRAINING) {
        uv_timer_stop(&node->phase_timer); /* whoever asks again is done waiting */
    }
}

static void open_loop(struct node *node)
{
    static const int signals[COUNT_OF(node->signals)] = {SIGHUP, SIGINT, SIGTERM};
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        uv_signal_init(&node->loop, &node->signals[i]);
        node->signals[i].data = node;
        uv_signal_start(&node->signals[i], on_signal, signals[i]);
    }
    uv_timer_init(&node->loop, &node->phase_timer);
    uv_prepare_init(&node->loop, &node->before_poll);
    uv_prepare_start(&node->before_poll, on_before_poll);
    uv_check_init(&node->loop, &node->after_poll);
    uv_check_start(&node->after_poll, on_after_poll);
}

bool node_run(const struct node_options *options, struct error *error)
{
    /* Static, so that its signal handles stay valid while the process exits. */
    static struct node node;
    node.options = options;
    node.started_ms = clock_now_ms();
    int status = uv_loop_init(&node.loop);
    if (status < 0)
        return error_set(error, "cannot start an event loop: %s", uv_strerror(status));
    open_loop(&node);

    bool opened = parts_open(&node, error);
    if (!opened) {
        node.phase = NODE_STOPPED;
        parts_close_ports(&node);
        parts_close_deciders(&node);
        parts_close_audit(&node);
        close_loop(&node);
    }
    uv_run(&node.loop, UV_RUN_DEFAULT);
    return opened;
}
