"""Sentinel beside the best peer that counts in Redis, as a small SVG."""

from collections.abc import Iterator
from html import escape

from report import Rounds, best_peer, medians_of, ratio
from workloads import VARIATIONS, WORKLOADS

SUBJECT = "sentinel-get"
WIDTH, LEFT, BARS, ROW, BAR = 720, 280, 320, 30, 11
OURS, THEIRS = "#1769c2", "#a3abb5"

# A title, Sentinel's lead, and the checks a second of Sentinel and of the peer.
Pair = tuple[str, float, float, float]


def pairs(rounds: Rounds, pipelined: bool) -> Iterator[Pair]:
    medians = medians_of(rounds)
    for case, workload in (WORKLOADS | VARIATIONS).items():
        results = medians.get(case, {})
        peer = best_peer(results)
        if peer and SUBJECT in results and not workload.rate and (workload.depth > 1) == pipelined:
            lead = ratio(rounds[case], SUBJECT, peer, "per_second")
            yield workload.title, lead, results[SUBJECT]["per_second"], results[peer]["per_second"]


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{BAR}" fill="{colour}"/>'


def panel(heading: str, rows: list[Pair], top: int) -> Iterator[str]:
    """Each has a scale of its own, since pipelining multiplies the rates."""
    yield text(12, top + 12, heading, ' font-weight="bold"')
    scale = BARS / max(max(rates) for _, _, *rates in rows)
    for number, (title, lead, ours, theirs) in enumerate(rows, 1):
        y = top + number * ROW - 8
        yield text(LEFT - 8, y + BAR + 5, title, ' text-anchor="end"')
        yield text(WIDTH - 12, y + BAR + 5, f"{lead:.1f}×", ' text-anchor="end"')
        for rate, colour, bar_y in (ours, OURS, y), (theirs, THEIRS, y + BAR + 1):
            yield box(LEFT, bar_y, rate * scale, colour)
            label = f"{rate / 1000:,.0f}"
            yield text(LEFT + rate * scale + 5, bar_y + BAR - 2, label, ' font-size="10"')


def draw(rounds: Rounds) -> str:
    parts = [
        text(12, 22, "Thousands of checks a second", ' font-weight="bold" font-size="14"'),
        box(LEFT, 12, BAR, OURS),
        text(LEFT + 16, 22, "Sentinel, with keys and audit"),
        box(LEFT + 210, 12, BAR, THEIRS),
        text(LEFT + 226, 22, "The best peer, with neither"),
    ]
    height = 40
    for heading, pipelined in ("Not pipelined", False), ("Pipelined, on a scale of its own", True):
        if rows := list(pairs(rounds, pipelined)):
            parts += panel(heading, rows, height)
            height += (len(rows) + 1) * ROW
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
            f' viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="#222">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )
