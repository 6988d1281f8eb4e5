"""What every limiter under test has in common, and how one run of it is measured."""

import contextlib
import ctypes
import json
import os
import subprocess
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import psutil
from workloads import LIMIT, Job, Workload

from harness import Address, Redis, Service

CORES = len(os.sched_getaffinity(0))

Figures = dict[str, float]


@dataclass(frozen=True)
class Settings:
    load: str  # the path of the load generator
    window_s: int  # longer than a contender lives, so that no count expires
    audit: str  # "decisions", "counts" or "off"
    pool_size: int  # connections to Redis of each nginx worker
    job: Job = Job()

    @property
    def windows_s(self) -> list[int]:
        return [self.window_s * (n + 1) for n in range(self.job.limit_count)]


class Relay(Service):
    def __init__(self, settings: Settings, server: Address) -> None:
        super().__init__("relay")
        self.program = Path(settings.load).resolve().with_name("relay")
        self.arguments = self.address, server, settings.job.redis_delay_us

    def command(self) -> list[str]:
        return [str(self.program), *map(str, self.arguments)]


def reach(stack: contextlib.ExitStack, settings: Settings, redis: Redis) -> Address:
    """Where a contender finds its Redis."""
    if not settings.job.redis_delay_us:
        return redis.address
    return stack.enter_context(Relay(settings, redis.address)).address


def is_of(name: str, kinds: Iterable[str]) -> bool:
    """Whether a contender goes by one of these names: "nginx-lua" covers "nginx-lua-x2"."""
    return any(f"{name}-".startswith(f"{kind}-") for kind in kinds)


def family(service: Service) -> list[psutil.Process]:
    return [psutil.Process(service.pid), *service.children()]


def cpu_s(processes: Iterable[psutil.Process]) -> float:
    """With that of their children that have ended. /proc alone would round each to 10 ms."""
    total = 0.0
    for process in processes:
        clock = ctypes.c_int()
        with contextlib.suppress(psutil.NoSuchProcess, OSError):
            if ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)) == 0:
                ended = process.cpu_times()
                total += time.clock_gettime(clock.value) + ended.children_user
                total += ended.children_system
    return total


def verify(what: str, found: int, expected: int) -> None:
    if found != expected:
        raise SystemExit(f"bench: {what} {found:,}, but the answers come to {expected:,}")


class Contender:
    """A limiter and the servers that it needs, which a subclass leaves to an ExitStack to stop."""

    address: Address
    grpc = tls = False

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.admitted = self.refused = self.warm_keys = 0

    def request(self) -> str | bytes:
        return f"GET /check?key={self.settings.job.key} HTTP/1.1\r\nHost: bench\r\n\r\n"

    def processes(self) -> dict[str, list[psutil.Process]]:
        """Those whose CPU time is reported, by column."""
        raise NotImplementedError

    def settle(self) -> Figures:
        """Waits for the work that a run leaves behind, so that the run is charged for it."""
        return {}

    def verify_run(self) -> None:
        """After each case: fails unless all that was admitted was counted."""

    def verify_end(self) -> None:
        """After the last run: checks that cost too much to repeat, or that use the limiter up."""

    def generate(self, workload: Workload, seconds: float, requests: int) -> bytes:
        """Runs the load generator, and returns its report."""
        names = "connections", "depth", "keys", "skewed", "rate"
        options = {name: getattr(workload, name) for name in names}
        options |= {
            "ms": seconds * 1000,
            "requests": requests,
            "seed": self.admitted,
            "grpc": self.grpc,
            "tls": self.tls,
        }
        command = [self.settings.load, str(self.address)]
        command += [f"{name}={int(value)}" for name, value in options.items()]
        request = self.request()
        given = request if isinstance(request, bytes) else request.encode()
        return subprocess.check_output(command, input=given)

    def send(
        self, workload: Workload, seconds: float = 600, requests: int = 2**32 - 1
    ) -> Figures:
        result = json.loads(self.generate(workload, seconds, requests))
        job = self.settings.job
        allowed, refused = result["allowed"] * job.batch, result["refused"]
        if refused and job.limit == LIMIT:
            raise SystemExit(f"bench: {refused:,} checks were refused within the limit")
        self.admitted += allowed
        self.refused += refused
        figures = {"checks": allowed + refused, "elapsed_s": result["elapsed_us"] / 1e6}
        figures |= {name: result[name] for name in ("p50_us", "p99_us", "p999_us")}
        return figures | {"refused_percent": refused / (allowed + refused) * 100}

    def warm_up(self, workload: Workload) -> None:
        """Creates every counter and warms any JIT, so that no contender is measured cold."""
        if workload.keys <= self.warm_keys:
            return
        self.warm_keys = workload.keys
        requests = max(workload.keys, 50_000) // self.settings.job.batch
        self.send(Workload("warm-up", workload.keys, 64, 4), requests=requests)
        self.settle()

    def cpu_times_s(self) -> Figures:
        return {name: cpu_s(group) for name, group in self.processes().items()}

    def measure(self, workload: Workload, seconds: float) -> Figures:
        before = self.cpu_times_s()
        figures = self.send(workload, seconds)
        at_last_answer = self.cpu_times_s()
        figures |= self.settle()
        after = self.cpu_times_s()

        # Under lasting load, the work that was put off would compete with checks for the cores.
        deferred_s = (sum(after.values()) - sum(at_last_answer.values())) / CORES
        if workload.rate:
            deferred_s = 0  # the cores had time to spare
        checks = figures["checks"]
        figures["per_second"] = checks / (figures["elapsed_s"] + deferred_s)
        return figures | {f"{n}_cpu_us": (after[n] - before[n]) / checks * 1e6 for n in after}
