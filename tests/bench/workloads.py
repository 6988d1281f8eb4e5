"""What the limiters are asked to do."""

from dataclasses import dataclass, replace

# Never reached: a refusal is cheaper than a charge, so every check must be a charge.
LIMIT = 1_000_000_000
DIGITS = "#######"  # the load generator fills them in
KEY = f"user-{DIGITS}"


@dataclass(frozen=True)
class Job:
    """What a contender must know when it starts."""

    key: str = KEY
    limit: int = LIMIT
    algorithm: str = "sliding"  # of Sentinel; each peer has its one
    limit_count: int = 1  # on each key, with windows of different lengths
    clients: int = 0  # if any, the key names one of them; to a peer it is still a key
    overrides: int = 0  # of keys; a peer looks up nothing
    batch: int = 1  # checks in a request
    redis_delay_us: int = 0


@dataclass(frozen=True)
class Workload:
    title: str
    keys: int
    connections: int = 128
    depth: int = 1
    skewed: bool = False
    rate: int = 0  # offered, a second; without one, each connection sends when it is answered
    seconds_min: float = 0  # of a run, if a short one would mislead
    job: Job = Job()


# Every contender runs these, which the targets are set on.
WORKLOADS = {
    "hot": Workload("One hot key, 128 connections", 1),
    "many": Workload("100,000 keys, 128 connections", 100_000),
    "hot-piped": Workload("One hot key, 32 connections, 16 pipelined", 1, 32, 16),
    "many-piped": Workload("100,000 keys, 32 connections, 16 pipelined", 100_000, 32, 16),
    "single": Workload("One hot key, one connection", 1, 1),
}

_MANY = WORKLOADS["many"]

# Each differs from "many" as its title says. Sentinel and the peers that use Redis run them.
VARIATIONS = {
    "fixed": replace(_MANY, title="Fixed windows", job=Job(algorithm="fixed")),
    "bucket": replace(_MANY, title="Buckets", job=Job(algorithm="bucket", limit=365)),
    "long-keys": replace(_MANY, title="Keys of 250 bytes", job=Job(key=KEY.rjust(250, "k"))),
    "skewed": replace(_MANY, title="Skewed keys", skewed=True),
    "five-limits": replace(_MANY, title="Five limits a check", job=Job(limit_count=5)),
    "clients": Workload("10,000 clients", 10_000, seconds_min=2, job=Job(clients=10_000)),
    "overrides": replace(_MANY, title="100,000 overrides", job=Job(overrides=100_000)),
    "refusals": replace(_MANY, title="Mostly refusals", skewed=True, job=Job(limit=2)),
    "connections": replace(_MANY, title="10,000 connections", connections=10_000, seconds_min=2),
    "distant": replace(_MANY, title="1 ms to Redis", job=Job(redis_delay_us=1000)),
    "batches": replace(_MANY, title="Batches of 100", connections=8, job=Job(batch=100)),
    "paced": replace(_MANY, title="20,000 offered a second", rate=20_000, seconds_min=2),
    "paced-fast": replace(_MANY, title="60,000 offered a second", rate=60_000, seconds_min=1),
    "million": replace(_MANY, title="1,000,000 keys", keys=1_000_000),
}
