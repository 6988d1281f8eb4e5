#include "tests/fuzz/served.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "node/http/json.h"
#include "node/parts.h"

enum {
    RUNS_PER_NODE = 4096, /* so that the clock stays within this century */
    MOMENT_US = 400 * 1000,
    READ_SIZE = 16 * 1024,
};

static const struct node_options options = {
    .name = "n1",
    .cluster = "fuzz",
    .policies = FUZZ_FOLDER "/policies.yaml",
    .envoy_config = FUZZ_FOLDER "/../../examples/envoy/config",
    .grpc = {"127.0.0.1", "0"},
    .listen = {"127.0.0.1", "0"},
    .admin = {"127.0.0.1", "0"},
    .no_auth = true,
    .admin_token = "admin",
    .local_memory = 1024 * 1024,
    .max_connections = 8,
    .idle_timeout_ms = 60000,
    .request_timeout_ms = 60000,
    .redis_timeout_ms = 100,
    .min_nodes = 1,
};

static struct node node;
static int peer;

static void close_node(void)
{
    parts_close_ports(&node);
    parts_close_deciders(&node);
    uv_run(&node.loop, UV_RUN_DEFAULT);
    assert(uv_loop_close(&node.loop) == 0);
}

struct node *served_begin(void)
{
    static size_t runs;
    if (runs++ % RUNS_PER_NODE == 0) {
        if (node.options)
            close_node();
        (void)signal(SIGPIPE, SIG_IGN);
        http_json_init();
        fuzz_now_us = FUZZ_START_US;
        node = (struct node){.options = &options};
        struct error error;
        assert(uv_loop_init(&node.loop) == 0 && parts_open(&node, &error));
    }
    fuzz_now_us += INT64_C(24) * ENGINE_PAUSE_MAX_MS * 1000;
    return &node;
}

static void turn(void)
{
    uv_run(&node.loop, UV_RUN_NOWAIT);
    store_turn(node.store);
    for (size_t port = 0; port < PORT_COUNT; port++)
        listener_flush(node.ports[port]);
    metrics_settle(&node.metrics);
}

void served_connect(const struct endpoint *address)
{
    struct sockaddr_in to;
    uv_ip4_addr(address->host, (int)strtol(address->port, NULL, 10), &to);
    peer = socket(AF_INET, SOCK_STREAM, 0);
    /* If libFuzzer's alarm interrupts it, the connection is made all the same. */
    if (connect(peer, (struct sockaddr *)&to, sizeof to) != 0)
        assert_perror(errno == EINTR ? 0 : errno);
    /* With a reset in place of TIME_WAIT, ports do not run out. */
    setsockopt(peer, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    setsockopt(peer, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    while (!node_connections(&node))
        turn();
}

static void run_until_quiet(struct buf *replies)
{
    for (ssize_t got = READ_SIZE; got == READ_SIZE;) {
        turn();
        got = recv(peer, buf_reserve(replies, READ_SIZE), READ_SIZE, MSG_DONTWAIT);
        replies->len += (size_t)MAX(got, 0);
    }
}

void served_exchange(struct str bytes, struct buf *replies)
{
    send(peer, bytes.data, bytes.len, MSG_DONTWAIT); /* the node may have closed its end */
    run_until_quiet(replies);
    fuzz_now_us += MOMENT_US;
}

void served_end(struct buf *replies)
{
    shutdown(peer, SHUT_WR);
    run_until_quiet(replies);
    close(peer);
    while (node_connections(&node)) /* if it never lets go, the run times out */
        turn();
    store_turn(node.store);
    assert(engine_status(node.engine).held == 0);
}
