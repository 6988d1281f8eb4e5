"""The traffic of a soak, and a record of every answer."""

import http.client
import random
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import grpc

from harness import Client, Node, Response, wait_until
from harness.rpc import Rpc

POLICIES = {
    "clients": {
        "api": {"limits": [{"limit": 5, "window": "2s", "per": "key"}]},
        "bank": {"on_outage": "closed", "limits": [{"limit": 2, "window": "1s"}]},
        "jobs": {"limits": [{"concurrent": 2, "lease": "2s"}]},
        "llm": {
            "limits": [
                {"name": "rpm", "limit": 5, "window": "1s", "algorithm": "bucket"},
                {"name": "tpm", "limit": 5000, "window": "5s", "unit": "tokens"},
            ]
        },
        "web": {
            "counting": "local",
            "audit": "decisions",
            "limits": [{"limit": 3, "window": "1s", "per": "key", "key_type": "ip"}],
        },
    }
}
ENVOY_OK = 1
DOMAIN = """
domain: edge
descriptors: [{key: user, rate_limit: {unit: second, requests_per_unit: 1}}]
"""


class Caller(threading.Thread):
    """Calls one node until told to finish. Only a node that is `mortal` may fail to answer."""

    def __init__(self, node: Node, mortal: bool, seed: int, gap_s: float) -> None:
        super().__init__(daemon=True)
        self.node = node
        self.mortal = mortal
        self.rng = random.Random(seed)
        self.gap_s = gap_s
        self.http = Client(node.address)
        self.grpc = Rpc(node.flags["grpc"])
        self.finishing = threading.Event()

        self.answers: dict[str, bool] = {}  # whether each decision was allowed, by id
        self.grpc_answers: Counter[bool] = Counter()  # these carry no id
        self.unanswered = 0  # checks that may or may not have been decided
        self.sources: Counter[str] = Counter()
        self.problems: list[str] = []

    def run(self) -> None:
        calls: list[Callable[[], None]] = [self.plain, self.plain, self.many, self.over_grpc]
        calls += [self.over_grpc, self.waiting, self.settled, self.leased, self.repeated]
        while not self.finishing.wait(self.gap_s):
            call = self.rng.choice(calls) if self.rng.random() > 0.02 else self.paused
            try:
                call()
            except (OSError, http.client.HTTPException, grpc.RpcError) as error:
                if not self.mortal:
                    self.problems.append(f"{self.node.name} did not answer: {error!r}")
            except Exception as error:
                self.problems.append(f"{self.node.name}, {call.__name__}: {error!r}")

    def finish_in_good_health(self) -> None:
        """Once all is mended, even a fail-closed client must be served again."""
        wait_until(lambda: self.check("bank").allowed, "the bank to be served", 30, 0.2)
        self.http.close()
        self.grpc.close()

    def key(self) -> str:
        """Half are hot. The others never come again, so their counters must be let go."""
        return f"k{self.rng.randrange(self.rng.choice([3, 10**12]))}"

    def record(self, decision: Any) -> None:
        assert self.answers.setdefault(decision["id"], decision["allowed"]) == decision["allowed"]
        self.sources[decision["source"]] += 1
        self.unanswered -= 1

    def check(self, client: str, **fields: Any) -> Response:
        self.unanswered += 1
        answer = self.http.check(client, **fields)
        assert answer.status in (200, 429), answer
        self.record(answer.json)
        return answer

    def amend(self, path: str, body: Any, *excused: int) -> None:
        answer = self.http.post(path, body)
        is_starting = self.mortal and "waiting for its policies" in answer.text
        assert answer.status in (200, *excused) or is_starting, answer

    def plain(self) -> None:
        self.check(self.rng.choice(["api", "bank"]), key=self.key(), caller="soak")

    def many(self) -> None:
        checks = [{"client": "api", "key": self.key()} for _ in range(15)]
        checks += [{"client": "web", "key": f"192.0.2.{self.rng.randrange(9)}"} for _ in range(5)]
        self.unanswered += len(checks)
        for decision in self.http.post("/v1/checks", checks).json:
            self.record(decision)

    def over_grpc(self) -> None:
        self.unanswered += 1
        answer = self.grpc.ask("edge", f"user={self.key()}")
        self.grpc_answers[answer.overall_code == ENVOY_OK] += 1
        self.unanswered -= 1

    def waiting(self) -> None:
        self.check(self.rng.choice(["bank", "jobs"]), wait_ms=300)

    def settled(self) -> None:
        answer = self.check("llm", cost={"tokens": 500}, reserve=True)
        if answer.allowed:
            cost = {"tokens": self.rng.randrange(1000)}
            self.amend("/v1/settle", {"ticket": answer["ticket"], "cost": cost})

    def leased(self) -> None:
        answer = self.check("jobs")
        if answer.allowed:
            self.amend("/v1/renew", {"ticket": answer["ticket"]}, 409, 503)
            self.amend("/v1/settle", {"ticket": answer["ticket"]})

    def repeated(self) -> None:
        fields = {"key": self.key(), "idempotency_key": self.rng.randbytes(8).hex()}
        for _ in range(2):
            self.check("api", **fields)

    def paused(self) -> None:
        self.amend("/v1/pause", {"client": "api", "key": self.key(), "for_ms": 200})
