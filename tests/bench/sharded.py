"""Sentinel on a Redis Cluster of three shards, otherwise as on one Redis."""

import contextlib

import psutil
from contender import Settings, family, verify
from ours import Sentinel

from harness.counters import total_charged
from harness.redis_groups import RedisCluster


class Sharded(Sentinel):
    def __init__(self, stack: contextlib.ExitStack, settings: Settings) -> None:
        self.cluster = RedisCluster(stack)
        super().__init__(stack, settings)
        assert self.redis
        self.node.stop()
        self.redis.stop()
        self.redis = None
        self.node.flags["redis"] = self.cluster.url
        self.node.start()

    def processes(self) -> dict[str, list[psutil.Process]]:
        shards = [process for shard in self.cluster.shards for process in family(shard)]
        return super().processes() | {"redis": shards}

    def verify_run(self) -> None:
        counted = sum(map(total_charged, self.cluster.shards))
        verify("Redis counted", counted, self.admitted * self.settings.job.limit_count)
