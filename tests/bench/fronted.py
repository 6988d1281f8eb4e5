"""The same node as "sentinel-get", reached over TLS, or asked as a proxy asks."""

import contextlib
import tempfile
from pathlib import Path

from contender import Settings
from ours import Sentinel

from harness import Authority


class OverTls(Sentinel):
    tls = True

    def __init__(self, stack: contextlib.ExitStack, settings: Settings) -> None:
        authority = Authority(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        pair = authority.issue()
        trust = authority.context()
        super().__init__(stack, settings, tls_cert=pair.certificate, tls_key=pair.key, trust=trust)


class ForwardAuth(Sentinel):
    def request(self) -> str:
        """With the headers that a proxy adds, and the usual ones that it passes on."""
        lines = [
            f"GET /v1/auth/{self.check()['client']}/key=header:X-Api-Key HTTP/1.1",
            "Host: bench",
            "User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
            "Accept: */*",
            "Accept-Encoding: gzip, deflate, br",
            f"X-Api-Key: {self.settings.job.key}",
            "X-Forwarded-For: 192.0.2.1",
            f"Sentinel-Key: {self.key}",
        ]
        return "\r\n".join([*lines, "", ""])
