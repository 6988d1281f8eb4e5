"""What survives an outage, a restart, and a Redis that comes back with less than it had."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from harness import Client, Redis, burst, wait_until

HOURLY = {"window": "1h", "algorithm": "strict"}
POLICIES = {
    "clients": {
        "open": {"limits": [{"limit": 120, "per": "key", **HOURLY}]},
        "closed": {"on_outage": "closed", "limits": [{"limit": 100, **HOURLY}]},
        "local": {"counting": "local", "limits": [{"limit": 30, "per": "key", **HOURLY}]},
    }
}


def start_cluster(nodes, redis, count=3):
    cluster = nodes.start_many(count, POLICIES, redis=redis.url, gossip=True)
    for node in cluster:
        wait_until(lambda: node.status()["cluster"]["live"] == count, "the nodes to meet")
    return cluster


def stop_redis(redis, cluster):
    redis.kill()
    for node in cluster:
        node.wait_mode("fallback")


def spend(node, client, count, key="k"):
    return sum(a.allowed for a in burst([node.http], [{"client": client, "key": key}] * count, 4))


def shared_remaining(node, client, key="k"):
    answer = node.check(client, key=key, peek=True)
    return answer["remaining"] if answer["source"] == "shared" else None


def test_a_new_cluster_is_ready_only_once_it_serves_fail_closed_clients(nodes, redis):
    for node in nodes.start_many(2, POLICIES, redis=redis.url, min_nodes=2):
        assert node.check("closed").allowed


def test_a_key_that_every_node_saw_exhausted_stays_so(nodes, redis):
    cluster = start_cluster(nodes, redis)
    assert sum(spend(node, "open", 130) for node in cluster) == 120
    stop_redis(redis, cluster)
    cluster[0].kill()
    cluster[0].start()
    for node in cluster:
        answer = node.check("open", key="k")
        assert (answer["source"], answer["reason"]) == ("fallback", "over_limit")
        assert node.check("open", key="fresh").allowed


@pytest.mark.parametrize("kept", [True, False], ids=["redis kept its data", "redis lost it"])
def test_spending_in_fallback_is_charged_once(nodes, redis, kept):
    cluster = start_cluster(nodes, redis)
    assert [spend(node, "open", 5) for node in cluster] == [5, 5, 5]
    if kept:
        redis.client.save()
    stop_redis(redis, cluster)
    assert [spend(node, "open", 50) for node in cluster] == [20, 20, 20]
    redis.start()
    for node in cluster:
        wait_until(lambda: node.status()["recovery"]["owed"] == 0, "the debt to be paid")
    cluster[1].restart()
    assert [shared_remaining(node, "open") for node in cluster] == [45, 45, 45]


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_node_restarted_in_an_outage_gets_no_second_share(nodes, redis, ending):
    cluster = start_cluster(nodes, redis)
    stop_redis(redis, cluster)
    node = cluster[2]
    assert (spend(node, "open", 12), spend(node, "local", 6)) == (12, 6)
    getattr(node, ending)()
    node.start()
    assert (spend(node, "open", 50), spend(node, "local", 50)) == (8, 4)
    redis.start()
    wait_until(lambda: shared_remaining(cluster[0], "open") == 100, "both runs to be charged")


def test_redis_restarted_empty_under_load_admits_a_fail_closed_client_no_more(nodes, redis):
    cluster = start_cluster(nodes, redis)
    admitted = []
    exhausted = threading.Event()

    def call(node):
        client = Client(node.address)
        while not exhausted.wait(0.005):
            answer = client.check("closed")
            if answer.allowed:
                admitted.append(answer["id"])
            elif answer["reason"] == "over_limit":
                exhausted.set()
        client.close()

    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(call, node) for node in cluster]
        try:
            for reached in 20, 55:
                wait_until(lambda: len(admitted) >= reached, interval_s=0.001)
                redis.kill()
                redis.start()
            assert exhausted.wait(30)
        finally:
            exhausted.set()
        for caller in callers:
            caller.result()
    # Each kill may have charged a call in flight from each node, whose reply was lost.
    assert 94 <= len(admitted) + sum(spend(node, "closed", 20) for node in cluster) <= 100


def test_a_failover_that_loses_writes_is_made_good(nodes, stack, proxy):
    primary = stack.enter_context(Redis("--repl-diskless-sync-delay", "0"))
    link = proxy(primary.address)
    cluster = nodes.start_many(2, POLICIES, redis=primary.url_via(link.address))
    assert spend(cluster[0], "closed", 30) == 30

    replica = stack.enter_context(Redis("--replicaof", *map(str, primary.address)))
    wait_until(lambda: replica.client.keys("*:closed:*"), "the replica to catch up")
    replica.client.execute_command("REPLICAOF", "NO", "ONE")
    assert spend(cluster[1], "closed", 50) == 50
    assert cluster[0].status()["redis"]["state_losses"] == 0

    link.target = replica.address
    link.cut()
    assert wait_until(lambda: shared_remaining(cluster[0], "closed"), "the restore") == 20


def test_a_redis_that_hides_its_identity_is_assumed_rewound(nodes, redis):
    redis.client.execute_command(*"ACL SETUSER app on >pw ~* +@all -@dangerous".split())
    node = nodes.start(POLICIES, redis=f"redis://app:pw@{redis.address}")
    assert spend(node, "closed", 30) == 30
    (key,) = redis.client.keys("*:closed:*")
    earlier = redis.client.get(key)
    assert spend(node, "closed", 50) == 50
    redis.client.set(key, earlier, keepttl=True)
    redis.client.client_kill_filter(user="app")
    assert wait_until(lambda: shared_remaining(node, "closed"), "the restore") == 20


def test_a_torn_or_damaged_ledger_loses_only_that_page(nodes):
    node = nodes.start({"clients": {"local": POLICIES["clients"]["local"]}})
    for key in "first", "second", "third":
        assert node.check("local", key=key, cost=30).allowed
    node.kill()
    ledger = node.state_dir / "ledger"
    ledger.write_bytes(ledger.read_bytes().replace(b"second", b"sekond") + b"SNTL\xff\x00")
    node.start()
    assert node.check("local", key="fourth", cost=30).allowed
    node.kill()
    node.start()
    keys = "first", "second", "third", "fourth"
    assert [node.check("local", key=key).allowed for key in keys] == [False, True, False, False]
    assert "damaged" in node.log


def flood(node, client, keys, width=0):
    for first in range(keys.start, keys.stop, 1000):
        checks = [{"client": client, "key": f"{i:0{width}}"} for i in range(first, first + 1000)]
        assert node.http.post("/v1/checks", checks).body.count(b'"allowed":true') == 1000


def test_the_ledger_is_rewritten_once_it_outgrows_the_table(nodes):
    policies = {"clients": {"c": {"limits": [{"limit": 100, "per": "key", **HOURLY}]}}}
    node = nodes.start(policies, local_memory="8MiB")
    for _ in range(33):
        flood(node, "c", range(1000), width=500)
    old = node.state_dir / "ledger.old"
    wait_until(old.exists, "the rewrite to begin")
    wait_until(lambda: not old.exists(), "the rewrite to end")
    assert (node.state_dir / "ledger").stat().st_size < 8 << 20
    node.kill()
    node.start()
    assert node.check("c", key=f"{7:0500}", peek=True)["remaining"] == 67


def test_memory_and_metric_series_level_off_under_a_flood_of_keys(nodes, redis):
    """FLOOD_KEYS=10000000 gives the full-size run."""
    total = int(os.environ.get("FLOOD_KEYS", 200_000))
    cap = total * 10
    policies = {"clients": {"c": {"limits": [{"limit": 100, "window": "1m", "per": "key"}]}}}
    env = {"ASAN_OPTIONS": "quarantine_size_mb=1"}
    node = nodes.start(policies, redis=redis.url, local_memory=max(cap, 1 << 20), env=env)

    def measure():
        return psutil.Process(node.pid).memory_info().rss, len(node.metrics())

    flood(node, "c", range(total // 4))
    memory, series = measure()
    flood(node, "c", range(total // 4, total // 2))
    stop_redis(redis, [node])
    flood(node, "c", range(total // 2, total))
    assert measure()[1] == series
    assert measure()[0] < memory + total * 40  # a counter takes about 250 bytes
