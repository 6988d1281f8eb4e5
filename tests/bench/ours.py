"""Sentinel as a contender: one node with keys on, its Redis, its audit worker and PostgreSQL."""

import contextlib
import json
import time
from typing import Any

import psutil
from contender import Contender, Figures, Settings, family, reach, verify
from workloads import DIGITS

from harness import Nodes, Postgres, Redis, new_key, wait_until
from harness.counters import total_charged

# They would fall in some other contender's turn.
NO_CHORES = {"autovacuum": "off", "checkpoint_timeout": "1h"}


class Sentinel(Contender):
    """`mode` is the one that /status reports. `flags` go to the node."""

    def __init__(
        self,
        stack: contextlib.ExitStack,
        settings: Settings,
        mode: str = "shared",
        method: str = "GET",
        algorithm: str | None = None,
        **flags: Any,
    ) -> None:
        super().__init__(settings)
        self.mode, self.method = mode, method
        self.redis = None if mode == "local" else stack.enter_context(Redis())
        self.postgres = (
            None if settings.audit == "off" else stack.enter_context(Postgres(**NO_CHORES))
        )
        self.database = self.postgres.create_database() if self.postgres else None
        self.audit = "counts" if mode == "local" or not self.postgres else settings.audit

        many = settings.job.clients
        self.key, entry = new_key(role="gateway") if many else new_key(client="api")
        client = self.policy(algorithm or settings.job.algorithm)
        clients = dict.fromkeys(self.spell_keys(many) if many else ["api"], client)
        self.node = stack.enter_context(Nodes()).start(
            json.dumps({"clients": clients, "keys": {"bench": entry}}),
            no_auth=False,
            redis=self.redis and Redis.url_via(reach(stack, settings, self.redis)),
            postgres=self.database and self.database.url,
            **flags,
        )
        self.address = self.node.address
        if self.redis and mode == "fallback":
            self.redis.kill()
            self.node.wait_mode("fallback")

    def spell_keys(self, count: int) -> list[str]:
        return [self.settings.job.key.replace(DIGITS, f"{n:07}") for n in range(count)]

    def policy(self, algorithm: str) -> dict[str, Any]:
        job = self.settings.job
        # A bucket that drained during the run could not be verified.
        size = {"limit": 1, "burst": job.limit} if algorithm == "bucket" else {"limit": job.limit}
        rule = size | {"per": "client" if job.clients else "key", "algorithm": algorithm}
        limits = [rule | {"window": f"{window_s}s"} for window_s in self.settings.windows_s]
        if len(limits) > 1:
            limits = [limit | {"name": f"per-{limit['window']}"} for limit in limits]
        policy = {
            "counting": "local" if self.mode == "local" else "shared",
            "audit": self.audit,
            "limits": limits,
        }
        keys = enumerate(self.spell_keys(job.overrides))
        overrides = {key: {"default": job.limit + n} for n, key in keys}
        return policy | ({"overrides": overrides} if overrides else {})

    def check(self) -> dict[str, str]:
        job = self.settings.job
        return {"client": job.key} if job.clients else {"client": "api", "key": job.key}

    def request(self) -> str | bytes:
        job, check = self.settings.job, self.check()
        headers = f"Host: bench\r\nAuthorization: Bearer {self.key}\r\n"
        if self.method == "GET" and job.batch == 1:
            query = "&".join(f"{name}={value}" for name, value in check.items())
            return f"GET /v1/check?{query} HTTP/1.1\r\n{headers}\r\n"
        path = "/v1/check" if job.batch == 1 else "/v1/checks"
        body = json.dumps(check if job.batch == 1 else [check] * job.batch, separators=(",", ":"))
        headers += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        return f"POST {path} HTTP/1.1\r\n{headers}\r\n{body}"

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

    def verify_redis(self, redis: Redis) -> None:
        limit_count = self.settings.job.limit_count
        verify("Redis counted", total_charged(redis), self.admitted * limit_count)

    def verify_run(self) -> None:
        if self.redis and self.mode == "shared":
            self.verify_redis(self.redis)

    def verify_end(self) -> None:
        if self.redis and self.mode == "fallback":
            self.redis.start()
            self.node.wait_mode("shared")
            wait_until(lambda: not self.node.status()["recovery"]["owed"], "the debts", 120)
        self.node.stop()  # which ships what is pending
        if self.redis:
            self.verify_redis(self.redis)
        if self.database:
            query = "SELECT sum(allowed), sum(denied) FROM sentinel.usage WHERE source = %s"
            ((allowed, denied),) = self.database.sql(query, [self.mode])
            verify("the audit's count of admissions is", allowed, self.admitted)
            verify("the audit's count of refusals is", denied, self.refused)
        if self.database and self.audit == "decisions":
            rows = self.database.value("SELECT count(*) FROM sentinel.decisions")
            verify("the audit's rows number", rows, self.admitted + self.refused)
