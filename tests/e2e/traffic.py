"""Steady checks while Redis is disturbed, and the proof that they were counted."""

import contextlib
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from harness import burst, wait_until

LIMIT = 1_000_000
TIGHT = 100
KEYS = [f"user{i}" for i in range(60)]


def _limit(size, **fields):
    return {"limit": size, "window": "1h", "algorithm": "strict", **fields}


POLICIES = {
    "clients": {
        "tight": {"on_outage": "closed", "limits": [_limit(TIGHT)]},
        "closed": {"on_outage": "closed", "limits": [_limit(LIMIT)]},
        "open": {"limits": [_limit(LIMIT, per="key")]},
    }
}


def shared_answer(node, client, **fields):
    """A peek, once Redis gives it."""

    def peek():
        answer = node.check(client, peek=True, **fields)
        return answer["source"] == "shared" and answer

    return wait_until(peek, f"a shared count for {client}")


class Traffic:
    """`admitted` and `unsure` (not decided by Redis) count by the key of "open", or by client."""

    def __init__(self, nodes):
        self.nodes = nodes
        self.admitted, self.unsure = Counter(), Counter()
        self.rounds = 0

    def send(self):
        checks = [{"client": "open", "key": key} for key in KEYS]
        checks += [{"client": client} for client in ("closed", "tight") for _ in range(TIGHT // 2)]
        for check, answer in zip(checks, burst([n.http for n in self.nodes], checks, 10)):
            name = check.get("key", check["client"])
            self.admitted[name] += answer.allowed
            self.unsure[name] += answer["source"] != "shared"
        self.rounds += 1

    @contextlib.contextmanager
    def flowing(self):
        stop = threading.Event()

        def run():
            while not stop.wait(0.005):
                self.send()

        with ThreadPoolExecutor(1) as pool:
            sender = pool.submit(run)
            try:
                self.wait_rounds()
                yield
                self.wait_rounds()
            finally:
                stop.set()
                sender.result()

    def wait_rounds(self):
        """Until one has both begun and ended."""
        goal = self.rounds + 2
        wait_until(lambda: self.rounds >= goal, "more traffic")

    def assert_counted(self, replies_lost):
        """Nothing is ever under-counted. Only a lost reply may over-count."""
        for node in self.nodes:
            node.wait_mode("shared")
            shared_answer(node, "closed")
            wait_until(lambda: not any(map(node.status()["recovery"].get, ("owed", "restoring"))))

        node = self.nodes[0]
        assert self.admitted["tight"] == TIGHT
        assert shared_answer(node, "tight")["remaining"] == 0
        for name in "closed", *KEYS:
            answer = shared_answer(node, "open", key=name) if name in KEYS else None
            counted = LIMIT - (answer or shared_answer(node, name))["remaining"]
            slack = self.unsure[name] if replies_lost else 0
            assert 0 < self.admitted[name] <= counted <= self.admitted[name] + slack, name
