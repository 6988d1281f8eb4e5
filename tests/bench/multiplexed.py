"""Sentinel over gRPC. A workload's depth is the number of streams open on each connection."""

import contextlib
import json
import tempfile
from pathlib import Path
from typing import Any

from contender import Settings
from ours import Sentinel

from harness import new_address, new_key
from harness.rpc import LIMITER, SHOULD_RATE_LIMIT, descriptor, message_type


class Grpc(Sentinel):
    """Its own service."""

    grpc = True
    path = LIMITER + "Check"

    def __init__(self, stack: contextlib.ExitStack, settings: Settings, **flags: Any) -> None:
        super().__init__(stack, settings, grpc=new_address(), **flags)
        self.address = self.node.flags["grpc"]
        self.message = message_type("sentinel.v1.CheckRequest")(**self.check())

    def request(self) -> bytes:
        return f"{self.path}\nBearer {self.key}\n".encode() + bytes(
            self.message.SerializeToString()
        )


class Envoy(Grpc):
    """Envoy's service, on a domain of 10**`digits` rules. A key's last digits choose its rule, so
    that the counters are as many whatever the rules."""

    path = SHOULD_RATE_LIMIT

    def __init__(self, stack: contextlib.ExitStack, settings: Settings, digits: int) -> None:
        user = {
            "key": "user",
            "rate_limit": {"unit": "year", "requests_per_unit": settings.job.limit},
        }
        routes = [
            {"key": "route", "value": f"route-{number:04}", "descriptors": [user]}
            for number in range(10**digits)
        ]
        config = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "edge.yaml"
        config.write_text(json.dumps({"domain": "edge", "descriptors": routes}))
        super().__init__(stack, settings, envoy_config=config)

        self.key, entry = new_key(client="edge")
        domains = {"edge": {"audit": self.audit}}
        self.node.write_policies({"clients": {}, "domains": domains, "keys": {"bench": entry}})
        self.node.wait_log("loaded 1 clients")
        route = "route=route-" + ("#" * digits).rjust(4, "0")
        descriptors = [descriptor(route, f"user={settings.job.key}")]
        self.message = message_type("rls.Request")(domain="edge", descriptors=descriptors)
