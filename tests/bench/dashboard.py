"""The dashboard with 10,000 clients and 30 days of counts: how soon each view is drawn, and what 50
open pages take from the checks."""

import contextlib
import heapq
import math
import re
import socket
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from capacity import CLIENTS, FILL_COUNTS, policy
from contender import Figures, Settings
from ours import Sentinel
from workloads import WORKLOADS

from harness import Client, Node, wait_until
from harness.browser import Browser

PAGES = 50
PAIRS = 60
RUN_S = 0.2
VIEWS = [
    "clients",
    "clients?search=c99&sort=name",
    "clients/c1",
    "clients/api/decisions",
    "clients/c1/policy",
    "keys",
    "history",
    "cluster",
]
FILL_REFUSALS = """
INSERT INTO sentinel.refusals_by_hour (client, at, key, denied)
SELECT client, at, 'user-' || extract(hour FROM at), denied FROM sentinel.counts_by_hour
WHERE length(client) <= 3
"""
# From the start of the navigation to the frame after the last part has loaded.
TIME_DRAWING = """
const done = arguments[0];
const look = () => document.querySelector("main") && !document.querySelector("main [aria-busy]")
  ? setTimeout(() => done(performance.now())) : requestAnimationFrame(look);
requestAnimationFrame(look);
"""


def wait_audited(node: Node) -> None:
    wait_until(lambda: not node.status()["audit"]["pending"], "the audit", timeout_s=300)


def start_filled(stack: contextlib.ExitStack, settings: Settings) -> Sentinel:
    ours = Sentinel(stack, settings)
    if not ours.database:
        raise SystemExit("bench: the dashboard's measurement needs the audit")
    names = [f"c{n}" for n in range(CLIENTS)]
    applied = ours.node.admin.post("/v1/apply", {"clients": dict.fromkeys(names, policy(1000))})
    assert applied.status == 200, applied
    ours.warm_up(WORKLOADS["many"])
    wait_audited(ours.node)
    for statement in FILL_COUNTS, FILL_REFUSALS, "VACUUM ANALYZE":
        ours.database.sql(statement)
    return ours


def spend_from_all(node: Node) -> None:
    """So that the list of clients has counters to read and sort."""
    with contextlib.closing(Client(node.address, node.admin.token)) as caller:
        for first in range(0, CLIENTS, 1000):
            checks = [{"client": f"c{n}", "cost": n % 1000} for n in range(first, first + 1000)]
            assert all(answer["allowed"] for answer in caller.post("/v1/checks", checks).json)


def time_views(browser: Browser, node: Node) -> Figures:
    """Each time is that of a whole page load with nothing cached, in the browser or the node."""
    browser.sign_in(node.admin.address, node.admin.token)
    medians = {}
    for view in VIEWS:
        samples_ms = []
        for _ in range(3):
            # A change of policy makes the node read every client's usage again.
            node.admin.put("/v1/clients/c0", policy(time.monotonic_ns() % 10**12))
            browser.open(node.admin.address, view)
            samples_ms.append(browser.driver.execute_async_script(TIME_DRAWING))
            assert not browser.texts("main :is(.notice, .empty)") or view == "cluster", view
        medians[view] = statistics.median(samples_ms)
        print(f"dashboard #/{view}: {medians[view]:.0f} ms", file=sys.stderr)
    return {"time_ms": max(medians.values())}


def polls_of(page: int) -> list[tuple[float, str]]:
    """What an open page asks for, and every how many seconds. Of ten pages, eight show a client."""
    status = "/status?after=~"
    if page % 10 == 0:
        return [(1, status)]
    if page % 10 == 1:
        return [(2, status), (5, "/v1/usage?limit=50")]
    client = f"/v1/clients/c{page}"
    reports = [f"{client}/{name}?days=30&limit=8" for name in ("trend", "refused", "outages")]
    return [(2, status), (1, f"{client}/usage"), *((60, path) for path in reports)]


class Pages:
    """Makes the requests of open pages, as cheaply as it can: browsers run on other machines, so
    what the asking costs is no part of the figure."""

    def __init__(self, stack: contextlib.ExitStack, node: Node) -> None:
        self.socket = stack.enter_context(socket.create_connection(node.admin.address))
        self.headers = f"Host: {node.admin.address}\r\nAuthorization: Bearer {node.admin.token}\r\n"
        self.clock_s = 0.0  # stands still while they are closed
        self.due = sorted(
            (every_s * page / PAGES, every_s, path)
            for page in range(PAGES)
            for every_s, path in polls_of(page)
        )

    def get(self, path: str) -> None:
        self.socket.sendall(f"GET {path} HTTP/1.1\r\n{self.headers}\r\n".encode())
        head, _, body = self.socket.recv(1 << 16).partition(b"\r\n\r\n")
        length = re.match(rb"(?is)HTTP/1.1 200 .*content-length: (\d+)", head)
        assert length, (head, body)
        if missing := int(length[1]) - len(body):
            self.socket.recv(missing, socket.MSG_WAITALL)

    def poll(self, closed: threading.Event) -> None:
        origin = time.monotonic() - self.clock_s
        while not closed.wait(origin + self.due[0][0] - time.monotonic()):
            self.clock_s, every_s, path = self.due[0]
            heapq.heapreplace(self.due, (self.clock_s + every_s, every_s, path))
            self.get(path)

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        closed = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            polling = pool.submit(self.poll, closed)
            try:
                yield
            finally:
                closed.set()
            polling.result()


def time_checks(ours: Sentinel, pages: Pages) -> Figures:
    """Short runs with and without the pages take turns, so that a drift in the machine's speed
    cancels out."""

    def rate(with_pages: bool) -> float:
        with pages.opened() if with_pages else contextlib.nullcontext():
            figures = ours.send(WORKLOADS["many"], RUN_S)
        return figures["checks"] / figures["elapsed_s"]

    orders = [(False, True), (True, False)] * (PAIRS // 2)
    pairs = [{with_pages: rate(with_pages) for with_pages in order} for order in orders]
    usual = statistics.mean(pair[False] for pair in pairs)
    losses = [(pair[False] - pair[True]) / usual * 100 for pair in pairs]
    return {
        "loss_percent": statistics.mean(losses),
        "loss_standard_error": statistics.stdev(losses) / math.sqrt(PAIRS),
    }


def measure(stack: contextlib.ExitStack, settings: Settings) -> Figures:
    ours = start_filled(stack, settings)
    spend_from_all(ours.node)
    with Browser() as browser:
        figures = time_views(browser, ours.node)
    return figures | time_checks(ours, Pages(stack, ours.node))
