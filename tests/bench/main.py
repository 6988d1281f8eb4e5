"""Measures Sentinel beside other limiters on this machine, and prints Markdown tables.

All contenders are started and warmed up, and then take short turns at each case, in an order that
is reversed from one round to the next. A shared machine's speed drifts within seconds, so a ratio
is taken within each round. The benchmark fails if a contender did not count what it answered.
"""

import argparse
import contextlib
import dataclasses
import json
import math
import os
import resource
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import capacity
import chart
import dashboard
import outbound
import report
from contender import CORES, Contender, Figures, Settings, is_of
from fronted import ForwardAuth, OverTls
from multiplexed import Envoy, Grpc
from ours import Sentinel
from rivals import Flexible, LimitReq, NginxLua, StickTable
from sharded import Sharded
from workloads import VARIATIONS, WORKLOADS, Job, Workload

from harness import ROOT, exit_on_signals

Start = Callable[[contextlib.ExitStack, Settings], Contender]

# These take their turns in this order, which keeps each near those that it is compared with.
CORE: dict[str, Start] = {
    "limit-req-x1": partial(LimitReq, workers=1),
    "stick-table-x1": partial(StickTable, workers=1),
    "sentinel-local": partial(Sentinel, mode="local"),
    f"limit-req-x{CORES}": partial(LimitReq, workers=CORES),
    f"stick-table-x{CORES}": partial(StickTable, workers=CORES),
    "sentinel-fallback": partial(Sentinel, mode="fallback"),
    "sentinel-strict": partial(Sentinel, algorithm="strict"),
    "flexible-x1": partial(Flexible, workers=1),
    f"flexible-x{CORES}": partial(Flexible, workers=CORES),
    "sentinel-post": partial(Sentinel, method="POST"),
    "nginx-lua-x1": partial(NginxLua, workers=1),
    f"nginx-lua-x{CORES}": partial(NginxLua, workers=CORES),
    "sentinel-get": Sentinel,
}
FEATURES: dict[str, Start] = {
    "sentinel-cluster": Sharded,
    "sentinel-grpc": Grpc,
    "sentinel-envoy": partial(Envoy, digits=1),
    "sentinel-10000-rules": partial(Envoy, digits=4),
    "sentinel-auth": ForwardAuth,
    "sentinel-tls": OverTls,
}
CONTENDERS = CORE | FEATURES
MEASUREMENTS = capacity.MEASUREMENTS | outbound.MEASUREMENTS | {"dashboard": dashboard.measure}
NAMES = [*sorted(CONTENDERS), *WORKLOADS, *VARIATIONS, *MEASUREMENTS]

# Unless they are named, these are left out: on two cores they were never the best peer.
OUTRUN = ["nginx-lua-x1", "stick-table-x1"] if CORES > 1 else []
FEATURE_WORKLOADS = ["many", "hot-piped", "many-piped"]
VARIED = ["flexible-x1", f"flexible-x{CORES}", "sentinel-get", f"nginx-lua-x{CORES}"]
# With --all these run the variations too, apart from those that mean nothing to them. With many
# connections, TLS would time its handshakes, and gRPC has only half of a node's descriptors.
NOT_FOR_GRPC = ["batches", "connections"]
ALSO_VARIED: dict[str, list[str]] = {
    "sentinel-post": ["batches"],
    "sentinel-tls": ["connections"],
    "sentinel-auth": ["batches"],
    "sentinel-grpc": NOT_FOR_GRPC,
    "sentinel-envoy": [*NOT_FOR_GRPC, "fixed", "bucket", "five-limits", "clients", "overrides"],
    "sentinel-strict": ["fixed", "bucket"],
    "sentinel-cluster": ["distant"],
    "sentinel-fallback": ["distant"],
    "sentinel-local": ["distant"],
}
VARIATION_ROUNDS_MAX = 3
DAY_S = 24 * 3600

Plan = dict[str, list[str]]  # the contenders of each case


def names(text: str) -> list[str]:
    for name in text.split(","):
        if name not in NAMES and not any(is_of(contender, [name]) for contender in CONTENDERS):
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(NAMES)}")
    return text.split(",")


def positive(text: str) -> float:
    if not 0.001 <= float(text) <= 3600:
        raise argparse.ArgumentTypeError(f"{text} is not from 0.001 to 3600")
    return float(text)


def count(text: str) -> int:
    positive(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    option = parser.add_argument
    option("--only", type=names, metavar="NAME,...", help=", ".join(NAMES))
    option("--all", action="store_true", help="also the features and the variations")
    option("--rounds", type=count, default=5, help="default: %(default)s")
    option("--seconds", type=positive, default=0.5, help="of each run; default: %(default)s")
    option(
        "--audit",
        choices=["decisions", "counts", "off"],
        default="decisions",
        help="of Sentinel's shared client; default: a row for each decision",
    )
    option("--pool-size", type=count, default=128, help="nginx-lua's connections to Redis")
    option("--json", type=Path, default=ROOT / "build/bench.json", help="where every round goes")
    option("--load", default=str(ROOT / "build/load"), help="the load generator")
    return parser.parse_args()


def choose(only: list[str] | None, everything: bool) -> tuple[Plan, list[str]]:
    """The plan, and the measurements. Contenders that are named alone run every workload."""
    usual = [name for name in CORE if name not in OUTRUN]
    plan = {case: usual for case in WORKLOADS}
    if everything:
        plan |= {case: [*usual, *FEATURES] for case in FEATURE_WORKLOADS}
    for case, workload in VARIATIONS.items():
        also = [name for name, but in ALSO_VARIED.items() if everything and case not in but]
        plan[case] = [*(VARIED if workload.job.batch == 1 else ["sentinel-get"]), *also]
    if not only:
        only = [*plan, *MEASUREMENTS] if everything else [*WORKLOADS, *capacity.MEASUREMENTS]

    named = [name for name in CONTENDERS if is_of(name, only)]
    cases = [case for case in plan if case in only] or (list(WORKLOADS) if named else [])
    measurements = [name for name in MEASUREMENTS if name in only]
    return {case: named or plan[case] for case in cases}, measurements


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.seconds: float = arguments.seconds
        self.round_count: int = arguments.rounds
        window_s = 1200 * math.ceil(arguments.seconds * arguments.rounds / 2.5)
        self.settings = Settings(arguments.load, window_s, arguments.audit, arguments.pool_size)
        self.rounds: report.Rounds = defaultdict(lambda: defaultdict(list))

    def record(self, case: str, subject: str, figures: Figures) -> None:
        self.rounds[case][subject].append(figures)
        shown = " ".join(f"{k}={v:,.{0 if v >= 100 else 2}f}" for k, v in figures.items())
        print(f"{subject} {case} #{len(self.rounds[case][subject])}: {shown}", file=sys.stderr)

    def take_turns(self, case: str, workload: Workload, started: dict[str, Contender]) -> None:
        count = min(self.round_count, VARIATION_ROUNDS_MAX) if case in VARIATIONS else None
        seconds = max(self.seconds, workload.seconds_min)
        for contender in started.values():
            contender.warm_up(workload)
        for number in range(count or self.round_count):
            for name in reversed(started) if number % 2 else started:
                self.record(case, name, started[name].measure(workload, seconds))
        for contender in started.values():
            contender.verify_run()

    def compare(self, plan: Plan, workloads: dict[str, Workload], settings: Settings) -> None:
        """Runs those of the workloads that are planned, on one start of each contender."""
        cases = [case for case in workloads if case in plan]
        with contextlib.ExitStack() as stack:
            names = dict.fromkeys(name for case in cases for name in plan[case])
            started = {name: CONTENDERS[name](stack, settings) for name in names}
            for case in cases:
                self.take_turns(case, workloads[case], {name: started[name] for name in plan[case]})
            for contender in started.values():
                contender.verify_end()

    def run(self, plan: Plan, measurements: list[str]) -> None:
        self.compare(plan, WORKLOADS, self.settings)
        by_job: dict[Job, dict[str, Workload]] = defaultdict(dict)
        for case, workload in VARIATIONS.items():
            by_job[workload.job][case] = workload
        for job, workloads in by_job.items():
            # A fixed window forgets its count when it ends, so it had better not.
            settings = dataclasses.replace(self.settings, job=job, window_s=DAY_S)
            self.compare(plan, workloads, settings)
        for name in measurements:
            with contextlib.ExitStack() as stack:
                self.record("capacity", name, MEASUREMENTS[name](stack, self.settings))


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return f"{CORES} cores of {next(models, os.uname().machine)}"


def main() -> None:
    exit_on_signals(1)
    arguments = parse_arguments()
    _, descriptors_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors_max, descriptors_max))
    bench = Bench(arguments)
    setup = {"machine": describe_machine()}
    setup |= {name: getattr(arguments, name) for name in ("rounds", "seconds", "audit")}
    verified = False
    try:
        bench.run(*choose(arguments.only, arguments.all))
        verified = True
    finally:  # a late failure should not cost all the rounds before it
        figures = {"medians": report.medians_of(bench.rounds), "rounds": bench.rounds}
        document = {"setup": setup, "verified": verified} | figures
        arguments.json.write_text(json.dumps(document, indent=1) + "\n")
    arguments.json.with_suffix(".svg").write_text(chart.draw(bench.rounds))
    print("; ".join(f"{name}: {value}" for name, value in setup.items()) + ".")
    print(report.markdown(bench.rounds))
    print(f"Every round is in {arguments.json}, with a chart beside it.", file=sys.stderr)


if __name__ == "__main__":
    main()
