"""Measurements of Sentinel alone, at size."""

import contextlib
import dataclasses
import json
import random
import statistics
import time
from collections.abc import Callable
from functools import partial

import psutil
from contender import Figures, Settings, verify
from ours import Sentinel
from workloads import Job, Workload

from harness import Database, Node, Nodes, Postgres, Redis, Response, sentinel, wait_until

CLIENTS = 10_000
SAMPLES = 50

# The clients that are timed were busy in every hour, and the rest in four hours of each day. Rows
# go in by time, as workers write them, so one client's are scattered over the table.
FILL_COUNTS = f"""
INSERT INTO sentinel.counts_by_hour (client, at, caller, source, unit, allowed, denied, charged)
SELECT 'c' || n, date_trunc('hour', now(), 'UTC') - age * interval '1 hour', '', 'shared',
       'requests', 100, 1, 100
FROM generate_series(30 * 24, 1, -1) age, generate_series(0, {CLIENTS - 1}) n
WHERE n < {SAMPLES} OR (n + age) % 6 = 0
ORDER BY age DESC, n
"""


def memory(stack: contextlib.ExitStack, settings: Settings) -> Figures:
    """The whole resident size of a node that holds a million live local keys."""
    keys = 1_000_000
    ours = Sentinel(stack, dataclasses.replace(settings, audit="off"), "local")
    ours.send(Workload("", keys, 32, 16), requests=keys)
    verify("the live counters number", ours.node.status()["table"]["counters"], keys)
    return {"resident_mb": psutil.Process(ours.node.pid).memory_info().rss / 1e6}


def storage(stack: contextlib.ExitStack, settings: Settings, clients: int = 0) -> Figures:
    """Bytes that a decision takes in the journal and in PostgreSQL, and a counter in Redis."""
    settings = dataclasses.replace(settings, audit="decisions", job=Job(clients=clients))
    ours = Sentinel(stack, settings, no_worker=True)
    redis, database, keys = ours.redis, ours.database, clients or 100_000

    def sizes() -> list[int]:
        assert redis and database
        journal = sum(file.stat().st_size for file in ours.node.state_dir.glob("journal/*"))
        tables = database.value("SELECT pg_database_size(current_database())")
        return [journal, tables, redis.client.info("memory")["used_memory"]]

    before = sizes()
    ours.send(Workload("", keys), requests=500_000)
    journal, _, counters = (now - then for now, then in zip(sizes(), before))
    ship(ours)
    return {
        "journal_bytes": journal / ours.admitted,
        "postgres_bytes": (sizes()[1] - before[1]) / ours.admitted,
        "redis_bytes": counters / keys,
    }


def ship(ours: Sentinel) -> None:
    assert ours.database
    worker = sentinel(
        "worker", "--once", "--postgres", ours.database.url, "--state-dir", ours.node.state_dir
    )
    assert worker.returncode == 0, worker.stderr


def drain(stack: contextlib.ExitStack, settings: Settings, clients: int = 0) -> Figures:
    """From the start of a worker until it has shipped a backlog."""
    settings = dataclasses.replace(settings, audit="decisions", job=Job(clients=clients))
    ours = Sentinel(stack, settings, no_worker=True)
    ours.send(Workload("", clients or 100_000, 32, 16), requests=2_000_000)
    start = time.monotonic()
    ship(ours)
    rate = ours.admitted / (time.monotonic() - start)
    ours.verify_end()
    return {"per_second": rate}


def recovery(stack: contextlib.ExitStack, settings: Settings) -> Figures:
    """Redis returns to a node that owes it a million counters, while checks go on."""
    keys = 1_000_000
    ours = Sentinel(stack, dataclasses.replace(settings, window_s=3600), "fallback")
    assert ours.redis
    ours.send(Workload("", keys, 32, 16), requests=keys)
    verify("the counters owed number", ours.node.status()["recovery"]["owed"], keys)

    ours.redis.start()
    start = time.monotonic()
    ours.node.wait_mode("shared")
    figures = {"resume_ms": (time.monotonic() - start) * 1000, "p99_us": 0.0}
    while ours.node.status()["recovery"]["owed"]:
        p99_us = ours.send(Workload("", keys, 8), seconds=0.5)["p99_us"]
        figures["p99_us"] = max(figures["p99_us"], p99_us)
    figures["time_ms"] = (time.monotonic() - start) * 1000
    ours.mode = "shared"
    ours.verify_run()
    return figures


def policy(limit: int) -> dict[str, object]:
    return {"limits": [{"limit": limit, "window": "1m"}]}


def start_with_clients(stack: contextlib.ExitStack) -> tuple[list[Node], Database]:
    """Three nodes, with their clients in PostgreSQL."""
    redis = stack.enter_context(Redis())
    database = stack.enter_context(Postgres()).create_database()
    cluster = stack.enter_context(Nodes())
    nodes = cluster.start_many(3, redis=redis.url, postgres=database.url, gossip=True)
    wait_until(lambda: all(node.status()["cluster"]["live"] == 3 for node in nodes), "gossip")

    document = json.dumps({"clients": {f"c{n}": policy(1000) for n in range(CLIENTS)}})
    admin = nodes[0].admin.address
    applied = sentinel("apply", "--admin", admin, "-f", "-", env=nodes[0].env, stdin=document)
    assert applied.returncode == 0, applied.stderr
    return nodes, database


def timed(request: Callable[[], Response]) -> tuple[Response, float]:
    start = time.monotonic()
    response = request()
    elapsed_ms = (time.monotonic() - start) * 1000
    assert response.status == 200, response
    return response, elapsed_ms


def times(samples_ms: list[float]) -> Figures:
    return {"time_ms": statistics.median(samples_ms), "slowest_ms": max(samples_ms)}


def trend(stack: contextlib.ExitStack, _: Settings) -> Figures:
    """Each sample asks for another client."""
    (node, *_others), database = start_with_clients(stack)
    wait_until(lambda: bool(database.value("SELECT to_regclass('sentinel.usage')")), "the tables")
    database.sql(FILL_COUNTS)
    database.sql("VACUUM ANALYZE sentinel.counts_by_hour")
    samples_ms = []
    for n in range(SAMPLES):
        response, elapsed_ms = timed(lambda: node.admin.get(f"/v1/clients/c{n}/trend?days=30"))
        assert response["total"]["allowed"] >= 29 * 24 * 100, response
        samples_ms.append(elapsed_ms)
    return times(samples_ms)


def policy_change(stack: contextlib.ExitStack, _: Settings) -> Figures:
    """From a PUT until its answer says that every node applies it."""
    nodes, _database = start_with_clients(stack)
    pauses = random.Random(1)
    samples_ms = []
    for n in range(SAMPLES):
        time.sleep(pauses.uniform(0, 0.04))  # or each would fall in step with the nodes' polling
        response, elapsed_ms = timed(lambda: nodes[0].admin.put(f"/v1/clients/c{n}", policy(7)))
        samples_ms.append(elapsed_ms)
        assert len(response["nodes"]["applied"]) == 3, response
        assert [node.check(f"c{n}")["limit"] for node in nodes] == [7, 7, 7]
    return times(samples_ms)


MEASUREMENTS: dict[str, Callable[[contextlib.ExitStack, Settings], Figures]] = {
    "memory": memory,
    "storage": storage,
    "storage-clients": partial(storage, clients=CLIENTS),
    "recovery": recovery,
    "drain": drain,
    "drain-clients": partial(drain, clients=CLIENTS),
    "trend": trend,
    "policy-change": policy_change,
}
