"""Medians, and the Markdown that shows them."""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from contender import WORKLOADS, Figures, is_of

# By case (a workload, or "capacity"), then by subject (a contender, or what was sized).
Rounds = dict[str, dict[str, list[Figures]]]
Medians = dict[str, dict[str, Figures]]

COLUMNS = {
    "per_second": ("Checks/s", ",.0f"),
    "spread_percent": ("Range", ".0f"),
    "p50_us": ("p50 µs", ",.0f"),
    "p99_us": ("p99 µs", ",.0f"),
    "server_cpu_us": ("Server CPU", ".2f"),
    "redis_cpu_us": ("Redis CPU", ".2f"),
    "worker_cpu_us": ("Worker CPU", ".2f"),
    "postgres_cpu_us": ("PostgreSQL CPU", ".2f"),
    "audit_lag_ms": ("Audit lag ms", ",.0f"),
}
LEGEND = """\
Medians. CPU is in µs a check. Range is from the slowest round to the fastest, in per cent of the
median. Audit lag is from the last answer until PostgreSQL has every row. x2 means two workers."""


class Target(NamedTuple):
    """A figure of `subject`, or its ratio to the best of `rivals`, must reach `goal`."""

    case: str
    subject: str
    figure: str
    goal: float
    rivals: Sequence[str] = ()

    @property
    def higher_is_better(self) -> bool:
        return self.figure == "per_second"


def targets() -> Iterator[Target]:
    speedups = {"hot": 2.5, "many": 2, "hot-piped": 10, "many-piped": 5}
    for subject in "sentinel-get", "sentinel-post", "sentinel-strict":
        for case, speedup in speedups.items():
            yield Target(case, subject, "per_second", speedup, ["nginx-lua", "flexible"])
        for case in "hot", "many":
            yield Target(case, subject, "redis_cpu_us", 1 / 3, ["nginx-lua"])
        yield Target("single", subject, "p99_us", 1000)
    for subject in "sentinel-local", "sentinel-fallback":
        for case in speedups:
            speedup = 2 if WORKLOADS[case].depth > 1 else 1
            yield Target(case, subject, "per_second", speedup, ["limit-req", "stick-table"])
    for case in "hot", "many":
        yield Target(case, "sentinel-fallback", "p99_us", 1, ["sentinel-get"])
    for case in "many", "many-piped":
        yield Target(case, "sentinel-cluster", "per_second", 0.7, ["sentinel-get"])
    yield Target("capacity", "memory", "resident_mb", 128)
    yield Target("capacity", "recovery", "resume_ms", 2500)
    yield Target("capacity", "drain", "per_second", 400_000)
    yield Target("capacity", "trend", "time_ms", 100)
    yield Target("capacity", "policy-change", "time_ms", 50)
    yield Target("capacity", "dashboard", "time_ms", 500)
    yield Target("capacity", "dashboard", "loss_percent", 5)


def summarize(rounds: list[Figures]) -> Figures:
    medians = {name: statistics.median(figures[name] for figures in rounds) for name in rounds[0]}
    if "per_second" in medians:
        rates = [figures["per_second"] for figures in rounds]
        medians["spread_percent"] = (max(rates) - min(rates)) / medians["per_second"] * 100
    return medians


def medians_of(rounds: Rounds) -> Medians:
    return {case: {who: summarize(r) for who, r in by.items()} for case, by in rounds.items()}


def table(title: str, head: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> str:
    cells = [head, *rows]
    widths = [max(len(row[i]) for row in cells) for i in range(len(head))]
    aligns = ["<" if i < text_columns else ">" for i in range(len(head))]
    cells.insert(1, ["-" * (w - 1) + ("-" if a == "<" else ":") for a, w in zip(aligns, widths)])
    lines = (" | ".join(f"{c:{a}{w}}" for c, a, w in zip(row, aligns, widths)) for row in cells)
    return f"### {title}\n\n" + "".join(f"| {line} |\n" for line in lines)


def workload_table(title: str, results: dict[str, Figures]) -> str:
    shown = {k: v for k, v in COLUMNS.items() if any(k in figures for figures in results.values())}
    rows = (
        [who, *(format(figures[k], spec) if k in figures else "" for k, (_, spec) in shown.items())]
        for who, figures in sorted(results.items(), key=lambda item: -item[1]["per_second"])
    )
    return table(title, ["Contender", *(heading for heading, _ in shown.values())], rows, 1)


def judge(target: Target, medians: Medians) -> list[str] | None:
    """A row of the table of targets, unless its subject or all its rivals were left out."""
    results = medians.get(target.case, {})
    rivals = [who for who in results if is_of(who, target.rivals)]
    if target.subject not in results or bool(rivals) != bool(target.rivals):
        return None
    value, figure, spec = results[target.subject][target.figure], target.figure, "{:,.0f}"
    if rivals:
        best = max if target.higher_is_better else min
        rival = best(rivals, key=lambda who: results[who][target.figure])
        value, figure, spec = value / results[rival][figure], f"{figure} ÷ {rival}", "{:.2f}×"
    met = value >= target.goal if target.higher_is_better else value <= target.goal
    goal = ("≥ " if target.higher_is_better else "≤ ") + spec.format(target.goal)
    return [
        target.subject,
        target.case,
        figure,
        spec.format(value),
        goal,
        "met" if met else "MISSED",
    ]


def markdown(medians: Medians) -> str:
    parts = [workload_table(w.title, medians[c]) for c, w in WORKLOADS.items() if c in medians]
    if parts:
        parts.insert(0, LEGEND + "\n")
    if rows := [row for target in targets() if (row := judge(target, medians))]:
        parts.append(
            table("Targets", ["Subject", "Case", "Figure", "Measured", "Goal", ""], rows, 3)
        )
    return "\n".join(parts)
