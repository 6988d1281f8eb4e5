"""Medians, and the Markdown that shows them."""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from contender import Figures, is_of
from workloads import VARIATIONS, WORKLOADS

# By case (a workload, or "capacity"), then by subject (a contender, or what was sized).
Rounds = dict[str, dict[str, list[Figures]]]
Medians = dict[str, dict[str, Figures]]

COLUMNS = {
    "per_second": ("Checks/s", ",.0f"),
    "lead": ("÷ best peer", ".2f"),
    "spread_percent": ("Range", ".0f"),
    "p50_us": ("p50 µs", ",.0f"),
    "p99_us": ("p99 µs", ",.0f"),
    "p999_us": ("p99.9 µs", ",.0f"),
    "refused_percent": ("Refused %", ".0f"),
    "server_cpu_us": ("Server CPU", ".2f"),
    "redis_cpu_us": ("Redis CPU", ".2f"),
    "worker_cpu_us": ("Worker CPU", ".2f"),
    "postgres_cpu_us": ("PostgreSQL CPU", ".2f"),
    "audit_lag_ms": ("Audit lag ms", ",.0f"),
}
SHARED_PEERS = "nginx-lua", "flexible"
LEGEND = """\
Medians; a ratio is the median of the rounds' ratios. CPU is in µs a check. Range is from the
slowest round to the fastest, in per cent of the median. Audit lag is from the last answer until
PostgreSQL has every row. x2 means two workers."""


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
            yield Target(case, subject, "per_second", speedup, SHARED_PEERS)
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
    for case in "hot-piped", "many-piped":
        for subject in "sentinel-grpc", "sentinel-envoy":
            yield Target(case, subject, "per_second", 4, SHARED_PEERS)
        yield Target(case, "sentinel-10000-rules", "per_second", 0.9, ["sentinel-envoy"])
    yield Target("capacity", "memory", "resident_mb", 128)
    yield Target("capacity", "recovery", "resume_ms", 2500)
    for subject in "drain", "drain-clients":
        yield Target("capacity", subject, "per_second", 400_000)
    yield Target("capacity", "waiters", "added_mb", 50)
    yield Target("capacity", "waiters", "p99_percent_more", 20)
    for subject in "quota-use-requests", "quota-use-tokens":
        yield Target("capacity", subject, "unused_percent", 5)
        yield Target("capacity", subject, "excess", 0)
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


def ratio(results: dict[str, list[Figures]], subject: str, rival: str, figure: str) -> float:
    pairs = zip(results[subject], results[rival])
    return statistics.median(ours[figure] / theirs[figure] for ours, theirs in pairs)


def table(title: str, head: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> str:
    cells = [head, *rows]
    widths = [max(len(row[i]) for row in cells) for i in range(len(head))]
    aligns = ["<" if i < text_columns else ">" for i in range(len(head))]
    cells.insert(1, ["-" * (w - 1) + ("-" if a == "<" else ":") for a, w in zip(aligns, widths)])
    lines = (" | ".join(f"{c:{a}{w}}" for c, a, w in zip(row, aligns, widths)) for row in cells)
    return f"### {title}\n\n" + "".join(f"| {line} |\n" for line in lines)


def figures_table(title: str, head: list[str], rows: list[tuple[list[str], Figures]]) -> str:
    """Each row has its text under `head`, and then those figures that any row has."""
    shown = {k: v for k, v in COLUMNS.items() if any(figures.get(k) for _, figures in rows)}
    cells = (
        text + [format(figures[k], spec) if k in figures else "" for k, (_, spec) in shown.items()]
        for text, figures in rows
    )
    return table(title, [*head, *(heading for heading, _ in shown.values())], cells, len(head))


def fastest_first(results: dict[str, Figures]) -> list[tuple[str, Figures]]:
    return sorted(results.items(), key=lambda item: -item[1]["per_second"])


def best_peer(results: dict[str, Figures]) -> str | None:
    """Of those that count in Redis."""
    return next((who for who, _ in fastest_first(results) if is_of(who, SHARED_PEERS)), None)


def workload_table(title: str, results: dict[str, Figures]) -> str:
    rows = [([who], figures) for who, figures in fastest_first(results)]
    return figures_table(title, ["Contender"], rows)


def variations_table(rounds: Rounds, paced: bool) -> str:
    medians = medians_of(rounds)
    rows = []
    for case, workload in VARIATIONS.items():
        results = medians.get(case, {}) if bool(workload.rate) == paced else {}
        peer = None if paced else best_peer(results)
        for who, figures in fastest_first(results):
            if peer and not is_of(who, SHARED_PEERS):
                figures = figures | {"lead": ratio(rounds[case], who, peer, "per_second")}
            rows.append(([workload.title, who], figures))
    title = "At a fixed rate" if paced else "Variations"
    title += " (100,000 keys and 128 connections, unless the case says otherwise)"
    return figures_table(title, ["Case", "Contender"], rows) if rows else ""


def judge(target: Target, rounds: Rounds) -> list[str] | None:
    """A row of the table of targets, unless its subject or all its rivals were left out."""
    results = medians_of(rounds).get(target.case, {})
    rivals = [who for who in results if is_of(who, target.rivals)]
    if target.subject not in results or bool(rivals) != bool(target.rivals):
        return None
    value, figure, spec = results[target.subject][target.figure], target.figure, "{:,.0f}"
    if rivals:
        best = max if target.higher_is_better else min
        rival = best(rivals, key=lambda who: results[who][target.figure])
        value = ratio(rounds[target.case], target.subject, rival, figure)
        figure, spec = f"{figure} ÷ {rival}", "{:.2f}×"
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


def markdown(rounds: Rounds) -> str:
    medians = medians_of(rounds)
    parts = [workload_table(w.title, medians[c]) for c, w in WORKLOADS.items() if c in medians]
    parts += filter(None, (variations_table(rounds, paced) for paced in (False, True)))
    sized = medians.get("capacity", {})
    if features := {n: f for n, f in sized.items() if is_of(n, ["feature"]) and "per_second" in f}:
        parts.append(workload_table("Features for outbound quotas, without the audit", features))
    if parts:
        parts.insert(0, LEGEND + "\n")
    if rows := [row for target in targets() if (row := judge(target, rounds))]:
        parts.append(
            table("Targets", ["Subject", "Case", "Figure", "Measured", "Goal", ""], rows, 3)
        )
    return "\n".join(parts)
