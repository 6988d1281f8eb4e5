"""Addresses that nobody else will take.

Each process has a loopback address of its own, made from its id, and hands out every port once,
from below the kernel's ephemeral range. So parallel runs never race for a port, and a stopped
server can always come back on the one that it had.
"""

import itertools
import os
import socket
from typing import NamedTuple

_HOST = socket.inet_ntoa((127 << 24 | 1 << 22 | os.getpid()).to_bytes(4, "big"))
_ports = itertools.count(10000)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    def is_free(self) -> bool:
        try:
            socket.create_server(self).close()
        except OSError:
            return False
        return True

    def accepts(self) -> bool:
        try:
            socket.create_connection(self, timeout=1).close()
        except OSError:
            return False
        return True


def new_address() -> Address:
    """For TCP or UDP. Skips a port that some server holds on every address."""
    return next(filter(Address.is_free, (Address(_HOST, port) for port in _ports)))
