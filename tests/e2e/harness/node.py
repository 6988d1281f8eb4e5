"""Sentinel itself: commands, nodes, and groups of nodes."""

import contextlib
import hashlib
import os
import re
import secrets
import ssl
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import yaml

from .client import Client, Response
from .net import Address, new_address
from .process import ROOT, Service, environment
from .wait import wait_until

BINARY = Path(os.environ.get("SENTINEL_BINARY", ROOT / "build/asan/sentinel")).resolve()

Policies = str | dict[str, Any]  # the policy file, as text or as the document

_SANITIZER_REPORT = re.compile(r"(ERROR|SUMMARY): \w+Sanitizer|: runtime error: ")


def sentinel(
    *arguments: object, env: dict[str, str] | None = None, stdin: str = ""
) -> "subprocess.CompletedProcess[str]":
    """Runs a command to its end. Any exit status is returned; a crash fails."""
    result = subprocess.run(
        [str(BINARY), *map(str, arguments)],
        env=environment(env or {}),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode >= 0 and not _SANITIZER_REPORT.search(result.stderr), result.stderr
    return result


def new_key(**fields: str) -> tuple[str, dict[str, str]]:
    """A bearer key, and its entry under `keys` in a policy file: `new_key(role="gateway")`."""
    key = secrets.token_urlsafe(32)
    return key, fields | {"hash": "sha256:" + hashlib.sha256(key.encode()).hexdigest()}


class Node(Service):
    """`sentinel node`. `http` calls the check port, and `admin` the admin port with the token.

    `flags` may be changed between runs. {"redis_timeout": "1s"} is `--redis-timeout 1s`; True is a
    bare flag; None and False leave one out. With `trust`, its clients speak TLS where it does.
    """

    def __init__(
        self,
        name: str,
        policies: Policies | None = None,
        env: dict[str, str] | None = None,
        trust: ssl.SSLContext | None = None,
        **flags: Any,
    ) -> None:
        super().__init__(name)
        self.state_dir = self.directory / "state"
        self.policy_path = self.directory / "policies.yaml"
        self.env = {"SENTINEL_ADMIN_TOKEN": secrets.token_hex(16)} | (env or {})
        self.http = Client(self.address)
        admin = flags.get("admin")
        self.admin = Client(
            admin if isinstance(admin, Address) else new_address(), self.env["SENTINEL_ADMIN_TOKEN"]
        )
        for port, client in ("checks", self.http), ("admin", self.admin):
            if trust and port in flags.get("tls_on", port).lower():
                client.use_tls(trust)
        self.flags: dict[str, Any] = {
            "name": name,
            "listen": self.address,
            "admin": self.admin.address,
            "state_dir": self.state_dir,
            "policies": policies is not None and self.policy_path,
            "no_auth": True,
            "shutdown_delay": "0",
            # So that a busy machine is not mistaken for an outage.
            "redis_timeout": flags.get("redis") and "10s",
        } | flags
        self._exit_was_seen = True
        if policies is not None:
            self.write_policies(policies)

    def command(self) -> list[str]:
        command = [str(BINARY), "node"]
        for name, value in self.flags.items():
            if value is not None and value is not False:
                command.append("--" + name.replace("_", "-"))
                command += [] if value is True else [str(value)]
        return command

    def start(self, wait: bool = True) -> Self:
        """Waits until it is ready, which does not depend on Redis: see wait_mode()."""
        self._exit_was_seen = False
        return super().start(wait)

    def is_ready(self) -> bool:
        with contextlib.suppress(OSError):
            return self.http.get("/readyz").status == 200
        return False

    def wait(self, timeout_s: float = 60) -> int:
        """The caller takes on judging the status."""
        status = super().wait(timeout_s)
        self._exit_was_seen = True
        return status

    def stop(self) -> int:
        status = super().stop()
        assert status == 0, f"{self.name} exited with {status}:\n{self.log}"
        return status

    def kill(self, children: bool = True) -> None:
        assert self.running or self._exit_was_seen, f"{self.name} had died:\n{self.log}"
        super().kill(children)

    def close(self) -> None:
        """Fails if the node died unnoticed, does not exit with 0, or left a sanitizer's report."""
        self.http.close()
        self.admin.close()
        try:
            if not self._exit_was_seen:
                self.stop()
            assert not _SANITIZER_REPORT.search(self.log), self.log
        finally:
            super().close()

    def check(self, client: str, **fields: Any) -> Response:
        return self.http.check(client, **fields)

    def status(self) -> Any:
        response = self.admin.get("/status")
        assert response.status == 200, response
        return response.json

    def metrics(self) -> dict[str, float]:
        """By series, without the prefix "sentinel_"."""
        lines = self.admin.get("/metrics").text.splitlines()
        series = [line.rsplit(" ", 1) for line in lines if not line.startswith("#")]
        values = {name.removeprefix("sentinel_"): float(value) for name, value in series}
        assert len(values) == len(series), "a series is repeated"
        return values

    def wait_mode(self, mode: str, timeout_s: float = 20) -> None:
        what = f"{self.name} to be in {mode} mode"
        wait_until(lambda: bool(self.status()["mode"] == mode), what, timeout_s)

    def write_policies(self, policies: Policies) -> None:
        text = policies if isinstance(policies, str) else yaml.safe_dump(policies, sort_keys=False)
        self.write(self.policy_path.name, text)


class Nodes:
    """Makes nodes named n1, n2 and so on, and closes them together.

    The options are Node's. `gossip=True` picks an address and joins the earlier nodes.
    """

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self.secret = secrets.token_hex(32)

    def create(self, policies: Policies | None = None, **options: Any) -> Node:
        """A node that has not been started."""
        if options.get("gossip") is True:
            seeds = [str(node.flags["gossip"]) for node in self if node.flags.get("gossip")]
            options = {"join": ",".join(seeds) or None} | options | {"gossip": new_address()}
        if options.get("gossip"):
            options["env"] = {"SENTINEL_CLUSTER_SECRET": self.secret} | options.get("env", {})
        node = Node(options.pop("name", f"n{len(self._nodes) + 1}"), policies, **options)
        self._nodes.append(node)
        return node

    def start(self, policies: Policies | None = None, **options: Any) -> Node:
        return self.start_many(1, policies, **options)[0]

    def start_many(
        self, count: int, policies: Policies | None = None, **options: Any
    ) -> list[Node]:
        """Waits until they are ready and, if they have a Redis, share their counts."""
        nodes = [self.create(policies, **options).start(wait=False) for _ in range(count)]
        for node in nodes:
            node.wait_ready()
            if node.flags.get("redis"):
                node.wait_mode("shared")
                wait_until(lambda: bool(node.status()["redis"]["connected"]), "Redis")
        return nodes

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            for node in self:
                stack.callback(node.close)

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
