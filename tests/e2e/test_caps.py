"""The caps of docs/caps.md that no other test reaches, and overload as a whole."""

import contextlib
import json
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import ROOT, Nodes, new_address, new_key, sentinel, wait_until

LIMIT = {"limit": 10**9, "window": "30d"}
POLICIES = {
    "clients": {
        "shared": {"limits": [LIMIT]},
        "local": {"counting": "local", "limits": [LIMIT]},
    }
}


def names(count, value):
    return {f"n{i}": value for i in range(count)}


@pytest.fixture(scope="module")
def node():
    with Nodes() as nodes:
        yield nodes.start(POLICIES)


# The largest that is taken, one more, and what is said of that.
FIELDS = {
    "key": ("k" * 512, "k" * 513, "512"),
    "keys": (names(8, "k"), names(9, "k"), "8 at most"),
    "caller": ("c" * 256, "c" * 257, "256"),
    "request_id": ("r" * 256, "r" * 257, "256"),
    "idempotency_key": ("i" * 256, "i" * 257, "256"),
    "cost": (10**12, 10**12 + 1, "10^12"),
    "wait_ms": (600_000, 600_001, "600000"),
}


@pytest.mark.parametrize("field", FIELDS)
def test_a_field_of_a_check_may_reach_its_cap_and_not_pass_it(node, field):
    largest, larger, complaint = FIELDS[field]
    assert node.check("local", **{field: largest}).status in (200, 429)
    problem = node.check("local", **{field: larger})
    assert (problem.status, problem["field"]) == (400, field)
    assert complaint in problem["detail"]


QUERY = "&".join(f"p{i}=1" for i in range(33))
REQUESTS = {
    "parameters": ("http", "GET", f"/v1/check?{QUERY}", None, 400, "32 parameters"),
    "nesting": ("http", "POST", "/v1/checks", b"[" * 2**21, 400, "maximum parsing depth"),
    "batch": ("http", "POST", "/v1/checks", [{"client": "local"}] * 1001, 413, "the 1000"),
    "units": ("http", "POST", "/v1/check", {"cost": names(10, 1)}, 400, "9 units"),
    "envoy": ("http", "POST", "/json", b" " * (2**18 + 1), 413, "262144 bytes"),
    "ticket": ("http", "POST", "/v1/settle", {"ticket": "A" * 60_000}, 400, "ticket"),
    "page": ("admin", "GET", "/v1/clients?limit=1001", None, 400, "1 to 1000"),
    "reset": ("admin", "POST", "/v1/clients/local/reset", b" " * 16385, 413, "16384 bytes"),
    "new key": ("admin", "POST", "/v1/keys", b" " * 16385, 413, "16384 bytes"),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request_past_a_cap_is_told_which(node, name):
    port, method, path, body, status, complaint = REQUESTS[name]
    problem = getattr(node, port).request(method, path, body)
    assert problem.status == status and complaint in problem["detail"], problem


def test_a_body_too_large_for_the_admin_port_is_refused_before_it_is_sent(node):
    with socket.create_connection(node.admin.address, 30) as wire, wire.makefile("rb") as reply:
        wire.sendall(b"POST /v1/apply HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % (2**26 + 1))
        answer = reply.read()
    assert answer.startswith(b"HTTP/1.1 413") and b"67108864 bytes" in answer


def test_a_policy_file_past_the_cap_is_refused(tmp_path):
    with open(tmp_path / "policies.yaml", "wb") as file:
        file.truncate(2**26 + 1)
    result = sentinel("validate", file.name)
    assert result.returncode == 1 and "67108864" in result.stderr


def test_text_past_its_cap_in_a_file_is_refused(tmp_path):
    _, entry = new_key(client="local", caller="c" * 257)
    (tmp_path / "policies.json").write_text(json.dumps(POLICIES | {"keys": {"k": entry}}))
    result = sentinel("validate", tmp_path / "policies.json")
    assert result.returncode == 1 and "256 bytes" in result.stderr

    (tmp_path / "envoy").mkdir()
    (tmp_path / "envoy/edge.yaml").write_text(f"domain: e\ndescriptors: [key: {'k' * 4097}]")
    result = sentinel("validate", "--envoy-config", tmp_path / "envoy")
    assert result.returncode == 1 and "4096 bytes" in result.stderr


def test_too_many_envoy_files_are_refused(tmp_path):
    for i in range(10_001):
        (tmp_path / f"{i}.yaml").write_text("domain: edge")
    result = sentinel("validate", "--envoy-config", tmp_path)
    assert result.returncode == 1 and "over 10000 files" in result.stderr


def test_too_many_descriptors_in_a_domain_are_refused(tmp_path):
    def level(below):
        return "[" + ",".join(f"{{key: k{i}{below}}}" for i in range(500)) + "]"

    first = f"{{key: first, descriptors: &below {level('')}}}"
    (tmp_path / "edge.yaml").write_text(
        f"domain: edge\ndescriptors: [{first}, {level(', descriptors: *below')[1:]}"
    )
    result = sentinel("validate", "--envoy-config", tmp_path)
    assert result.returncode == 1 and "200000 descriptors" in result.stderr


def test_too_many_trusted_proxies_are_refused():
    networks = ",".join(f"192.0.2.{i}" for i in range(65))
    result = sentinel("node", "--policies", "unread.yaml", "--trusted-proxies", networks)
    assert result.returncode == 2 and "64 networks at most" in result.stderr


def test_an_option_repeated_too_often_is_refused():
    result = sentinel("check", "local", *["--cost", "1"] * 17)
    assert result.returncode == 2 and "16 times at most" in result.stderr


@pytest.mark.parametrize(
    "flags, cap", [(["admin_token_file"], 2**16), (["tls_cert", "tls_key"], 2**20)]
)
def test_a_secret_or_certificate_past_the_cap_is_refused(nodes, tmp_path, flags, cap):
    (tmp_path / "long").write_bytes(b"x" * (cap + 1))
    node = nodes.create(POLICIES, **dict.fromkeys(flags, tmp_path / "long")).start(wait=False)
    assert node.wait() != 0 and f"{cap} bytes" in node.log


def test_a_stored_token_or_a_reloaded_secret_past_the_cap_is_refused(nodes, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text(nodes.secret)
    node = nodes.start(POLICIES, cluster_secret_file=secret, env={"SENTINEL_ADMIN_TOKEN": ""})
    for size, verdict in (2**16, "cluster secrets read"), (2**16 + 1, "keeping the old"):
        secret.write_text(nodes.secret.ljust(size))
        node.signal(signal.SIGHUP)
        node.wait_log(verdict)
    assert f"{secret} is larger than the cap of 65536 bytes" in node.log

    node.stop()
    secret.rename(node.state_dir / "admin.token")
    node.flags["cluster_secret_file"] = None
    assert node.start(wait=False).wait() == 1
    assert "admin.token is larger than the cap of 65536 bytes" in node.log


def test_a_time_zone_whose_file_is_past_the_cap_is_refused(nodes):
    limit = {"limit": 1, "window": "day", "timezone": "Europe/London"}
    node = nodes.create({"clients": {"daily": {"limits": [limit]}}})
    node.write("zone", "TZif".ljust(2**20 + 1))
    node.mount_first("mount --bind zone /usr/share/zoneinfo/Europe/London")
    assert node.start(wait=False).wait() == 1
    assert '"Europe/London" is not a time zone' in node.log


def test_a_command_gives_up_on_an_endless_reply():
    def babble(server):
        with server.accept()[0] as wire, contextlib.suppress(ConnectionError):
            wire.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while True:
                wire.sendall(bytes(2**20))

    address = new_address()
    with socket.create_server(address) as server, ThreadPoolExecutor() as pool:
        server.settimeout(30)
        pool.submit(babble, server)
        result = sentinel("status", "--admin", address)
    assert result.returncode == 1 and "larger than 268435456 bytes" in result.stderr


def test_a_copy_of_the_policies_past_the_cap_is_ignored(nodes, database):
    node = nodes.create(postgres=database.url, no_worker=True)
    node.state_dir.mkdir()
    with open(node.state_dir / "policies", "wb") as file:
        file.truncate(2**30 + 1)
    assert "ignoring the copy" in node.start().log and "1073741824 bytes" in node.log


def test_too_many_hosts_to_join_are_refused(nodes):
    join = ",".join(str(new_address()) for _ in range(65))
    node = nodes.create(POLICIES, gossip=new_address(), join=join).start(wait=False)
    assert node.wait() == 1 and "more than 64 hosts" in node.log


@pytest.mark.parametrize("kind, cap", [("client", 100_000), ("key", 200_000)])
def test_a_write_past_what_can_be_stored_is_a_409_until_there_is_room(nodes, database, kind, cap):
    node = nodes.start(postgres=database.url, no_worker=True)
    # Behind the node's back, so that it need not compile them.
    database.sql(
        "INSERT INTO sentinel.policies (kind, name, document)"
        " SELECT %s, 'n' || i, json_build_object('hash', i) FROM generate_series(2, %s) i",
        [kind, cap],
    )

    def create(name):
        if kind == "key":
            return node.admin.post("/v1/keys", {"name": name, "role": "viewer"})
        return node.admin.put(f"/v1/clients/{name}", {"limits": [LIMIT]})

    assert create("last").status == 201
    problem = create("more")
    assert problem.status == 409 and str(cap) in problem["detail"]
    assert node.admin.delete(f"/v1/{kind}s/last").status == 200
    assert create("more").status == 201


def test_the_history_keeps_the_last_writes_and_no_long_author_or_document(nodes, database):
    node = nodes.start(postgres=database.url, no_worker=True)
    assert node.admin.put("/v1/clients/first", {"limits": [LIMIT]}).status == 201
    problem = node.admin.put("/v1/clients/x", {"limits": [LIMIT]}, {"Sentinel-Author": "a" * 129})
    assert problem.status == 400 and "128 bytes" in problem["detail"]
    assert node.admin.put("/v1/clients/second", {"limits": [LIMIT]}).status == 201
    database.sql(
        "INSERT INTO sentinel.policy_versions (version, author, node) VALUES (100000, 'a', 'n')"
    )
    long = {"limits": [LIMIT | {"per": "key"}], "overrides": names(8000, 1)}
    assert node.admin.put("/v1/clients/long", long).status == 201
    changes = node.admin.get("/v1/history")["changes"]
    assert [change["name"] for change in changes] == ["long", "second"]
    assert changes[0]["after"] == "omitted"


def test_a_report_that_would_be_too_large_says_what_to_ask_instead(nodes, database):
    node = nodes.start(POLICIES, postgres=database.url)
    wait_until(lambda: node.admin.get("/v1/clients/local/trend").status == 200, "the tables")
    database.sql(
        "INSERT INTO sentinel.counts_by_hour SELECT 'local', date_trunc('day', now(), 'UTC'), i,"
        " 'local', 'requests', 1, 0, 1 FROM generate_series(0, 100000) i"
    )
    for query, complaint in {
        "export?by=caller": "over 100000 rows: use `sentinel export`",
        "trend?days=3661": "from 1 to 3660",
        "trend?days=4&step=minute": "at most 3 days",
    }.items():
        problem = node.admin.get(f"/v1/clients/local/{query}")
        assert problem.status == 400 and complaint in problem["detail"], problem


def test_overload_is_shed_with_503_and_passes_while_the_admin_port_answers(
    nodes, redis, proxy, stack
):
    link = proxy(redis.address)
    node = nodes.start(POLICIES, redis=redis.url_via(link.address), redis_timeout="1m")
    body = json.dumps([{"client": "shared"}] * 1000).encode()
    request = b"POST /v1/checks HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    link.hold()
    wires = []
    for sent in range(1, 101):
        wires.append(stack.enter_context(socket.create_connection(node.address, 60)))
        wires[-1].sendall(request)
        wait_until(lambda: node.status()["checks"]["waiting"] == 1000 * sent, "the checks to wait")

    problem = node.check("shared")
    assert (problem.status, problem.headers["retry-after"]) == (503, "1")
    assert "100000 checks are already waiting for Redis" in problem["detail"]
    assert node.check("local").allowed
    assert node.admin.get("/metrics").status == node.admin.get("/readyz").status == 200

    link.heal()
    wait_until(lambda: not node.status()["checks"]["waiting"], "the queue to empty", 60)
    for wire in wires:
        with wire.makefile("rb") as reply:
            assert reply.read().count(b'"allowed":true') == 1000
    assert node.check("shared")["remaining"] == 10**9 - 100_001


def test_the_release_build_is_hardened():
    binary = ROOT / "build/sentinel"  # scripts/test builds it
    facts = subprocess.check_output(["readelf", "-Wlds", "--dyn-syms", binary], text=True)
    for mark in "Flags: NOW PIE", "GNU_RELRO", "__stack_chk_fail", "__vsnprintf_chk":
        assert mark in facts
    (stack,) = (line.split() for line in facts.splitlines() if "GNU_STACK" in line)
    assert stack[-2] == "RW"
