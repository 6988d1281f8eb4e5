"""What each feature for outbound quotas costs, and how fully callers can use a provider's quota."""

import contextlib
import json
import resource
import socket
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import psutil
from contender import Contender, Figures, Settings, cpu_s, family, verify
from workloads import KEY, LIMIT, Workload

from harness import Nodes, Redis, wait_until
from harness.provider import Provider, callers

WAITERS = 10_000
TICKETS = 30_000
WINDOWS = 3
PLAIN = {"limit": LIMIT, "window": "1h", "per": "key"}


class Feature(Contender):
    """A node on Redis, with one limit for the client "api", and a lease that is never free."""

    def __init__(
        self,
        stack: contextlib.ExitStack,
        settings: Settings,
        limit: dict[str, Any],
        query: str = "key=",
    ) -> None:
        super().__init__(settings)
        self.query = query
        self.redis = stack.enter_context(Redis())
        clients = {
            "api": {"limits": [limit]},
            "seat": {"limits": [{"concurrent": 1, "lease": "1h"}]},
        }
        self.node = stack.enter_context(Nodes()).start({"clients": clients}, redis=self.redis.url)
        self.address = self.node.address

    def request(self) -> str:
        return f"GET /v1/check?client=api&{self.query}{KEY} HTTP/1.1\r\nHost: bench\r\n\r\n"

    def processes(self) -> dict[str, list[psutil.Process]]:
        return {"server": [psutil.Process(self.node.pid)], "redis": family(self.redis)}


def checks(
    limit: dict[str, Any], query: str, stack: contextlib.ExitStack, settings: Settings
) -> Figures:
    """The query ends in the field that is new in each check."""
    figures = Feature(stack, settings, limit, query).measure(Workload("", 9_999_999), 1)
    return {
        name: figures[name] for name in ("per_second", "p99_us", "server_cpu_us", "redis_cpu_us")
    }


def amendments(route: str, stack: contextlib.ExitStack, settings: Settings) -> Figures:
    """Each of many leases is settled or renewed once, 500 at a time on one connection."""
    ours = Feature(stack, settings, {"concurrent": LIMIT, "lease": "1h", "per": "key"})
    waves = []
    for wave in range(TICKETS // 500):
        batch = [{"client": "api", "key": f"{wave}-{i}"} for i in range(500)]
        decisions = ours.node.http.post("/v1/checks", batch).json
        bodies = [json.dumps({"ticket": decision["ticket"]}) for decision in decisions]
        head = f"POST /v1/{route} HTTP/1.1\r\nHost: bench\r\nContent-Length: "
        waves.append("".join(f"{head}{len(body)}\r\n\r\n{body}" for body in bodies).encode())

    sock = stack.enter_context(socket.create_connection(ours.address, 30))
    before, start = ours.cpu_times_s(), time.monotonic()
    for requests in waves:
        sock.sendall(requests)
        replies = b""
        while replies.count(b"}\n") < 500:
            replies += sock.recv(1 << 20)
        verify("those applied number", replies.count(b'"applied"'), 500)
    figures = {"per_second": TICKETS / (time.monotonic() - start)}
    after = ours.cpu_times_s()
    return figures | {f"{n}_cpu_us": (after[n] - before[n]) / TICKETS * 1e6 for n in after}


def pause(stack: contextlib.ExitStack, settings: Settings) -> Figures:
    """From asking for a pause until Redis has it, and so every node obeys it."""
    ours = Feature(stack, settings, PLAIN)
    samples_ms = []
    for n in range(200):
        start = time.monotonic()
        answer = ours.node.http.post(
            "/v1/pause", {"client": "api", "key": str(n), "for_ms": 60_000}
        )
        samples_ms.append((time.monotonic() - start) * 1000)
        assert answer["shared"], answer
    return {"time_ms": statistics.median(samples_ms), "slowest_ms": max(samples_ms)}


def waiters(stack: contextlib.ExitStack, settings: Settings) -> Figures:
    """Two like nodes take turns under load. One holds 10,000 waiters, a connection each."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    calm, crowded = (Feature(stack, settings, PLAIN) for _ in range(2))
    process = psutil.Process(crowded.node.pid)
    crowded.node.check("seat")
    before = process.memory_info().rss
    for _ in range(WAITERS):
        sock = stack.enter_context(socket.create_connection(crowded.address, 30))
        sock.sendall(b"GET /v1/check?client=seat&wait_ms=600000 HTTP/1.1\r\nHost: bench\r\n\r\n")
    wait_until(lambda: bool(crowded.node.status()["checks"]["held"] == WAITERS), "the waiters")
    figures = {"added_mb": (process.memory_info().rss - before) / 1e6}

    idle_s = cpu_s([process])
    time.sleep(1)
    figures["idle_cpu_percent"] = (cpu_s([process]) - idle_s) * 100
    workload = Workload("", 1000, 16)
    rounds = [[ours.send(workload, 0.5)["p99_us"] for ours in (calm, crowded)] for _ in range(7)]
    calm_us, crowded_us = (statistics.median(pair[i] for pair in rounds) for i in (0, 1))
    verify("the waiters number", crowded.node.status()["checks"]["held"], WAITERS)
    return figures | {"p99_us": crowded_us, "p99_percent_more": (crowded_us / calm_us - 1) * 100}


def quota_use(
    size: int, unit: str, fields: dict[str, Any], stack: contextlib.ExitStack, _: Settings
) -> Figures:
    """Ten processes wait on three nodes, to call a provider with a rolling limit."""
    limit = {"limit": size, "window": "2s", "margin": "50ms", "unit": unit}
    policies = {"clients": {"api": {"on_outage": "closed", "limits": [limit]}}}
    redis = stack.enter_context(Redis())
    nodes = stack.enter_context(Nodes()).start_many(3, policies, redis=redis.url)
    provider = stack.enter_context(Provider(size, 2))
    with callers(10, [node.address for node in nodes], provider, {"client": "api"} | fields):
        used = wait_until(lambda: provider.utilisation(WINDOWS), "the windows", interval_s=0.2)
    return {"unused_percent": 100 - 100 * used, "excess": provider.excess}


MEASUREMENTS: dict[str, Callable[[contextlib.ExitStack, Settings], Figures]] = {
    "feature-none": partial(checks, PLAIN, "key="),
    "feature-wait": partial(checks, PLAIN, "wait_ms=1000&key="),
    "feature-reserve": partial(checks, PLAIN, "reserve=true&key="),
    "feature-idempotent": partial(checks, PLAIN | {"per": "client"}, "idempotency_key="),
    "feature-bucket": partial(checks, PLAIN | {"algorithm": "bucket"}, "key="),
    "feature-calendar": partial(
        checks, PLAIN | {"window": "day", "timezone": "Asia/Tokyo"}, "key="
    ),
    "feature-lease": partial(checks, {"concurrent": LIMIT, "lease": "1h", "per": "key"}, "key="),
    "feature-settle": partial(amendments, "settle"),
    "feature-renew": partial(amendments, "renew"),
    "feature-pause": pause,
    "waiters": waiters,
    "quota-use-requests": partial(quota_use, 100, "requests", {}),
    "quota-use-tokens": partial(
        quota_use, 100_000, "tokens", {"cost": {"tokens": 1000}, "reserve": True}
    ),
}
