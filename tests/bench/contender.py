"""What every limiter under test has in common, and how one run of it is measured."""

import contextlib
import ctypes
import json
import os
import subprocess
import time
from collections.abc import Iterable
from dataclasses import dataclass

import psutil

from harness import Address, Service

# Never reached: a refusal is cheaper than a charge, so every check must be a charge.
LIMIT = 1_000_000_000
KEY = "user-#######"  # load.c fills in the digits

CORES = len(os.sched_getaffinity(0))

Figures = dict[str, float]


@dataclass(frozen=True)
class Settings:
    load: str  # the path of the load generator
    window_s: int  # longer than a contender lives, so that no count expires
    audit: str  # "decisions", "counts" or "off"
    pool_size: int  # connections to Redis of each nginx worker


@dataclass(frozen=True)
class Workload:
    title: str
    keys: int
    connections: int = 128
    depth: int = 1


WORKLOADS = {
    "hot": Workload("One hot key, 128 connections", 1),
    "many": Workload("100,000 keys, 128 connections", 100_000),
    "hot-piped": Workload("One hot key, 32 connections, 16 pipelined", 1, 32, 16),
    "many-piped": Workload("100,000 keys, 32 connections, 16 pipelined", 100_000, 32, 16),
    "single": Workload("One hot key, one connection", 1, 1),
}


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


def verify(what: str, found: int, admitted: int) -> None:
    if found != admitted:
        raise SystemExit(f"bench: {admitted:,} checks were admitted, but {what} {found:,}")


class Contender:
    """A limiter and the servers that it needs, which a subclass leaves to an ExitStack to stop."""

    address: Address

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.admitted = 0

    def request(self) -> str:
        return f"GET /check?key={KEY} HTTP/1.1\r\nHost: bench\r\n\r\n"

    def processes(self) -> dict[str, list[psutil.Process]]:
        """Those whose CPU time is reported, by column."""
        raise NotImplementedError

    def settle(self) -> Figures:
        """Waits for the work that a run leaves behind, so that the run is charged for it."""
        return {}

    def verify_run(self) -> None:
        """After each run: fails unless all that was admitted was counted."""

    def verify_end(self) -> None:
        """After the last run: checks that cost too much to repeat, or that use the limiter up."""

    def send(
        self, workload: Workload, seconds: float = 600, requests: int = 2**32 - 1
    ) -> Figures:
        shape = workload.connections, workload.depth, workload.keys, int(seconds * 1000), requests
        command = [self.settings.load, str(self.address), *map(str, shape), self.request()]
        result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        if result["refused"]:
            raise SystemExit(f"bench: {result['refused']:,} checks were refused within the limit")
        self.admitted += result["allowed"]
        return {
            "checks": result["allowed"],
            "elapsed_s": result["elapsed_us"] / 1e6,
            "p50_us": result["p50_us"],
            "p99_us": result["p99_us"],
        }

    def warm_up(self, keys: int) -> None:
        """Creates every counter and warms any JIT, so that no contender is measured cold."""
        self.send(Workload("warm-up", keys, 64, 4), requests=100_000)
        self.settle()

    def cpu_times_s(self) -> Figures:
        return {name: cpu_s(group) for name, group in self.processes().items()}

    def measure(self, workload: Workload, seconds: float) -> Figures:
        before = self.cpu_times_s()
        figures = self.send(workload, seconds)
        at_last_answer = self.cpu_times_s()
        figures |= self.settle()
        after = self.cpu_times_s()
        self.verify_run()

        # Under lasting load, the work that was put off would compete with checks for the cores.
        deferred_s = (sum(after.values()) - sum(at_last_answer.values())) / CORES
        checks = figures["checks"]
        figures["per_second"] = checks / (figures["elapsed_s"] + deferred_s)
        return figures | {f"{n}_cpu_us": (after[n] - before[n]) / checks * 1e6 for n in after}
