"""Sentinel's own gRPC service, and the server under it."""

import signal
import socket

import grpc
import h2.connection
import h2.events
import h2.settings
import pytest
from auditing import rows, wait_shipped

from harness import new_address, new_key, wait_until
from harness.rpc import HEALTH, LIMITER, Rpc, framed, message_type

Code = grpc.StatusCode
POLICIES = {
    "clients": {
        "api": {"limits": [{"limit": 2, "window": "1h", "algorithm": "strict", "per": "key"}]},
        "slow": {"limits": [{"limit": 1, "window": "1s", "algorithm": "strict"}]},
        "llm": {
            "limits": [
                {"name": "tpm", "limit": 1000, "window": "1h", "unit": "tokens", "per": "team"},
                {"name": "inflight", "concurrent": 1, "lease": "5m"},
            ]
        },
    }
}
LLM = {"client": "llm", "keys": {"team": "t"}, "cost": {"tokens": 600}}


@pytest.fixture
def serve(nodes, stack):
    """Starts a node, which gains `rpc`."""

    def serve(policies=POLICIES, **flags):
        node = nodes.start(policies, grpc=new_address(), **flags)
        node.rpc = Rpc(node.flags["grpc"])
        stack.callback(node.rpc.close)
        return node

    return serve


def failure(future):
    error = future.exception()
    assert error, future.result()
    return error.code(), error.details()


class Raw:
    """HTTP/2 a frame at a time, for what a gRPC library would never send."""

    def __init__(self, node, stack):
        self.socket = stack.enter_context(socket.create_connection(node.flags["grpc"], 30))
        self.http2 = h2.connection.H2Connection()
        self.http2.initiate_connection()
        self.events = []

    def call(self, body=None, end=True, path=HEALTH, **changes):
        stream = self.http2.get_next_available_stream_id()
        headers = {":method": "POST", ":scheme": "http", ":authority": "a", ":path": path}
        headers |= {"content-type": "application/grpc"} | changes
        self.http2.send_headers(stream, list(headers.items()))
        self.http2.send_data(stream, framed(b"") if body is None else body, end)
        return stream

    def send(self):
        self.socket.sendall(self.http2.data_to_send())

    def wait_for(self, kind):
        """The next event of that kind; None if the connection ends first."""
        while True:
            while self.events:
                if isinstance(event := self.events.pop(0), kind):
                    return event
            self.send()
            if not (data := self.socket.recv(65536)):
                return None
            self.events = self.http2.receive_data(data)

    def headers(self):
        return {
            k.decode(): v.decode() for k, v in self.wait_for(h2.events.ResponseReceived).headers
        }


def test_checks_share_counters_and_the_audit_with_http(serve, redis, database):
    node = serve(redis=redis.url, postgres=database.url)
    first = node.rpc.own("Check", client="api", key="k")
    assert (first.allowed, first.source, first.tightest.remaining) == (True, 1, 1)
    peek = node.rpc.own("Check", client="api", key="k", peek=True)
    assert (peek.allowed, peek.id) == (True, "")
    second = node.check("api", key="k")
    third = node.rpc.own("Check", client="api", key="k")
    assert (third.allowed, third.reason) == (False, 1) and third.retry_after_ms > 3_000_000
    node.kill(children=False)  # whatever was answered is already in the journal
    node.start()
    wait_shipped(node)
    assert rows(database) == {first.id: True, second["id"]: True, third.id: False}


def test_a_ticket_is_renewed_and_settled_once(serve, redis):
    rpc = serve(redis=redis.url).rpc
    check = rpc.own("Check", **LLM, reserve=True)
    assert [(each.name, each.remaining) for each in check.limits] == [("tpm", 400), ("inflight", 0)]
    renewal = rpc.own("Renew", ticket=check.ticket)
    assert (renewal.id, renewal.lease_ms) == (check.id, 300_000)
    for tokens, result in (100, "applied"), (900, "already_settled"):
        settled = rpc.own("Settle", ticket=renewal.ticket, cost={"tokens": tokens})
        assert (settled.result, settled.cost["tokens"]) == (result, 100)
    assert rpc.own("Check", **LLM).limits[0].remaining == 300
    assert failure(rpc.start_own("Renew", ticket=renewal.ticket))[0] == Code.ABORTED
    assert failure(rpc.start_own("Settle", ticket="forged"))[0] == Code.INVALID_ARGUMENT


def test_an_idempotent_check_is_replayed_and_a_pause_refuses(serve, redis):
    rpc = serve(redis=redis.url).rpc
    first, again = (rpc.own("Check", client="api", key="k", idempotency_key="i") for _ in range(2))
    assert (again.id, again.tightest.remaining, again.replayed) == (first.id, 1, True)
    reused = rpc.start_own("Check", client="api", key="other", idempotency_key="i")
    assert failure(reused)[0] == Code.FAILED_PRECONDITION

    pause = rpc.own("Pause", client="api", key="k", for_ms=2**64 - 1)
    assert pause.shared and 3_500_000 < pause.for_ms <= 3_600_000
    assert [rpc.own("Check", client="api", key=key).reason for key in "kj"] == [4, 0]


def test_a_pause_of_an_empty_key_does_not_stop_the_whole_client(serve):
    rpc = serve().rpc
    code, details = failure(rpc.start_own("Pause", client="api", key="", for_ms=60_000))
    assert code == Code.INVALID_ARGUMENT and "key: is empty" in details
    assert rpc.own("Check", client="api", key="k").allowed


def test_a_wait_is_held_to_the_deadline(serve):
    rpc = serve().rpc
    rpc.own("Check", client="slow")
    assert rpc.own("Check", client="slow", wait_ms=20_000).allowed
    rpc.own("Pause", client="slow", for_ms=60_000)
    assert not rpc.own("Check", timeout_s=5, client="slow", wait_ms=100_000).allowed


@pytest.mark.parametrize("leaving", ["reset", "disconnect"])
def test_a_waiter_that_leaves_spends_nothing(serve, stack, leaving):
    node = serve()
    holder = node.rpc.own("Check", **LLM | {"cost": {"tokens": 1}})
    request = message_type("sentinel.v1.CheckRequest")(**LLM, wait_ms=600_000)
    raw = Raw(node, stack)
    stream = raw.call(framed(request.SerializeToString()), path=LIMITER + "Check")
    raw.send()
    wait_until(lambda: node.status()["grpc"]["calls"] == 1, "the check to be held")
    if leaving == "reset":
        raw.http2.reset_stream(stream)
        raw.send()
    else:
        raw.socket.close()
    wait_until(lambda: node.status()["grpc"]["calls"] == 0, "the check to be dropped")
    node.rpc.own("Settle", ticket=holder.ticket)
    assert node.rpc.own("Check", **LLM).limits[0].remaining == 399
    assert node.metrics()["grpc_abandoned_total"] == 1


def test_keys_travel_in_metadata(serve):
    (key, entry), (viewer, viewing) = new_key(client="api"), new_key(role="viewer")
    node = serve(POLICIES | {"keys": {"k": entry, "v": viewing}}, no_auth=False)
    assert node.rpc.is_serving()

    def code_with(secret, client="api"):
        node.rpc.metadata = [("authorization", f"Bearer {secret}")] if secret else []
        return node.rpc.start_own("Check", client=client, key="k").code()

    assert code_with(key) == Code.OK
    assert code_with(None) == code_with(key + "x") == Code.UNAUTHENTICATED
    assert code_with(viewer) == code_with(key, "slow") == Code.PERMISSION_DENIED
    node.write_policies(POLICIES)
    wait_until(lambda: code_with(key) == Code.UNAUTHENTICATED, "the key to be revoked")


def test_a_bad_request_gets_a_code_and_a_cause(serve):
    rpc = serve().rpc
    for fields, code, cause in [
        ({}, Code.INVALID_ARGUMENT, "client: is missing"),
        ({"client": "é%\n"}, Code.NOT_FOUND, '"é%\n"'),
        ({"client": "api", "key": "a\0b"}, Code.INVALID_ARGUMENT, "without NUL"),
        ({"client": "api", "keys": dict.fromkeys("abcdefghi", "v")}, Code.INVALID_ARGUMENT, "keys"),
        ({"client": "api", "cost": dict.fromkeys("abcdefghij", 1)}, Code.INVALID_ARGUMENT, "cost"),
        ({"client": "api", "key": "k" * 500_000}, Code.RESOURCE_EXHAUSTED, "65536 bytes"),
    ]:
        found, details = failure(rpc.start_own("Check", **fields))
        assert found == code and cause in details
    assert failure(rpc.start(LIMITER + "Check", b"\xff\xff", "rls.Response"))[0] == Code.INTERNAL
    assert failure(rpc.start(LIMITER + "Other", b"", "rls.Response"))[0] == Code.UNIMPLEMENTED
    assert failure(rpc.start(HEALTH, b"\x0a\x01x", "rls.Response"))[0] == Code.NOT_FOUND
    assert rpc.is_serving("ratelimit")


def test_bad_framing_fails_one_call_and_not_its_connection(serve, stack):
    raw = Raw(serve(), stack)
    for body, changes, field, expected in [
        (None, {"content-type": "text/plain"}, ":status", "415"),
        (None, {":method": "PUT"}, ":status", "405"),
        (None, {"grpc-timeout": "5"}, "grpc-status", "13"),
        (None, {"padding": "x" * 17_000}, "grpc-status", "8"),
        (b"", {}, "grpc-status", "12"),
        (framed(b"") * 2, {}, "grpc-status", "12"),
        (framed(b"abc")[:-1], {}, "grpc-status", "13"),
        (b"\1\0\0\0\0", {}, "grpc-status", "13"),
        (b"\1\0\0\0\0", {"grpc-encoding": "gzip"}, "grpc-status", "12"),
    ]:
        raw.call(body, **changes)
        assert raw.headers()[field] == expected, (body, changes)

    unended = raw.call(end=False, path="/streams/Forever")
    reset = raw.wait_for(h2.events.StreamReset)
    assert (reset.stream_id, reset.error_code) == (unended, 0)
    piecemeal = raw.call(b"\0\0", end=False, **{"grpc-timeout": "99999999H"})
    raw.http2.send_data(piecemeal, b"\0\0\0")
    raw.http2.end_stream(piecemeal)
    assert raw.wait_for(h2.events.DataReceived).data == framed(b"\x08\x01")


def test_peers_that_stall_or_flood_are_dropped(serve, stack):
    node = serve(idle_timeout="1s", request_timeout="500ms")
    idle, sender, reader, stranger = (Raw(node, stack) for _ in range(4))
    idle.send()
    sender.call(end=False)
    sender.send()
    reader.http2.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: 0})
    reader.call()
    reader.send()
    stranger.socket.sendall(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    assert idle.wait_for(h2.events.ConnectionTerminated).error_code == 0
    for cause in "slow_sender", "slow_reader", "protocol":
        wait_until(lambda: node.metrics()[f'grpc_drops_total{{cause="{cause}"}}'] == 1, cause)

    resetter = Raw(serve(), stack)
    for _ in range(5000):
        resetter.http2.reset_stream(resetter.call(b"", end=False))
    assert resetter.wait_for(h2.events.ConnectionTerminated).error_code != 0


def test_a_full_port_keeps_the_connections_that_are_at_work(serve, stack):
    node = serve(max_connections=1)
    busy = Raw(node, stack)
    stream = busy.call(end=False)
    busy.send()
    wait_until(lambda: node.status()["grpc"]["calls"] == 1)
    assert Raw(node, stack).socket.recv(100) == b""
    busy.http2.end_stream(stream)
    assert busy.wait_for(h2.events.TrailersReceived)


def test_a_busy_connection_does_not_shield_an_idle_one_from_a_newcomer(serve, stack):
    node = serve(max_connections=2, request_timeout="5m")
    busy = Raw(node, stack)
    busy.call(end=False)
    assert busy.wait_for(h2.events.SettingsAcknowledged)
    busy.send()
    idle = Raw(node, stack)
    assert idle.wait_for(h2.events.SettingsAcknowledged)
    wait_until(lambda: Raw(node, stack).socket.recv(100), "a newcomer to be kept", interval_s=0.1)
    assert idle.socket.recv(100) == b""
    assert node.status()["grpc"]["calls"] == 1
    busy.socket.close()


def test_shutdown_fails_health_then_answers_what_is_open(serve, stack):
    node = serve(shutdown_delay="1h")
    node.rpc.own("Check", **LLM)
    waiter = node.rpc.start_own("Check", 900, **LLM | {"cost": {"tokens": 1}}, wait_ms=600_000)
    wait_until(lambda: node.status()["grpc"]["calls"] == 1, "the check to be held")
    raw = Raw(node, stack)
    assert raw.wait_for(h2.events.SettingsAcknowledged)
    node.signal(signal.SIGTERM)
    wait_until(lambda: not node.rpc.is_serving(), "health to fail")
    node.signal(signal.SIGTERM)
    assert not waiter.result().allowed
    goodbyes = [raw.wait_for(h2.events.ConnectionTerminated) for _ in range(2)]
    assert [(each.error_code, each.last_stream_id) for each in goodbyes] == [
        (0, 2**31 - 1),
        (0, 0),
    ]
    assert node.wait() == 0


def test_tls_offers_h2(serve, stack, authority):
    node = serve(**authority.issue().flags, tls_on="grpc")
    secure = Rpc(node.flags["grpc"], ca=authority.path)
    stack.callback(secure.close)
    assert secure.own("Check", client="api", key="k").allowed
    assert failure(node.rpc.start_own("Check", client="api", key="k"))[0] == Code.UNAVAILABLE
    assert node.metrics()['grpc_drops_total{cause="tls"}']
