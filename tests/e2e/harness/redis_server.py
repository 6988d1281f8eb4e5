"""A private Redis."""

import redis

from .net import Address
from .process import Service


class Redis(Service):
    """Keeps nothing on disk, so it restarts empty, unless a test calls `client.save()`."""

    def __init__(self, *arguments: str) -> None:
        """`arguments` are redis-server's own, such as "--maxmemory", "2mb"."""
        super().__init__("redis")
        self.arguments = list(arguments)
        self.client = redis.Redis(*self.address, socket_timeout=30)

    def command(self) -> list[str]:
        listen = ["--bind", self.address.host, "--port", str(self.address.port)]
        return ["redis-server", *listen, "--save", "", *self.arguments]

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
