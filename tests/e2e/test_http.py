"""HTTP/1 as bytes on a socket: framing, order, timeouts, back-pressure and caps."""

import contextlib
import resource
import socket
import threading
import time

import psutil
import pytest

from harness import Nodes, Response, wait_until

POLICIES = {
    "clients": {
        "shared": {"limits": [{"limit": 10**9, "window": "30d"}]},
        "local": {"counting": "local", "limits": [{"limit": 10**9, "window": "30d"}]},
    }
}
BODY = b'{"client":"local"}'
HEALTH = b"GET /healthz HTTP/1.1\r\n\r\n"
CHUNKED = b"POST /v1/check HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"


def get(client):
    return f"GET /v1/check?client={client} HTTP/1.1\r\nHost: x\r\n\r\n".encode()


def post(headers=b"", body=BODY):
    return b"POST /v1/check HTTP/1.1\r\n%sContent-Length: %d\r\n\r\n%s" % (headers, len(body), body)


class Wire:
    def __init__(self, address):
        self.socket = socket.create_connection(address, 30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file = self.socket.makefile("rb")

    def send(self, data):
        self.socket.sendall(data)
        return self

    def read(self, head_only=False):
        version, status, _ = self.file.readline().split(b" ", 2)
        assert version == b"HTTP/1.1"
        headers = {}
        while line := self.file.readline().strip():
            name, value = line.decode().split(": ", 1)
            headers[name.lower()] = value
        length = 0 if head_only else int(headers.get("content-length", 0))
        return Response(int(status), headers, self.file.read(length))

    def has_ended(self):
        return self.file.read(1) == b""

    def close(self):
        self.file.close()
        self.socket.close()


@pytest.fixture
def connect(stack):
    def connect(address):
        wire = Wire(address)
        stack.callback(wire.close)
        return wire

    return connect


@pytest.fixture(scope="module")
def node():
    with Nodes() as nodes:
        yield nodes.start(POLICIES)


@pytest.fixture
def wire(node, connect):
    return connect(node.address)


def drops(node, cause, port="checks"):
    return node.metrics()[f'http_drops_total{{port="{port}",cause="{cause}"}}']


def test_http_1_0_closes_unless_asked_to_keep_alive(wire):
    kept = wire.send(b"GET /healthz HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n").read()
    assert kept.headers["connection"] == "keep-alive"
    assert wire.send(b"GET /healthz HTTP/1.0\r\n\r\n").read().headers["connection"] == "close"
    assert wire.has_ended()


def test_what_follows_connection_close_spends_nothing(node, wire):
    last = wire.send(post(b"Connection: close\r\n") + post()).read()
    assert wire.has_ended()
    assert node.check("local")["remaining"] == last["remaining"] - 1


def test_head_has_the_length_but_no_body(wire):
    wire.send(b"HEAD /healthz HTTP/1.1\r\n\r\n" + HEALTH)
    head, whole = wire.read(head_only=True), wire.read()
    assert int(head.headers["content-length"]) == len(whole.body) > 0


def test_a_chunked_body_may_have_extensions_and_trailers(wire):
    chunks = b"5;x=y\r\n%s\r\n%x\r\n%s\r\n0\r\nOrigin: z\r\n\r\n" % (BODY[:5], 13, BODY[5:])
    wire.send(CHUNKED + chunks + post())
    assert wire.read().allowed and wire.read().allowed


def test_a_caller_that_expects_100_continue_gets_it_in_turn(wire):
    wire.send(HEALTH + post(b"Expect: 100-Continue\r\n")[: -len(BODY)])
    assert [wire.read().status, wire.read().status] == [200, 100]
    assert wire.send(BODY).read().allowed


@pytest.mark.parametrize(
    "request_bytes",
    [
        post(b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n"),
        post() + b"\r\n",
        b"GET http://limiter:8080/v1/check?client=local HTTP/1.1\r\n\r\n",
    ],
    ids=["an offer to upgrade", "an empty line after the body", "an absolute target"],
)
def test_unusual_requests_leave_the_connection_usable(wire, request_bytes):
    wire.send(request_bytes * 2)
    assert wire.read().allowed and wire.read().allowed


def test_replies_keep_their_order_when_later_checks_are_decided_first(nodes, redis, proxy, connect):
    link = proxy(redis.address)
    node = nodes.start(POLICIES, redis=redis.url_via(link.address))
    link.hold()
    wire = connect(node.address).send((get("shared") + get("local") + get("nobody")) * 20)
    wire.socket.shutdown(socket.SHUT_WR)
    wait_until(lambda: node.status()["checks"]["allowed"] == 20, "the local decisions")
    link.heal()

    for spent in range(1, 21):
        for source in ("shared", "local"):
            reply = wire.read()
            assert (reply["source"], reply["remaining"]) == (source, 10**9 - spent)
        assert wire.read().status == 404
    assert wire.has_ended()


def test_a_caller_may_vanish_while_its_checks_wait(nodes, redis, proxy, connect):
    link = proxy(redis.address)
    node = nodes.start(POLICIES, redis=redis.url_via(link.address))
    link.hold()
    wire = connect(node.address).send(HEALTH + get("shared") * 5)
    wait_until(lambda: node.status()["checks"]["waiting"] == 5, "the checks to wait")
    open_before = node.status()["checks"]["connections"]
    wire.close()  # with a reply unread, which resets the connection
    wait_until(lambda: node.status()["checks"]["connections"] < open_before, "the reset")
    link.heal()
    assert node.check("shared")["remaining"] == 10**9 - 6


def test_a_deep_pipeline_is_read_no_faster_than_it_is_answered(nodes, redis, proxy, connect):
    link = proxy(redis.address)
    node = nodes.start(POLICIES, redis=redis.url_via(link.address))
    link.hold()
    wire = connect(node.address)
    sender = threading.Thread(target=wire.send, args=[get("shared") * 5000])
    sender.start()
    wait_until(lambda: node.status()["checks"]["waiting"] >= 1024, "the pipeline to fill")
    assert node.status()["checks"]["waiting"] == 1024
    link.heal()
    assert [10**9 - wire.read()["remaining"] for _ in range(5000)] == list(range(1, 5001))
    sender.join()


MALFORMED = {
    "not HTTP": (b"hello there\r\n\r\n", 400, "malformed HTTP"),
    "TLS": (b"\x16\x03\x01\x02\x00\x01", 400, "not TLS"),
    "HTTP/2": (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 505, "HTTP/1.1"),
    "two lengths": (post(b"Content-Length: 3\r\n"), 400, "Content-Length"),
    "length and chunks": (post(b"Transfer-Encoding: chunked\r\n"), 400, "Content-Length"),
    "bad chunk": (CHUNKED + b"zz\r\n", 400, "chunk size"),
    "long target": (get("x" * 9000), 414, "8192 bytes"),
    "long header": (post(b"X: " + b"x" * 40000 + b"\r\n"), 431, "32768 bytes"),
    "many headers": (post(b"X: x\r\n" * 100), 431, "100 headers"),
    "long body": (post(body=b" " * (3 << 20)), 413, "2097152 bytes"),
    "long chunks": (CHUNKED + b"300000\r\n" + b" " * (3 << 20), 413, "2097152 bytes"),
    "endless trailer": (CHUNKED + b"0\r\nX: " + b"x" * (5 << 20), 413, "2097152 bytes"),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_malformed_http_is_explained_after_earlier_replies_and_ends_the_connection(
    node, wire, name
):
    request_bytes, status, explanation = MALFORMED[name]
    before = drops(node, "protocol")
    assert wire.send(post() + request_bytes).read().allowed
    problem = wire.read()
    assert (problem.status, problem["status"]) == (status, status)
    assert explanation in problem["detail"]
    assert problem.headers["content-type"] == "application/problem+json"
    assert wire.has_ended() and drops(node, "protocol") == before + 1


def test_a_request_cut_short_is_a_400(wire):
    wire.send(post()[:-1]).socket.shutdown(socket.SHUT_WR)
    assert "middle of a request" in wire.read()["detail"]


def test_a_wrong_method_lists_the_right_ones_and_a_wrong_port_names_the_other(node):
    reply = node.http.request("PATCH", "/v1/check")
    assert (reply.status, reply.headers["allow"]) == (405, "POST, GET, HEAD")
    assert "admin port" in node.http.get("/status")["detail"]
    assert node.admin.get("/v1/check?client=local").status == 404
    assert node.http.get("/v1/check/").status == node.admin.get("/v1/clients//usage").status == 404


def test_an_idle_connection_is_closed_but_one_that_awaits_a_reply_is_not(
    nodes, redis, proxy, connect
):
    link = proxy(redis.address)
    node = nodes.start(POLICIES, redis=redis.url_via(link.address), idle_timeout="500ms")
    link.hold()
    waiting = connect(node.address).send(get("shared"))
    assert connect(node.address).has_ended()
    link.heal()
    assert waiting.read().allowed


def test_a_request_that_trickles_in_gets_a_408(nodes, connect):
    node = nodes.start(POLICIES, request_timeout="200ms")
    wire = connect(node.address).send(b"GET /healthz HTTP/1.1\r\nX: ")
    wait_until(lambda: wire.send(b"x") and drops(node, "slow_sender"), "the timeout")
    assert wire.read().status == 408


def test_a_caller_that_never_reads_is_held_back_and_then_dropped(nodes, connect):
    node = nodes.start(POLICIES, request_timeout="300ms")
    wire = connect(node.address)
    deadline = time.monotonic() + 30
    with pytest.raises(ConnectionError):
        while time.monotonic() < deadline:
            wire.send(get("local") * 1000)
    assert drops(node, "slow_reader") == 1
    assert node.status()["checks"]["allowed"] < 100_000
    assert node.check("local").allowed


def test_unfinished_requests_cannot_fill_memory(nodes, connect):
    node = nodes.start(POLICIES, request_timeout="1m")
    almost_whole = post(body=b" " * (2 << 20))[:-1]
    wires = [connect(node.address) for _ in range(140)]
    for wire in wires:
        with contextlib.suppress(ConnectionError):
            wire.send(almost_whole)
    wait_until(lambda: drops(node, "memory"), "a connection to be dropped")
    assert node.check("local").allowed
    for wire in wires:
        wire.close()


def test_the_start_of_a_request_does_not_keep_the_memory_of_the_one_before(nodes, connect):
    node = nodes.start(POLICIES, request_timeout="1m", env={"ASAN_OPTIONS": "quarantine_size_mb=0"})
    large = post(body=b" " * (2 << 20))
    before = psutil.Process(node.pid).memory_info().rss
    wires = [connect(node.address) for _ in range(50)]
    for wire in wires:
        assert wire.send(large + b"G").read().status == 413
    assert psutil.Process(node.pid).memory_info().rss - before < 50 << 20
    for wire in wires:
        wire.close()


def test_at_the_cap_a_newcomer_is_refused_or_displaces_a_silent_connection(
    nodes, redis, proxy, connect
):
    link = proxy(redis.address)
    node = nodes.start(POLICIES, redis=redis.url_via(link.address), max_connections=2)
    node.http.close()
    wait_until(lambda: node.status()["checks"]["connections"] == 0, "an empty port")
    link.hold()
    oldest, newest = (connect(node.address).send(get("shared")) for _ in range(2))
    wait_until(lambda: node.status()["checks"]["waiting"] == 2, "both checks to wait")
    assert "cap of 2 connections" in connect(node.address).read()["detail"]

    link.heal()
    assert oldest.read().allowed and newest.read().allowed

    def is_served():
        assert newest.send(HEALTH).read().status == 200
        return connect(node.address).send(HEALTH).read().status == 200

    wait_until(is_served, "a newcomer to be served", interval_s=0.1)
    assert oldest.has_ended()


def test_a_full_admin_port_refuses_newcomers_and_leaves_checks_alone(nodes, connect):
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    node = nodes.start(POLICIES)
    wires = [connect(node.admin.address) for _ in range(1024)]

    def refusal():
        for wire in wires:
            with contextlib.suppress(ConnectionError):  # on a slow machine, some are displaced
                wire.send(b"\r\n")
        wires.append(connect(node.admin.address))
        return wires[-1].send(HEALTH).read().json.get("detail")

    assert "cap of 1024 connections" in wait_until(refusal, "a newcomer to be refused")
    assert node.check("local").allowed
    for wire in wires:
        wire.close()
    wait_until(lambda: connect(node.admin.address).send(HEALTH).read().status == 200, "room")
    assert drops(node, "full", "admin")


def test_connections_leave_descriptors_for_the_admin_port(nodes, connect):
    node = nodes.create(POLICIES)
    node.wrapper = ["prlimit", "--nofile=128"]
    node.start()
    assert resource.prlimit(node.pid, resource.RLIMIT_NOFILE) == (128, 128)
    for _ in range(200):
        connect(node.address)
    wait_until(lambda: drops(node, "full") >= 150, "the excess to be refused")
    checks = connect(node.admin.address).send(b"GET /status HTTP/1.0\r\n\r\n").read()["checks"]
    assert checks["connections"] == checks["connections_max"] == 48
