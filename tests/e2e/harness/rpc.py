"""gRPC by Google's own client, with messages that protoc compiles from proto/grpc/."""

import functools
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from .net import Address
from .process import ROOT

SHOULD_RATE_LIMIT = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"
LIMITER = "/sentinel.v1.Limiter/"
HEALTH = "/grpc.health.v1.Health/Check"

# Connections go straight to the address given, and no two clients share one.
_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


@functools.cache
def _factory() -> Any:
    schemas = [path.name for path in (ROOT / "proto/grpc").glob("*.proto")]
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory) / "set"
        subprocess.run(["protoc", f"-o{output}", *schemas], cwd=ROOT / "proto/grpc", check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file
    pool = descriptor_pool.DescriptorPool()
    for file in files:
        pool.Add(file)
    return message_factory.MessageFactory(pool)


@functools.cache
def message_type(name: str) -> Any:
    return _factory().GetPrototype(_factory().pool.FindMessageTypeByName(name))


def framed(message: bytes) -> bytes:
    """As it travels in a stream."""
    return b"\0" + len(message).to_bytes(4, "big") + message


def descriptor(*entries: str, **fields: Any) -> dict[str, Any]:
    """One of Envoy's, from entries such as "user=ann"."""
    pairs = [dict(zip(("key", "value"), entry.split("=", 1))) for entry in entries]
    return {"entries": pairs, **fields}


class Rpc:
    """One connection. Failures raise grpc.RpcError. `ca` is the authority to trust, for TLS."""

    def __init__(self, address: Address, key: str | None = None, ca: Path | None = None) -> None:
        self.metadata = [("authorization", f"Bearer {key}")] if key else []
        if ca:
            trust = grpc.ssl_channel_credentials(ca.read_bytes())
            self.channel = grpc.secure_channel(str(address), trust, _OPTIONS)
        else:
            self.channel = grpc.insecure_channel(str(address), _OPTIONS)

    def start(self, path: str, request: Any, response: str, timeout_s: float = 30) -> Any:
        """Returns a future. `request` is a message, or its bytes."""
        packed = request if isinstance(request, bytes) else request.SerializeToString()
        method = self.channel.unary_unary(path, None, message_type(response).FromString)
        return method.future(packed, timeout_s, self.metadata)

    def start_own(self, method: str, timeout_s: float = 30, **fields: Any) -> Any:
        request = message_type(f"sentinel.v1.{method}Request")(**fields)
        return self.start(LIMITER + method, request, f"sentinel.v1.{method}Response", timeout_s)

    def own(self, method: str, timeout_s: float = 30, **fields: Any) -> Any:
        """A method of Sentinel's service: `own("Check", client="api")`."""
        return self.start_own(method, timeout_s, **fields).result()

    def ask(self, domain: str, *descriptors: Any, timeout_s: float = 30, **fields: Any) -> Any:
        """Envoy's question. Text stands for a descriptor of one entry."""
        listed = [descriptor(each) if isinstance(each, str) else each for each in descriptors]
        request = message_type("rls.Request")(domain=domain, descriptors=listed, **fields)
        return self.start(SHOULD_RATE_LIMIT, request, "rls.Response", timeout_s).result()

    def is_serving(self, service: str = "") -> bool:
        request = message_type("grpc.health.v1.HealthCheckRequest")(service=service)
        response = self.start(HEALTH, request, "grpc.health.v1.HealthCheckResponse").result()
        return bool(response.status == response.SERVING)

    def close(self) -> None:
        self.channel.close()
