"""Sentinel as a contender: one node with keys on, its Redis, its audit worker and PostgreSQL."""

import contextlib
import json
import time
from typing import Any

import psutil
from contender import KEY, LIMIT, Contender, Figures, Settings, family, verify

from harness import Nodes, Postgres, Redis, new_key, wait_until
from harness.counters import total_charged


class Sentinel(Contender):
    """`mode` is the one that /status reports. `flags` go to the node."""

    def __init__(
        self,
        stack: contextlib.ExitStack,
        settings: Settings,
        mode: str = "shared",
        method: str = "GET",
        algorithm: str = "sliding",
        **flags: Any,
    ) -> None:
        super().__init__(settings)
        self.mode, self.method = mode, method
        self.redis = None if mode == "local" else stack.enter_context(Redis())
        self.postgres = None if settings.audit == "off" else stack.enter_context(Postgres())
        self.database = self.postgres.create_database() if self.postgres else None
        self.audit = "counts" if mode == "local" or not self.postgres else settings.audit

        self.key, entry = new_key(client="api")
        limit = dict(limit=LIMIT, window=f"{settings.window_s}s", per="key", algorithm=algorithm)
        counting = "local" if mode == "local" else "shared"
        client = {"counting": counting, "audit": self.audit, "limits": [limit]}
        self.node = stack.enter_context(Nodes()).start(
            {"clients": {"api": client}, "keys": {"bench": entry}},
            no_auth=False,
            redis=self.redis and self.redis.url,
            postgres=self.database and self.database.url,
            **flags,
        )
        self.address = self.node.address
        if self.redis and mode == "fallback":
            self.redis.kill()
            self.node.wait_mode("fallback")

    def request(self) -> str:
        headers = f"Host: bench\r\nAuthorization: Bearer {self.key}\r\n"
        if self.method == "GET":
            return f"GET /v1/check?client=api&key={KEY} HTTP/1.1\r\n{headers}\r\n"
        body = json.dumps({"client": "api", "key": KEY}, separators=(",", ":"))
        headers += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        return f"POST /v1/check HTTP/1.1\r\n{headers}\r\n{body}"

    def processes(self) -> dict[str, list[psutil.Process]]:
        groups = {"server": [psutil.Process(self.node.pid)]}
        if self.redis and self.mode == "shared":
            groups["redis"] = family(self.redis)
        if self.postgres:
            groups |= {"worker": self.node.children(), "postgres": family(self.postgres)}
        return groups

    def settle(self) -> Figures:
        if self.audit != "decisions":
            return {}
        start = time.monotonic()
        wait_until(lambda: not self.node.status()["audit"]["pending"], "the audit", timeout_s=300)
        return {"audit_lag_ms": (time.monotonic() - start) * 1000}

    def verify_run(self) -> None:
        if self.redis and self.mode == "shared":
            verify("Redis counted", total_charged(self.redis), self.admitted)

    def verify_end(self) -> None:
        if self.redis and self.mode == "fallback":
            self.redis.start()
            self.node.wait_mode("shared")
        self.node.stop()  # which charges what is owed, and ships what is pending
        if self.redis:
            verify("Redis counted", total_charged(self.redis), self.admitted)
        if self.database:
            query = "SELECT sum(allowed) FROM sentinel.usage WHERE source = %s"
            verify("the audit counted", self.database.value(query, [self.mode]), self.admitted)
        if self.database and self.audit == "decisions":
            rows = self.database.value("SELECT count(*) FROM sentinel.decisions")
            verify("the audit's rows number", rows, self.admitted)
