"""A TCP proxy that misbehaves on request."""

import contextlib
import socket
import threading
import time
from dataclasses import dataclass, field
from typing import Self

from .net import Address, new_address


@dataclass
class _Trap:
    marker: bytes
    cut: bool
    sprung: threading.Event = field(default_factory=threading.Event)


@dataclass(eq=False)
class _Link:
    client: socket.socket
    server: socket.socket
    dead: bool = False  # it has lost bytes, so it must never carry more
    trap: _Trap | None = None  # for its next reply

    def cut(self) -> None:
        for end in self.client, self.server:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Proxy:
    """Listens on `address` and forwards to `target`, which may be changed at any time."""

    def __init__(self, target: Address) -> None:
        self.target = target
        self.address = new_address()
        self.sent = bytearray()  # all that has reached the target
        self._links: set[_Link] = set()
        self._lock = threading.Lock()
        self._flowing = threading.Event()
        self.heal()
        self._listener = socket.create_server(self.address)
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def heal(self) -> None:
        """Ends every fault. A connection that lost bytes stays open and silent."""
        self._swallowing = self._refusing = False
        self._delay_s = 0.0
        self._trap: _Trap | None = None
        self._flowing.set()

    def swallow(self) -> None:
        """Discards traffic both ways, and closes nothing."""
        self._swallowing = True

    def hold(self) -> None:
        """Keeps traffic back, to be delivered late by heal()."""
        self._flowing.clear()

    def delay(self, seconds: float) -> None:
        """Holds each piece of a reply this long."""
        self._delay_s = seconds

    def cut(self) -> None:
        """Closes the present connections. New ones work."""
        for link in list(self._links):
            link.cut()

    def refuse(self) -> None:
        """Closes the present connections, and new ones as they come."""
        self._refusing = True
        self.cut()

    def drop_reply(self, to: bytes = b"", cut: bool = False) -> threading.Event:
        """Delivers the next request that contains `to`, and loses its reply. That connection is
        then cut, or else silent. The event is set once the reply has been lost."""
        self._trap = trap = _Trap(to, cut)
        return trap.sprung

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        self.cut()
        self._flowing.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError), client, socket.create_connection(self.target) as server:
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link = _Link(client, server)
            self._links.add(link)
            if self._refusing:
                link.cut()
            replies = threading.Thread(target=self._pump, args=[link, server], daemon=True)
            replies.start()
            self._pump(link, client)
            replies.join()
            self._links.remove(link)

    def _pump(self, link: _Link, source: socket.socket) -> None:
        forward = self._forward_request if source is link.client else self._forward_reply
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                self._flowing.wait()
                link.dead |= self._swallowing
                if not link.dead:
                    forward(link, data)
        if source is link.client or not link.dead:
            link.cut()

    def _forward_request(self, link: _Link, data: bytes) -> None:
        with self._lock:
            if self._trap and self._trap.marker in data:
                link.trap, self._trap = self._trap, None
            self.sent += data
        link.server.sendall(data)

    def _forward_reply(self, link: _Link, data: bytes) -> None:
        if link.trap:
            link.dead = True
            if link.trap.cut:
                link.cut()
            link.trap.sprung.set()
        else:
            time.sleep(self._delay_s)
            link.client.sendall(data)
