"""The cluster of a soak, and what is done to it."""

import contextlib
import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

from harness import Database, Node, Postgres, Proxy, Redis


@dataclass
class Cluster:
    """No process of the first node is ever ended, so that what it leaks adds up. The second loses
    only its worker. The third is also killed and restarted."""

    redis: Redis
    postgres: Postgres
    database: Database
    nodes: list[Node]
    links: list[Proxy]  # from each node to Redis


Fault = Callable[[Cluster, random.Random], AbstractContextManager[None]]
FAULTS: list[Fault] = []


def fault(steps: Callable[[Cluster, random.Random], Iterator[None]]) -> None:
    """What precedes the yield breaks something, and what follows it mends that."""
    FAULTS.append(contextlib.contextmanager(steps))


@fault
def redis_dies(cluster: Cluster, rng: random.Random) -> Iterator[None]:
    if rng.random() < 0.5:
        cluster.redis.client.save()  # so that it comes back rewound, now and later
    cluster.redis.kill()
    yield
    cluster.redis.start()


@fault
def redis_freezes(cluster: Cluster, _: random.Random) -> Iterator[None]:
    cluster.redis.pause()
    yield
    cluster.redis.resume()


@fault
def redis_is_flushed(cluster: Cluster, rng: random.Random) -> Iterator[None]:
    rng.choice([cluster.redis.client.flushall, cluster.redis.client.script_flush])()
    yield


@fault
def redis_is_full(cluster: Cluster, _: random.Random) -> Iterator[None]:
    cluster.redis.client.config_set("maxmemory", 1)
    yield
    cluster.redis.client.config_set("maxmemory", 0)


@fault
def link_misbehaves(cluster: Cluster, rng: random.Random) -> Iterator[None]:
    link = rng.choice(cluster.links)
    ways: list[Callable[[], object]] = [link.swallow, link.hold, link.refuse, link.drop_reply]
    ways.append(lambda: link.delay(0.08))
    rng.choice(ways)()
    yield
    link.heal()


@fault
def postgres_dies(cluster: Cluster, _: random.Random) -> Iterator[None]:
    cluster.postgres.kill()
    yield
    cluster.postgres.start()


@fault
def postgres_freezes(cluster: Cluster, _: random.Random) -> Iterator[None]:
    cluster.postgres.pause()
    yield
    cluster.postgres.resume()


@fault
def worker_dies(cluster: Cluster, rng: random.Random) -> Iterator[None]:
    for worker in rng.choice(cluster.nodes[1:]).children():
        worker.kill()
    yield


@fault
def node_freezes(cluster: Cluster, rng: random.Random) -> Iterator[None]:
    node = rng.choice(cluster.nodes)
    node.pause()
    yield
    node.resume()


@fault
def node_dies(cluster: Cluster, _: random.Random) -> Iterator[None]:
    cluster.nodes[-1].kill()
    yield
    cluster.nodes[-1].start()


@fault
def node_restarts(cluster: Cluster, _: random.Random) -> Iterator[None]:
    cluster.nodes[-1].stop()
    yield
    cluster.nodes[-1].start()
