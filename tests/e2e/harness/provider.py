"""A mock of a bank or a model provider, and processes that call it within a shared quota."""

import contextlib
import http.server
import json
import multiprocessing
import random
import threading
import time
from collections.abc import Iterator, Sequence
from multiprocessing.process import BaseProcess
from typing import Any

from .client import Client
from .net import Address, new_address


class Provider(http.server.ThreadingHTTPServer):
    """Allows `limit` in any `window_s`, by time of arrival, and answers 429 beyond that.

    A call's body may give its `tokens`, which count in place of requests, and `lasts_s`.
    """

    request_queue_size = 128

    def __init__(self, limit: int, window_s: float) -> None:
        self.address = new_address()
        super().__init__(self.address, _Handler)
        self.limit, self.window_s = limit, window_s
        self.arrivals: list[tuple[float, int]] = []  # the time and cost of each call it allowed
        self.excess = self.running = self.most_running = 0
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()

    def handle_error(self, *_: object) -> None:
        """Callers are killed on purpose."""

    def admit(self, cost: int) -> bool:
        with self.lock:
            now = time.monotonic()
            held = sum(cost for at, cost in self.arrivals if at > now - self.window_s)
            if held + cost > self.limit:
                self.excess += 1
                return False
            self.arrivals.append((now, cost))
            self.running += 1
            self.most_running = max(self.most_running, self.running)
            return True

    def utilisation(self, windows: int) -> float | None:
        """The part of the quota that was used, up to the first arrival after that many windows."""
        arrivals = list(self.arrivals)
        used = 0
        for at, cost in arrivals:
            elapsed = (at - arrivals[0][0]) / self.window_s
            if elapsed >= windows:
                return used / (self.limit * elapsed)
            used += cost
        return None


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Provider

    def do_POST(self) -> None:
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        allowed = self.server.admit(call.get("tokens", 1))
        if allowed:
            time.sleep(call.get("lasts_s", 0))
            with self.server.lock:
                self.server.running -= 1
        body = json.dumps({"usage": {"total_tokens": call.get("tokens", 42)}}).encode()
        self.send_response(200 if allowed else 429)
        self.send_header("Retry-After", "1")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def _call_for_ever(
    seed: int, nodes: Sequence[Address], provider: Address, check: dict[str, Any], lasts_s: float
) -> None:
    sentinels, upstream = [Client(node) for node in nodes], Client(provider)
    choices = random.Random(seed)
    estimate = check.get("cost", {}).get("tokens")
    while True:
        decision = sentinels[seed % len(nodes)].post("/v1/check", check | {"wait_ms": 20_000})
        if not decision.allowed:
            continue
        cost = {"tokens": choices.randint(estimate // 5, estimate // 2)} if estimate else {}
        upstream.post("/", cost | {"lasts_s": lasts_s})
        if "ticket" in decision.json:
            choices.choice(sentinels).post(
                "/v1/settle", {"ticket": decision["ticket"], "cost": cost}
            )


@contextlib.contextmanager
def callers(
    count: int,
    nodes: Sequence[Address],
    provider: Provider,
    check: dict[str, Any],
    lasts_s: float = 0,
) -> Iterator[list[BaseProcess]]:
    """Processes that each wait for `check` on one node, make the call, and settle on any node.

    A call really costs from a fifth to a half of the tokens that the check asks for.
    """
    context = multiprocessing.get_context("fork")
    processes: list[BaseProcess] = []
    start = context.Event()  # forking stalls the provider, so the first calls would arrive late

    def run(seed: int) -> None:
        start.wait()
        _call_for_ever(seed, nodes, provider.address, check, lasts_s)

    try:
        for seed in range(count):
            processes.append(context.Process(target=run, args=[seed]))
            processes[-1].start()
        start.set()
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.join()
