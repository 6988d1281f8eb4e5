"""A private Redis."""

import os
import subprocess
from pathlib import Path
from typing import Any, Self

import redis

from .certificates import Authority
from .net import Address
from .process import Service

PROGRAM = os.environ.get("REDIS_SERVER", "redis-server")


class Redis(Service):
    """Keeps nothing on disk, so it restarts empty, unless a test calls `client.save()`."""

    def __init__(
        self, *arguments: str, password: str | None = None, tls: Authority | None = None
    ) -> None:
        """`arguments` are redis-server's own, such as "--maxmemory", "2mb". With `tls` it speaks
        nothing else, to clients and peers alike, and asks each for a certificate."""
        super().__init__("redis")
        self.arguments = list(arguments) + (["--requirepass", password] if password else [])
        self.tls = tls
        secure: dict[str, Any] = {}
        if tls:
            pair = tls.issue(f"redis-{self.address.port}")
            self.arguments += ["--tls-cert-file", str(pair.certificate), "--tls-replication", "yes"]
            self.arguments += ["--tls-key-file", str(pair.key), "--tls-ca-cert-file", str(tls.path)]
            secure = {"ssl": True, "ssl_ca_certs": tls.path}
            secure |= {"ssl_certfile": pair.certificate, "ssl_keyfile": pair.key}
        self.client = redis.Redis(*self.address, password=password, socket_timeout=30, **secure)

    def skew(self, seconds: int) -> Self:
        """Sets its clock ahead, from its next start."""
        source, library = Path(__file__).with_name("skewed_clock.c"), self.directory / "clock.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
        self.env = {"LD_PRELOAD": str(library), "SKEW_S": str(seconds)}
        return self

    def command(self) -> list[str]:
        port = ["--port", "0", "--tls-port"] if self.tls else ["--port"]
        listen = ["--bind", self.address.host, *port, str(self.address.port)]
        return [PROGRAM, *listen, "--save", "", *self.arguments]

    def is_ready(self) -> bool:
        try:
            return bool(self.client.ping())
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False

    @property
    def url(self) -> str:
        return self.url_via(self.address)

    @staticmethod
    def url_via(address: Address) -> str:
        """The URL through a proxy."""
        return f"redis://{address}"

    def close(self) -> None:
        self.client.connection_pool.disconnect()
        super().close()
