"""Private servers on loopback, for the end-to-end tests, `scripts/run` and the benchmark."""

from .certificates import Authority
from .client import Client, Response, burst
from .haproxy import HAProxy
from .net import Address, new_address
from .node import Node, Nodes, new_key, sentinel
from .postgres import Database, PgBouncer, Postgres
from .process import ROOT, Service, exit_on_signals
from .proxy import Proxy
from .redis_server import Redis
from .wait import wait_until

__all__ = [
    "ROOT",
    "Address",
    "Authority",
    "Client",
    "Database",
    "HAProxy",
    "Node",
    "Nodes",
    "PgBouncer",
    "Postgres",
    "Proxy",
    "Redis",
    "Response",
    "Service",
    "burst",
    "exit_on_signals",
    "new_address",
    "new_key",
    "sentinel",
    "wait_until",
]
