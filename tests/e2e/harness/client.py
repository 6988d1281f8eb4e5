"""HTTP callers: one request at a time, or many checks at once."""

import contextlib
import http.client
import io
import json
import select
import socket
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .net import Address

TIMEOUT_S = 30


@dataclass(frozen=True)
class Response:
    """`response["remaining"]` is short for `response.json["remaining"]`."""

    status: int
    headers: dict[str, str]  # by lower-case name
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def allowed(self) -> bool:
        """Fails on anything but a decision, so that an error is never counted as a refusal."""
        assert self.status in (200, 429), self
        assert self["allowed"] is (self.status == 200), self
        return self.status == 200

    def __getitem__(self, field: str) -> Any:
        return self.json[field]


class Client:
    """Keeps its connection alive, and never sends a request twice. For one thread at a time."""

    def __init__(self, address: Address, token: str | None = None) -> None:
        self.address = address
        self.token = token
        self._connection = http.client.HTTPConnection(*address, timeout=TIMEOUT_S)

    def use_tls(self, context: ssl.SSLContext) -> None:
        self.close()
        self._connection = http.client.HTTPSConnection(
            *self.address, timeout=TIMEOUT_S, context=context
        )

    def request(
        self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None
    ) -> Response:
        """A body that is not bytes is sent as JSON."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        authorization = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        if self._was_closed_by_server():
            self.close()
        try:
            self._connection.request(method, path, body, authorization | (headers or {}))
            reply = self._connection.getresponse()
            fields = {name.lower(): value for name, value in reply.getheaders()}
            return Response(reply.status, fields, reply.read())
        except BaseException:
            self.close()
            raise

    def get(self, path: str, headers: dict[str, str] | None = None) -> Response:
        return self.request("GET", path, None, headers)

    def post(self, path: str, body: Any, headers: dict[str, str] | None = None) -> Response:
        return self.request("POST", path, body, headers)

    def put(self, path: str, body: Any, headers: dict[str, str] | None = None) -> Response:
        return self.request("PUT", path, body, headers)

    def delete(self, path: str, headers: dict[str, str] | None = None) -> Response:
        return self.request("DELETE", path, None, headers)

    def check(self, client: str, **fields: Any) -> Response:
        return self.post("/v1/check", {"client": client, **fields})

    def close(self) -> None:
        self._connection.close()

    def _was_closed_by_server(self) -> bool:
        poll = select.poll()
        if self._connection.sock:
            poll.register(self._connection.sock, select.POLLIN)
        return bool(poll.poll(0))


def burst(
    clients: Sequence[Client], checks: Sequence[dict[str, Any]], connections: int = 150
) -> list[Response]:
    """Deals the checks round the clients' servers, and returns the answers in the same order.

    Each check has a connection to itself, as far as they go; the rest are pipelined. Up to 16
    for each connection are sent before any answer is read.
    """
    with contextlib.ExitStack() as stack:
        lanes = []
        for i in range(min(connections, len(checks))):
            client = clients[i % len(clients)]
            sock = stack.enter_context(socket.create_connection(client.address, TIMEOUT_S))
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            lanes.append((client, sock, stack.enter_context(sock.makefile("rb"))))

        responses: list[Response] = []
        while wave := checks[len(responses) : len(responses) + 16 * len(lanes)]:
            for i, (client, sock, _) in enumerate(lanes):
                sock.sendall(b"".join(_format(client, check) for check in wave[i :: len(lanes)]))
            responses += [_read(lanes[i % len(lanes)][2]) for i in range(len(wave))]
    return responses


def _format(client: Client, check: dict[str, Any]) -> bytes:
    body = json.dumps(check)
    head = f"POST /v1/check HTTP/1.1\r\nHost: {client.address}\r\nContent-Length: {len(body)}\r\n"
    if client.token:
        head += f"Authorization: Bearer {client.token}\r\n"
    return f"{head}\r\n{body}".encode()


def _read(stream: io.BufferedReader) -> Response:
    status_line = stream.readline()
    if not status_line:
        raise ConnectionError("the server closed the connection without an answer")
    headers = {}
    while line := stream.readline().strip():
        name, _, value = line.decode().partition(":")
        headers[name.lower()] = value.strip()
    body = stream.read(int(headers["content-length"]))
    return Response(int(status_line.split()[1]), headers, body)
