"""Private servers on loopback, for the end-to-end tests, `scripts/run` and the benchmark."""

from .client import Client, Response, burst
from .net import Address, new_address
from .node import Node, Nodes, sentinel
from .postgres import Database, PgBouncer, Postgres
from .process import ROOT, Service
from .proxy import Proxy
from .redis_server import Redis
from .wait import wait_until

__all__ = [
    "ROOT",
    "Address",
    "Client",
    "Database",
    "Node",
    "Nodes",
    "PgBouncer",
    "Postgres",
    "Proxy",
    "Redis",
    "Response",
    "Service",
    "burst",
    "new_address",
    "sentinel",
    "wait_until",
]
