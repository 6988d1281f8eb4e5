"""A private HAProxy."""

from collections.abc import Sequence

from .net import Address
from .process import Service


class HAProxy(Service):
    """`rules` are the body of its one `listen` section, and `settings` of `global`."""

    def __init__(
        self, rules: Sequence[str], settings: Sequence[str] = (), address: Address | None = None
    ) -> None:
        super().__init__("haproxy", address)
        timeouts = ["timeout connect 1s", "timeout client 1m", "timeout server 1m"]
        listen = ["listen checks", f"bind {self.address}", "mode http", *timeouts, *rules]
        self.write("haproxy.cfg", "\n".join(["global", "maxconn 400", *settings, *listen, ""]))

    def command(self) -> list[str]:
        return ["haproxy", "-f", "haproxy.cfg"]
