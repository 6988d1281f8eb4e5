"""Floods that reach the caps of the gRPC port. The frames are made by hand, for speed."""

import contextlib
import socket

import pytest

from harness import new_address, wait_until
from harness.rpc import HEALTH, Rpc, framed

POLICIES = {"clients": {"api": {"limits": [{"limit": 10**9, "window": "1h"}]}}}
DATA, HEADERS, RST_STREAM, SETTINGS, WINDOW_UPDATE = 0, 1, 3, 4, 8
END_STREAM, END_HEADERS = 1, 4
REFUSED_STREAM = 7


def frame(kind, flags, stream, body=b""):
    return len(body).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big") + body


def literal(index, value):
    """A header whose name is in HPACK's static table."""
    return bytes([0x40 | index, len(value)]) + value.encode()


def opening(number):
    """The headers of a connection's call of that number. Later ones refer to the first's."""
    first = literal(1, "node") + literal(4, HEALTH) + literal(31, "application/grpc")
    block = b"\x83\x86" + (b"\xc0\xbf\xbe" if number else first)
    return frame(HEADERS, END_HEADERS, 2 * number + 1, block)


def first_reset(wire):
    """Its stream and its code."""
    with wire.makefile("rb") as file:
        while head := file.read(9):
            body = file.read(int.from_bytes(head[:3], "big"))
            if head[3] == RST_STREAM:
                return int.from_bytes(head[5:], "big"), int.from_bytes(body, "big")


def drops(node, cause):
    return node.metrics()[f'grpc_drops_total{{cause="{cause}"}}']


@pytest.fixture
def start(nodes):
    return lambda timeout="5m": nodes.start(POLICIES, grpc=new_address(), request_timeout=timeout)


def connect(node, stack, frames=b""):
    wire = stack.enter_context(socket.create_connection(node.flags["grpc"], 30))
    wire.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0) + frames)
    return wire


def assert_recovers(node):
    wait_until(lambda: node.status()["grpc"]["calls"] == 0, "the calls to be let go")
    with contextlib.closing(Rpc(node.flags["grpc"])) as rpc:
        assert rpc.own("Check", client="api").allowed


def test_streams_are_refused_past_the_cap_of_a_connection_and_of_the_port(start):
    node = start()
    full = b"".join(map(opening, range(1024)))
    with contextlib.ExitStack() as stack:
        assert first_reset(connect(node, stack, full + opening(1024))) == (2049, REFUSED_STREAM)
        for _ in range(195):
            connect(node, stack, full)
        wait_until(lambda: node.status()["grpc"]["calls"] == 200_000, "the port to fill", 60)
        assert first_reset(connect(node, stack, opening(0))) == (1, REFUSED_STREAM)
        assert node.check("api").allowed
    assert_recovers(node)


def test_unfinished_messages_cannot_fill_memory(start):
    node = start()
    pieces = [framed(bytes(65_000))[:16_000]] + [bytes(16_000)] * 3
    almost_a_window = b"".join(
        opening(number) + b"".join(frame(DATA, 0, 2 * number + 1, piece) for piece in pieces)
        for number in range(16)
    )
    with contextlib.ExitStack() as stack:
        for _ in range(270):
            with contextlib.suppress(ConnectionError):
                connect(node, stack, almost_a_window)
        wait_until(lambda: drops(node, "memory"), "a connection to be dropped")
        assert node.check("api").allowed
    assert_recovers(node)


def test_a_caller_that_never_reads_is_held_back_and_then_dropped(start, stack):
    node = start("1s")
    wire = connect(node, stack, frame(WINDOW_UPDATE, 0, 0, (2**30).to_bytes(4, "big")))
    with pytest.raises(ConnectionError):
        for first in range(0, 2_000_000, 500):
            wire.sendall(
                b"".join(
                    opening(number) + frame(DATA, END_STREAM, 2 * number + 1, framed(b""))
                    for number in range(first, first + 500)
                )
            )
    assert drops(node, "slow_reader") == 1
    assert_recovers(node)
