"""Running a node: flags, the state directory, status, metrics, commands and shutdown."""

import json
import re
import signal
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Address, Client, burst, new_address, sentinel, wait_until
from harness.node import BINARY

PLENTY = 10**9
POLICIES = {
    "clients": {
        "api": {"limits": [{"limit": 1000, "window": "1h"}]},
        "big": {"limits": [{"limit": PLENTY, "window": "1h", "algorithm": "strict"}]},
        "llm": {"limits": [{"limit": 100, "window": "1h", "unit": "tokens", "per": "account"}]},
        "web": {"counting": "local", "limits": [{"limit": 10, "window": "1h", "per": "key"}]},
    }
}


def test_every_command_has_help_and_the_program_a_version():
    assert re.fullmatch(r"sentinel \d+\.\d+\.\d+\n", sentinel("--version").stdout)
    commands = re.findall(r"^  (\w+) ", sentinel("--help").stdout, re.MULTILINE)
    assert {"node", "check", "status"} <= set(commands)
    for command in commands:
        result = sentinel(command, "--help")
        assert result.returncode == 0 and result.stdout.startswith(f"Usage: sentinel {command}")


@pytest.mark.parametrize(
    "arguments, env, explanation",
    [
        ("", {}, "Usage: sentinel COMMAND"),
        ("nod", {}, 'unknown command "nod"'),
        ("node", {}, "needs policies"),
        ("node --policies", {}, "--policies needs a value"),
        ("node --policies p --policies q", {}, "--policies is given twice"),
        ("node --policies p --tokn=hunter2", {}, "unknown option --tokn\n"),
        ("node --policies p --no-auth=false", {}, "--no-auth takes no value"),
        ("node --policies p extra", {}, 'unexpected argument "extra"'),
        ("node --policies p --listen 8080", {}, "--listen: "),
        ("node --policies p --name a/b", {}, "--name: "),
        ("node --policies p --min-nodes 0", {}, "--min-nodes must be"),
        ("node --policies p --redis-file /nonexistent", {}, "--redis-file: cannot open"),
        ("node --postgres dbname=x", {}, "needs --state-dir"),
        ("node --policies p", {"SENTINEL_REDIS_TIMEOUT": "100"}, "SENTINEL_REDIS_TIMEOUT: "),
        ("node --policies p", {"SENTINEL_NO_AUTH": "maybe"}, "neither true nor false"),
        ("node --policies p", {"SENTINEL_REDIS": "a", "SENTINEL_REDIS_FILE": "b"}, "both"),
        ("check", {}, "an argument is missing"),
    ],
)
def test_a_mistake_on_the_command_line_is_named_and_exits_with_2(arguments, env, explanation):
    result = sentinel(*arguments.split(), env=env)
    assert result.returncode == 2 and explanation in result.stderr


def test_variables_stand_in_for_flags_and_files_for_secrets(nodes, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbffrom-a-file\r\n")
    env = {
        "SENTINEL_NO_AUTH": "True",
        "SENTINEL_MIN_NODES": "4",
        "SENTINEL_NAME": "loses-to-the-flag",
        "SENTINEL_ADMIN_TOKEN": "",
        "SENTINEL_ADMIN_TOKEN_FILE": str(tmp_path / "token"),
    }
    node = nodes.start(POLICIES, env=env, no_auth=False)
    assert node.check("api").allowed
    assert (node.status()["node"], node.status()["cluster"]["roster"]) == ("n1", 4)
    assert node.admin.get("/v1/clients", {"Authorization": "Bearer from-a-file"}).status == 200


def test_port_0_is_logged_and_names_a_node_that_needs_no_state(nodes, stack):
    node = nodes.create(POLICIES, listen=f"{new_address().host}:0", state_dir=None)
    node.flags["name"] = None
    node.start(wait=False).wait_log("serving administration on")
    host, port = re.search(r"serving checks on ([\d.]+):(\d+)", node.log).groups()
    client = Client(Address(host, int(port)))
    stack.callback(client.close)
    assert client.check("api").allowed
    assert re.fullmatch(rf"{socket.gethostname()[:40]}.*-{port}", node.status()["node"])


def test_the_admin_token_is_generated_once_into_a_private_directory(nodes, tmp_path):
    state = tmp_path / "not" / "yet"
    node = nodes.start(POLICIES, env={"SENTINEL_ADMIN_TOKEN": ""}, state_dir=state)
    token = (state / "admin.token").read_text().strip()
    assert stat.S_IMODE(state.stat().st_mode) == 0o700
    assert stat.S_IMODE((state / "admin.token").stat().st_mode) == 0o600
    node.restart()
    assert node.admin.get("/v1/clients", {"Authorization": f"Bearer {token}"}).status == 200
    assert sentinel("clients", "--admin", node.admin.address, "--state-dir", state).returncode == 0
    assert token not in node.log


def test_a_node_that_cannot_start_says_why_and_exits_with_1(nodes):
    first = nodes.start(POLICIES)
    for flags, explanation in [
        ({"state_dir": first.state_dir}, f"in use by another node (process {first.pid})"),
        ({"admin": first.admin.address}, f"--admin: cannot listen on {first.admin.address}"),
        ({"redis": "memcached://x"}, "redis://"),
        ({"policies": "/nonexistent.yaml"}, "/nonexistent.yaml"),
    ]:
        node = nodes.create(POLICIES)
        node.flags |= flags
        assert node.start(wait=False).wait() == 1
        assert explanation in node.log


def test_status_shows_each_share_and_how_it_was_derived(nodes):
    closed = {"bank": {"on_outage": "closed", "limits": [{"limit": 100, "window": "1m"}]}}
    policies = {"clients": POLICIES["clients"] | closed}
    node = nodes.create(policies, redis=f"redis://:hunter2@{new_address()}", min_nodes=4).start()
    node.wait_mode("fallback")
    status = node.status()
    limits = {client["name"]: client["limits"][0] for client in status["clients"]["shares"]}
    assert [limits[name]["share"] for name in ("api", "bank", "web")] == [250, 0, 5]
    assert limits["api"]["derivation"] == (
        "max(1, floor(2 * 0.5 * 1000 / max(2 * 1 live, 4 on the roster)))"
    )
    assert node.check("api")["limit"] == 250 and node.check("web", key="k")["limit"] == 5
    assert status["ready"] and "refused" in status["redis"]["last_error"]

    text = sentinel("status", "--admin", node.admin.address).stdout
    assert re.search(r"Mode +fallback for \w+: .*fail-closed clients refused: 1\n", text)
    assert re.search(r"api +shared +default +1000 requests in 1h +250 +max", text)
    assert "hunter2" not in json.dumps(status) + text + node.log


def test_status_pages_through_many_clients(nodes):
    names = [f"c{i:03}" for i in range(250)]
    node = nodes.start(
        {"clients": {name: {"limits": [{"limit": 1, "window": "1s"}]} for name in names}}
    )
    seen, after = [], ""
    while after is not None:
        page = node.admin.get(f"/status?after={after}")["clients"]
        assert page["count"] == 250 and len(page["shares"]) <= 100
        seen += [client["name"] for client in page["shares"]]
        after = page["next_after"]
    assert seen == names
    assert "c249" in sentinel("status", "--admin", node.admin.address, "--client", "c249").stdout
    assert node.admin.get("/status?client=nobody").status == 404
    assert node.admin.get("/status?colour=red")["field"] == "colour"

    node.write_policies(POLICIES)
    wait_until(lambda: node.status()["clients"]["count"] == 4, "the reload")


def test_sighup_reloads_policies_and_a_broken_file_shows_in_status(nodes):
    node = nodes.start(POLICIES)
    version = node.status()["policies"]["version"]
    node.signal(signal.SIGHUP)
    wait_until(lambda: node.status()["policies"]["version"] > version, "the reload")
    node.write_policies("clients: [")
    wait_until(lambda: node.status()["policies"]["file"]["error"], "the error")
    assert "WARNING" in sentinel("status", "--admin", node.admin.address).stdout


def test_status_of_the_whole_cluster_asks_each_node(nodes):
    a, b, c = nodes.start_many(3, POLICIES, gossip=True)
    wait_until(lambda: a.status()["cluster"]["live"] == 3, "the cluster to form")
    b.check("api")
    c.stop()
    wait_until(lambda: a.status()["cluster"]["live"] == 2, "the goodbye")

    command = ["status", "--admin", a.admin.address, "--all"]
    first, second, third = json.loads(sentinel(*command, "--json").stdout)
    assert (first["node"], second["node"], second["checks"]["allowed"]) == ("n1", "n2", 1)
    assert third["node"] == "n3" and "left" in third["error"]
    assert re.search(r"n2 +yes +local", sentinel(*command).stdout)
    assert re.search(r"On n2:\nCLIENT.*\napi ", sentinel(*command, "--client", "api").stdout)


def test_watch_prints_again_and_outlasts_the_node(nodes):
    node = nodes.start(POLICIES)
    command = [BINARY, "status", "--admin", str(node.admin.address), "--watch", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as watcher:
        try:
            assert json.loads(watcher.stdout.readline())["node"] == "n1"
            node.stop()
            assert str(node.admin.address).encode() in watcher.stderr.readline()
            assert watcher.poll() is None
        finally:
            watcher.terminate()


def test_metrics_count_decisions_in_series_that_keys_do_not_add_to(nodes):
    node = nodes.start(POLICIES)
    before = node.metrics()
    burst([node.http], [{"client": "web", "key": f"k{i % 100}"} for i in range(1200)], 8)
    node.check("api", peek=True)
    node.check("nobody")
    after = node.metrics()
    assert after.keys() == before.keys()

    decisions = 'decisions_total{source="local",outcome="%s",reason="%s"}'
    assert after[decisions % ("allowed", "")] == 1000
    assert after[decisions % ("refused", "over_limit")] == 200
    assert after['http_replies_total{port="checks",status="404"}'] == 1
    buckets = [value for name, value in after.items() if 'bucket{source="local"' in name]
    assert buckets == sorted(buckets) and buckets[-1] == 1200


def test_the_latency_histogram_includes_the_wait_for_redis(nodes, redis, proxy):
    link = proxy(redis.address)
    node = nodes.start(POLICIES, redis=redis.url_via(link.address))
    link.delay(0.06)
    node.check("api")
    metrics = node.metrics()
    assert metrics['check_duration_seconds_bucket{source="shared",le="0.05"}'] == 0
    assert metrics['check_duration_seconds_count{source="shared"}'] == 1
    assert metrics['check_duration_seconds_sum{source="shared"}'] >= 0.05


def test_the_check_command_exits_with_the_verdict(nodes):
    node = nodes.start(POLICIES, no_auth=False)

    def check(*arguments, token=node.admin.token):
        env = {"SENTINEL_URL": f"http://{node.address}/", "SENTINEL_TOKEN": token}
        return sentinel("check", *arguments, env=env)

    spend = ["llm", "--keys", "account=a&b=c", "--cost", "tokens=60"]
    allowed, refused = check(*spend), check(*spend, "--json")
    assert allowed.returncode == 0 and allowed.stdout.startswith("allowed: 40 of 100 left")
    assert refused.returncode == 1 and json.loads(refused.stdout)["reason"] == "over_limit"
    assert (
        node.http.post(
            "/v1/check",
            {"client": "llm", "keys": {"account": "a&b=c"}, "cost": {"tokens": 0}},
            {"Authorization": f"Bearer {node.admin.token}"},
        )["remaining"]
        == 40
    )

    for result, explanation in [
        (check("nobody"), 'no client named "nobody"'),
        (check("api", "--cost", "lots"), "cost: must be a whole number"),
        (check("api", token=""), "a key is needed"),
        (check("api", "--url", new_address()), "Connection refused"),
    ]:
        assert result.returncode == 2 and explanation in result.stderr


def test_the_check_command_gives_up_on_a_silent_node(nodes):
    node = nodes.start(POLICIES)
    node.pause()
    result = sentinel("check", "api", "--url", node.address, "--timeout", "100ms")
    assert result.returncode == 2 and "no answer within 100ms" in result.stderr


def test_readiness_fails_while_checks_are_still_served_and_a_second_signal_hurries(nodes):
    node = nodes.start(POLICIES, shutdown_delay="1h")
    node.signal(signal.SIGINT)
    wait_until(lambda: node.http.get("/readyz").status == 503, "readiness to fail")
    assert node.admin.get("/readyz").status == 503 and node.http.get("/healthz").status == 200
    assert node.check("api").allowed
    assert node.stop() == 0


def test_a_ready_node_stays_ready_when_it_gains_a_fail_closed_client(nodes, redis, proxy):
    link = proxy(redis.address)
    link.hold()  # so that the cluster is still new, however slow the machine
    node = nodes.create(POLICIES, redis=redis.url_via(link.address), min_nodes=2).start()
    bank = {"on_outage": "closed", "limits": [{"limit": 1, "window": "1h"}]}
    node.write_policies({"clients": {"bank": bank}})
    node.signal(signal.SIGHUP)
    wait_until(lambda: node.status()["clients"]["fail_closed"], "the new client")
    assert node.http.get("/readyz").status == 200
    link.heal()


def test_a_check_that_waits_for_redis_is_answered_before_the_node_exits(nodes, redis, proxy):
    link = proxy(redis.address)
    node = nodes.start(POLICIES, redis=redis.url_via(link.address))
    link.hold()
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(node.check, "api")
        wait_until(lambda: node.status()["checks"]["waiting"] == 1, "the check to wait")
        node.signal(signal.SIGTERM)
        wait_until(lambda: not node.address.accepts(), "the port to close")
        link.heal()
        assert reply.result()["source"] == "shared"
    assert node.wait() == 0


def test_under_load_every_check_that_was_counted_is_answered_at_shutdown(nodes, redis):
    leaving, staying = nodes.start_many(2, POLICIES, redis=redis.url)

    def hammer():
        answered = 0
        with socket.create_connection(leaving.address, 30) as sock, sock.makefile("rb") as replies:
            while True:
                sock.sendall(b"GET /v1/check?client=big HTTP/1.1\r\n\r\n" * 16)
                for _ in range(16):
                    while not (line := replies.readline()).startswith(b"{"):
                        if not line:
                            return answered
                    answered += json.loads(line)["allowed"]

    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(hammer) for _ in range(4)]
        wait_until(lambda: leaving.status()["checks"]["allowed"] > 2000, "the load")
        assert leaving.stop() == 0
        answered = sum(caller.result() for caller in callers)
    assert staying.check("big")["remaining"] == PLENTY - answered - 1
