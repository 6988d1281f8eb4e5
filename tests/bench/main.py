"""Measures Sentinel beside other limiters on this machine, and prints Markdown tables.

In each round, every contender in turn starts afresh, is warmed up, runs each workload, and is
stopped, so that nothing else runs beside it. The order is reversed from one round to the next. The
benchmark fails if a contender admitted anything that it did not count.
"""

import argparse
import contextlib
import json
import math
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import capacity
import dashboard
import report
from contender import CORES, WORKLOADS, Contender, Figures, Settings, is_of
from ours import Sentinel
from rivals import Flexible, LimitReq, NginxLua, StickTable
from sharded import Sharded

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
    "sentinel-cluster": Sharded,
    "sentinel-fallback": partial(Sentinel, mode="fallback"),
}
MEASUREMENTS = capacity.MEASUREMENTS | {"dashboard": dashboard.measure}
NAMES = [*sorted(CONTENDERS), *WORKLOADS, *MEASUREMENTS]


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
    option("--only", type=names, metavar="NAME,...", default=NAMES, help=", ".join(NAMES))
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


def select(only: list[str]) -> tuple[list[str], list[str], list[str]]:
    """Contenders named without a workload run every workload, and the other way round."""
    contenders = [name for name in CONTENDERS if is_of(name, only)]
    workloads = [name for name in WORKLOADS if name in only]
    if contenders or workloads:
        contenders, workloads = contenders or list(CONTENDERS), workloads or list(WORKLOADS)
    return contenders, workloads, [name for name in MEASUREMENTS if name in only]


def run(arguments: argparse.Namespace) -> report.Rounds:
    window_s = 60 * math.ceil(arguments.seconds / 2)
    settings = Settings(arguments.load, window_s, arguments.audit, arguments.pool_size)
    contenders, workloads, measurements = select(arguments.only)
    rounds: report.Rounds = defaultdict(lambda: defaultdict(list))

    def record(case: str, subject: str, figures: Figures) -> None:
        rounds[case][subject].append(figures)
        shown = " ".join(f"{k}={v:,.{0 if v >= 100 else 2}f}" for k, v in figures.items())
        print(f"{subject} {case} #{len(rounds[case][subject])}: {shown}", file=sys.stderr)

    for number in range(1, arguments.rounds + 1):
        for name in contenders if number % 2 else reversed(contenders):
            with contextlib.ExitStack() as stack:
                contender = CONTENDERS[name](stack, settings)
                contender.warm_up(max(WORKLOADS[case].keys for case in workloads))
                for case in workloads:
                    record(case, name, contender.measure(WORKLOADS[case], arguments.seconds))
                contender.verify_end()
    for name in measurements:
        with contextlib.ExitStack() as stack:
            record("capacity", name, MEASUREMENTS[name](stack, settings))
    return rounds


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return f"{CORES} cores of {next(models, os.uname().machine)}"


def main() -> None:
    exit_on_signals(1)
    arguments = parse_arguments()
    rounds = run(arguments)
    medians = report.medians_of(rounds)
    setup = {"machine": describe_machine()}
    setup |= {name: getattr(arguments, name) for name in ("rounds", "seconds", "audit")}
    document = {"setup": setup, "medians": medians, "rounds": rounds}
    arguments.json.write_text(json.dumps(document, indent=1) + "\n")
    print("; ".join(f"{name}: {value}" for name, value in setup.items()) + ".")
    print(report.markdown(medians))
    print(f"Every round, as JSON: {arguments.json}", file=sys.stderr)


if __name__ == "__main__":
    main()
