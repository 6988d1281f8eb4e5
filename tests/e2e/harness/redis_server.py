"""A private Redis."""

import os

import redis

from .net import Address
from .process import Service

PROGRAM = os.environ.get("REDIS_SERVER", "redis-server")


class Redis(Service):
    """Keeps nothing on disk, so it restarts empty, unless a test calls `client.save()`."""

    def __init__(self, *arguments: str, password: str | None = None) -> None:
        """`arguments` are redis-server's own, such as "--maxmemory", "2mb"."""
        super().__init__("redis")
        self.arguments = list(arguments) + (["--requirepass", password] if password else [])
        self.client = redis.Redis(*self.address, password=password, socket_timeout=30)

    def command(self) -> list[str]:
        listen = ["--bind", self.address.host, "--port", str(self.address.port)]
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
