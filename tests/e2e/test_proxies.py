"""Real proxies, on the files in examples/ with only their addresses changed.

Debian has no Traefik: TRAEFIK=/path/to/traefik adds it.
"""

import contextlib
import http.client
import http.server
import json
import os
import threading

import pytest

from harness import ROOT, Service, new_address, new_key

KEY, ENTRY = new_key(client="web")
LIMIT = {"limit": 3, "window": "1h", "per": "key", "key_type": "ip", "algorithm": "strict"}
POLICIES = {"clients": {"web": {"limits": [LIMIT], "plans": {"pro": 99}}}, "keys": {"p": ENTRY}}
COMMANDS = {
    "nginx": ["nginx", "-p", ".", "-c", "nginx.conf"],
    "caddy": ["caddy", "run"],
    "haproxy": ["haproxy", "-f", "haproxy.cfg"],
}
if "TRAEFIK" in os.environ:
    COMMANDS["traefik"] = [os.environ["TRAEFIK"], "--configFile=traefik.yaml"]

every_proxy = pytest.mark.parametrize("name", COMMANDS)


class Application(http.server.BaseHTTPRequestHandler):
    """Answers with what it was sent."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        echo = json.dumps({"headers": dict(self.headers), "body": body}).encode()
        self.send_response(403 if self.path == "/forbidden" else 200)
        self.send_header("Content-Length", str(len(echo)))
        self.end_headers()
        self.wfile.write(echo)

    do_POST = do_GET


class Example(Service):
    def __init__(self, name, node, application, changes):
        super().__init__(name)
        home = str(self.directory)
        self.env = dict(SENTINEL_KEY=KEY, HOME=home, XDG_CONFIG_HOME=home, XDG_DATA_HOME=home)
        self.write("sentinel-key.conf", f"proxy_set_header Sentinel-Key {KEY};")
        changes = changes | {
            "127.0.0.1:8000": self.address,
            "127.0.0.1:8080": node.address,
            "127.0.0.1:3000": application,
            "http://:8000": f"http://:{self.address.port}",
            "bind 127.0.0.1\n": f"bind {self.address.host}\n",
        }
        for path in (ROOT / "examples" / name).iterdir():
            text = path.read_text()
            for old, new in changes.items():
                text = text.replace(old, str(new))
            self.write(path.name, text)

    def command(self):
        return COMMANDS[self.name]

    def is_ready(self):
        """Traefik listens before it has its routes."""
        return super().is_ready() and self.visit(user="127.9.9.9").status != 404

    def visit(self, path="/", headers=None, body=None, user="127.8.0.1"):
        connection = http.client.HTTPConnection(*self.address, 30, source_address=(user, 0))
        with contextlib.closing(connection):
            connection.request("POST" if body else "GET", path, body, headers or {})
            reply = connection.getresponse()
            reply.body = reply.read()
        return reply


@pytest.fixture
def node(nodes):
    """The proxies call from 127.0.0.1, and their users from other loopback addresses."""
    return nodes.start(POLICIES, no_auth=False, trusted_proxies="127.0.0.1")


@pytest.fixture
def example(stack, node):
    address = new_address()
    server = stack.enter_context(http.server.ThreadingHTTPServer(address, Application))
    threading.Thread(target=server.serve_forever, args=[0.02]).start()
    stack.callback(server.shutdown)
    return lambda name, changes={}: stack.enter_context(Example(name, node, address, changes))


@every_proxy
def test_the_user_gets_429_with_retry_after_whatever_they_send(example, name):
    proxy = example(name)
    replies = [
        proxy.visit(
            "/page?client=other&cost=0&plan=pro&peek=true",
            {"X-Forwarded-For": f"198.51.100.{i}", "Sentinel-Key": "x", "Idempotency-Key": "a"},
        )
        for i in range(10)
    ]
    assert [reply.status for reply in replies] == [200] * 3 + [429] * 7, proxy.log
    assert 3000 < int(replies[-1].headers["Retry-After"]) <= 3700
    assert ";r=0;" in replies[-1].headers["RateLimit"]
    assert "Retry-After" not in replies[0].headers

    for path, headers in [
        ("/.sentinel", {}),
        ("/../v1/auth/web/cost=0", {}),
        ("/", {"Connection": "close, X-Forwarded-For, Sentinel-Key"}),
        ("/", {f"Padding-{i}": "x" for i in range(96)}),
    ]:
        assert proxy.visit(path, headers).status >= 400
    assert proxy.visit(user="127.8.0.2").status == 200


@every_proxy
def test_the_application_gets_the_request_whole_and_never_the_proxys_key(example, name):
    proxy = example(name)
    reply = proxy.visit("/", {"Authorization": "Bearer mine"}, "x" * 5000)
    seen = json.loads(reply.body)
    assert seen["body"] == "x" * 5000
    assert b"Bearer mine" in reply.body and KEY.encode() not in reply.body
    assert proxy.visit("/forbidden").status == 403
    upgrade = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Key": "A" * 22 + "==",
    }
    assert proxy.visit("/", upgrade).status == 200


@every_proxy
def test_nothing_passes_while_sentinel_is_away(example, node, name):
    proxy = example(name)
    node.stop()
    assert proxy.visit().status >= 500


@pytest.mark.parametrize("name", ["nginx", "caddy"])
def test_the_proxy_keeps_its_connection_through_refusals(example, node, name):
    accepted = 'http_accepted_total{port="checks"}'
    proxy = example(name)
    before = node.metrics()[accepted]
    assert [proxy.visit().status for _ in range(6)] == [200] * 3 + [429] * 3
    assert node.metrics()[accepted] == before


def test_nginx_charges_once_for_an_internal_redirect_and_keeps_its_own_403(example):
    locations = """
        location /old { try_files /absent /new; }
        location /closed { deny all; }
        location / {"""
    proxy = example("nginx", {"location / {": locations})
    assert proxy.visit("/closed").status == 403
    assert ";r=2;" in proxy.visit("/old").headers["RateLimit"]
    assert [proxy.visit("/old").status for _ in range(3)] == [200, 200, 429]
