"""Measures Sentinel beside other limiters on this machine, and prints Markdown tables.

In each round, every contender in turn starts afresh, is warmed up, runs each workload, and is
stopped, so that nothing else runs beside it. The order is reversed from one round to the next. The
benchmark fails if a contender admitted anything that it did not count. Most variations need a start
of their own, so there the rounds follow one another on one start.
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
from multiplexed import Envoy, Grpc
from fronted import ForwardAuth, OverTls
from ours import Sentinel
from rivals import Flexible, LimitReq, NginxLua, StickTable
from sharded import Sharded
from workloads import VARIATIONS, WORKLOADS, Job

from harness import ROOT, exit_on_signals

CONTENDERS: dict[str, Callable[[contextlib.ExitStack, Settings], Contender]] = {
    "sentinel-get": Sentinel,
    "nginx-lua-x1": partial(NginxLua, workers=1),
    f"flexible-x{CORES}": partial(Flexible, workers=CORES),
    "sentinel-post": partial(Sentinel, method="POST"),
    f"nginx-lua-x{CORES}": partial(NginxLua, workers=CORES),
    "flexible-x1": partial(Flexible, workers=1),
    "sentinel-strict": partial(Sentinel, algorithm="strict"),
    "limit-req-x1": partial(LimitReq, workers=1),
    f"stick-table-x{CORES}": partial(StickTable, workers=CORES),
    "sentinel-local": partial(Sentinel, mode="local"),
    f"limit-req-x{CORES}": partial(LimitReq, workers=CORES),
    "stick-table-x1": partial(StickTable, workers=1),
    "sentinel-auth": ForwardAuth,
    "sentinel-tls": OverTls,
    "sentinel-cluster": Sharded,
    "sentinel-grpc": Grpc,
    "sentinel-envoy": partial(Envoy, digits=1),
    "sentinel-10000-rules": partial(Envoy, digits=4),
    "sentinel-fallback": partial(Sentinel, mode="fallback"),
}
MEASUREMENTS = capacity.MEASUREMENTS | outbound.MEASUREMENTS | {"dashboard": dashboard.measure}
NAMES = [*sorted(CONTENDERS), *WORKLOADS, *VARIATIONS, *MEASUREMENTS]

# These run only when they are named in full: on two cores they never were the best peer.
OUTRUN: list[str] = []
VARIED = ["sentinel-get", "nginx-lua", "flexible"]  # the contenders that run the variations
DAY_S = 24 * 3600
PACED_SECONDS_MIN = 2  # for enough answers beyond p99.9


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
    option("--all", action="store_true", help="the variations too")
    option("--rounds", type=count, default=3, help="default: %(default)s")
    option("--seconds", type=positive, default=1.0, help="of each run; default: %(default)s")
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


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.seconds: float = arguments.seconds
        self.round_count: int = arguments.rounds
        window_s = 60 * math.ceil(arguments.seconds / 2)
        self.settings = Settings(arguments.load, window_s, arguments.audit, arguments.pool_size)
        self.rounds: report.Rounds = defaultdict(lambda: defaultdict(list))

    def record(self, case: str, subject: str, figures: Figures) -> None:
        self.rounds[case][subject].append(figures)
        shown = " ".join(f"{k}={v:,.{0 if v >= 100 else 2}f}" for k, v in figures.items())
        print(f"{subject} {case} #{len(self.rounds[case][subject])}: {shown}", file=sys.stderr)

    def run_workloads(self, contenders: list[str], cases: list[str]) -> None:
        widest = max((WORKLOADS[case] for case in cases), key=lambda workload: workload.keys)
        for number in range(1, self.round_count + 1):
            for name in contenders if number % 2 else reversed(contenders):
                with contextlib.ExitStack() as stack:
                    contender = CONTENDERS[name](stack, self.settings)
                    contender.warm_up(widest)
                    for case in cases:
                        self.record(case, name, contender.measure(WORKLOADS[case], self.seconds))
                    contender.verify_end()

    def run_variations(self, name: str, job: Job, cases: list[str]) -> None:
        """Those of one job share a start."""
        settings = dataclasses.replace(self.settings, job=job, window_s=DAY_S)
        with contextlib.ExitStack() as stack:
            contender = CONTENDERS[name](stack, settings)
            warm_keys = 0
            for case in sorted(cases, key=lambda case: VARIATIONS[case].keys):
                workload = VARIATIONS[case]
                if workload.keys > warm_keys:
                    contender.warm_up(dataclasses.replace(workload, skewed=False))
                    warm_keys = workload.keys
                seconds = max(self.seconds, PACED_SECONDS_MIN if workload.rate else 0)
                for _ in range(self.round_count):
                    self.record(case, name, contender.measure(workload, seconds))
            contender.verify_end()

    def run_measurement(self, name: str) -> None:
        with contextlib.ExitStack() as stack:
            self.record("capacity", name, MEASUREMENTS[name](stack, self.settings))

    def run(self, only: list[str]) -> None:
        """Contenders named without a case run every workload, and the other way round."""
        named = [name for name in CONTENDERS if is_of(name, only)]
        contenders = [name for name in named or CONTENDERS if name in only or name not in OUTRUN]
        workloads = [name for name in WORKLOADS if name in only]
        variations = [name for name in VARIATIONS if name in only]
        if workloads or named and not variations:
            self.run_workloads(contenders, workloads or list(WORKLOADS))
        for job in dict.fromkeys(VARIATIONS[case].job for case in variations):
            cases = [case for case in variations if VARIATIONS[case].job == job]
            for name in contenders:
                if (named or is_of(name, VARIED)) and (job.batch == 1 or is_of(name, ["sentinel"])):
                    self.run_variations(name, job, cases)
        for name in MEASUREMENTS:
            if name in only:
                self.run_measurement(name)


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
    bench.run(arguments.only or [*WORKLOADS, *MEASUREMENTS, *(VARIATIONS if arguments.all else [])])
    medians = report.medians_of(bench.rounds)
    setup = {"machine": describe_machine()}
    setup |= {name: getattr(arguments, name) for name in ("rounds", "seconds", "audit")}
    document = {"setup": setup, "medians": medians, "rounds": bench.rounds}
    arguments.json.write_text(json.dumps(document, indent=1) + "\n")
    arguments.json.with_suffix(".svg").write_text(chart.draw(medians))
    print("; ".join(f"{name}: {value}" for name, value in setup.items()) + ".")
    print(report.markdown(medians))
    print(f"Every round is in {arguments.json}, with a chart beside it.", file=sys.stderr)


if __name__ == "__main__":
    main()
