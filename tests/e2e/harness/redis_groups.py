"""Several Redis servers together: a Cluster, and a primary under Redis Sentinel.

Timeouts are long until a test asks for a failover, so that a busy machine does not cause one.
"""

import contextlib
import itertools
import secrets
from typing import Any

from .certificates import Authority
from .redis_server import Redis
from .wait import wait_until

SLOTS = 16384
PATIENCE_MS = 600_000
NODE_TIMEOUT_MS = 20_000  # Valkey waits a twentieth of this before it dials a peer again


def call(server: Redis, *words: object) -> Any:
    """The reply as Redis gave it."""
    connection = server.client.connection_pool.get_connection("")
    try:
        connection.send_command(*words)
        return connection.read_response()
    finally:
        server.client.connection_pool.release(connection)


def wait_replicated(primary: Redis, replica: Redis) -> None:
    offset = primary.client.info("replication")["master_repl_offset"]

    def has_caught_up() -> bool:
        info = replica.client.info("replication")
        return bool(info.get("master_link_status") == "up" and info["slave_repl_offset"] >= offset)

    wait_until(has_caught_up, "the replica to catch up")


def cut_replication(primary: Redis, replica: Redis) -> None:
    """What the primary is told from now on will be lost in a failover."""
    wait_replicated(primary, replica)
    call(replica, "CONFIG", "SET", "masterauth", "wrong")
    call(primary, "CLIENT", "KILL", "TYPE", "replica")


def _member(*arguments: str, password: str | None = None, tls: Authority | None = None) -> Redis:
    server = Redis("--repl-diskless-sync-delay", "0", *arguments, password=password, tls=tls)
    server.arguments += ["--replica-announce-ip", server.address.host]
    return server


class RedisCluster:
    """`shards` are the first primaries, with equal ranges of slots. The stack stops them."""

    def __init__(self, stack: contextlib.ExitStack, shards: int = 3) -> None:
        self._stack = stack
        self.servers: list[Redis] = []
        self.shards = [self._start() for _ in range(shards)]
        for i, shard in enumerate(self.shards):
            call(shard, "CLUSTER", "SET-CONFIG-EPOCH", i + 1)
            slots = range(SLOTS * i // shards, SLOTS * (i + 1) // shards)
            call(shard, "CLUSTER", "ADDSLOTS", *slots)
        self._meet()

    def _start(self) -> Redis:
        server = _member("--cluster-enabled", "yes", "--cluster-require-full-coverage", "no")
        server.arguments += ["--cluster-announce-ip", server.address.host]
        server.arguments += ["--cluster-node-timeout", str(NODE_TIMEOUT_MS)]
        self.servers.append(self._stack.enter_context(server))
        return server

    def _meet(self) -> None:
        for server, other in itertools.combinations(self.servers, 2):
            call(server, "CLUSTER", "MEET", *other.address)
        ids = [self.id_of(server) for server in self.servers]

        def is_whole(server: Redis) -> bool:
            info, known = call(server, "CLUSTER", "INFO"), call(server, "CLUSTER", "NODES")
            return b"state:ok" in info and b"ok:%d" % SLOTS in info and all(i in known for i in ids)

        wait_until(lambda: all(map(is_whole, self.servers)), "the cluster to form")

    @staticmethod
    def id_of(server: Redis) -> bytes:
        return bytes(call(server, "CLUSTER", "MYID"))

    @property
    def url(self) -> str:
        return self.url_of(*self.shards)

    @staticmethod
    def url_of(*seeds: Redis) -> str:
        return "redis+cluster://" + ",".join(str(seed.address) for seed in seeds)

    def add_replica(self, primary: Redis) -> Redis:
        replica = self._start()
        self._meet()
        call(replica, "CLUSTER", "REPLICATE", self.id_of(primary))
        wait_replicated(primary, replica)
        return replica

    def find(self, pattern: str) -> tuple[Redis, int]:
        """The shard and the slot of the one key that matches."""
        [(shard, key)] = [(s, key) for s in self.shards for key in s.client.keys(pattern)]
        return shard, call(shard, "CLUSTER", "KEYSLOT", key)

    def begin_move(self, slot: int, source: Redis, target: Redis) -> None:
        call(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", self.id_of(source))
        call(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", self.id_of(target))

    @staticmethod
    def move_keys(slot: int, source: Redis, target: Redis) -> None:
        while keys := call(source, "CLUSTER", "GETKEYSINSLOT", slot, 3):
            call(source, "MIGRATE", *target.address, "", 0, PATIENCE_MS, "KEYS", *keys)

    def end_move(self, slot: int, source: Redis, target: Redis) -> None:
        for shard in dict.fromkeys([target, source, *self.shards]):
            call(shard, "CLUSTER", "SETSLOT", slot, "NODE", self.id_of(target))

    def move(self, slot: int, source: Redis, target: Redis) -> None:
        """The steps that `redis-cli --cluster reshard` takes."""
        self.begin_move(slot, source, target)
        self.move_keys(slot, source, target)
        self.end_move(slot, source, target)


class _Sentinel(Redis):
    def command(self) -> list[str]:
        program, *arguments = super().command()
        return [program, str(self.directory / "sentinel.conf"), "--sentinel", *arguments]


class RedisSentinels:
    """A primary, its replica, and three Sentinels with a quorum of two. The stack stops them."""

    SERVICE = "counts"

    def __init__(
        self,
        stack: contextlib.ExitStack,
        password: str | None = None,
        sentinel_password: str | None = None,
        tls: Authority | None = None,
    ) -> None:
        self.primary = stack.enter_context(_member(password=password, tls=tls))
        follow = ["--replicaof", *map(str, self.primary.address), "--masterauth", password or ""]
        self.replica = stack.enter_context(_member(*follow, password=password, tls=tls))
        wait_replicated(self.primary, self.replica)

        self.sentinels = [_Sentinel(password=sentinel_password, tls=tls) for _ in range(3)]
        ids = {sentinel: secrets.token_hex(20) for sentinel in self.sentinels}
        for sentinel in self.sentinels:
            lines = [
                f"myid {ids[sentinel]}",
                f"announce-ip {sentinel.address.host}",
                "monitor {} {} {} 2".format(self.SERVICE, *self.primary.address),
                f"down-after-milliseconds {self.SERVICE} {PATIENCE_MS}",
                f"failover-timeout {self.SERVICE} 4000",
                *([f"auth-pass {self.SERVICE} {password}"] if password else []),
                *(
                    "known-sentinel {} {} {} {}".format(self.SERVICE, *other.address, ids[other])
                    for other in self.sentinels
                    if other is not sentinel
                ),
            ]
            sentinel.write("sentinel.conf", "".join(f"sentinel {line}\n" for line in lines))
            stack.enter_context(sentinel)
        for sentinel in self.sentinels:
            sentinel.wait_log("+slave")

    def url(self, login: str = "", service: str = SERVICE) -> str:
        hosts = ",".join(str(sentinel.address) for sentinel in self.sentinels)
        scheme = "rediss" if self.primary.tls else "redis"
        return f"{scheme}+sentinel://{login}{hosts}/{service}"

    def kill_primary(self) -> None:
        """Returns once the Sentinels have promoted the replica."""
        self.primary.kill()
        # Only two, so that the third vote breaks any tie between them.
        for sentinel in self.sentinels[:2]:
            call(sentinel, "SENTINEL", "SET", self.SERVICE, "down-after-milliseconds", 2000)
        wait_until(lambda: b"master" in call(self.replica, "ROLE"), "the failover", 60)
