"""Redis Cluster: lanes, resharding, dead shards and failover."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from traffic import KEYS, LIMIT, POLICIES, Traffic, shared_answer

from harness import Client, burst, sentinel, wait_until
from harness.redis_groups import SLOTS, RedisCluster, call, cut_replication


@pytest.fixture
def cluster(stack):
    """One that the test may disturb."""
    return RedisCluster(stack)


@pytest.fixture(scope="module")
def shared_cluster():
    with contextlib.ExitStack() as stack:
        yield RedisCluster(stack)


@pytest.fixture
def calm_cluster(shared_cluster):
    for shard in shared_cluster.shards:
        shard.client.flushall()
    return shared_cluster


def lanes_by_server(node):
    return {s["address"]: s["lanes"] for s in node.status()["redis"]["servers"] if s["lanes"]}


def lanes_of(node, server):
    return lanes_by_server(node).get(str(server.address), [])


def wait_all_lanes(node):
    """A node is in shared mode from its start, before every lane has found its server."""
    for key in KEYS:
        shared_answer(node, "open", key=key)


def slots_of(node, shard):
    return [call(shard, "CLUSTER", "KEYSLOT", lane["tag"]) for lane in lanes_of(node, shard)]


def test_one_seed_leads_to_every_shard_with_one_connection_each(nodes, calm_cluster):
    shards = calm_cluster.shards
    node = nodes.start(POLICIES, redis=calm_cluster.url_of(shards[0]))
    assert all(node.check("open", key=key)["source"] == "shared" for key in KEYS)
    for shard in shards:
        assert shard.client.keys("*:open:*")
        assert [client["cmd"] for client in shard.client.client_list()].count("evalsha") == 1
        series = f'sentinel_redis_lanes{{server="{shard.address}",breaker="closed"}} 4\n'
        assert series in node.admin.get("/metrics").text
    assert node.status()["redis"]["failures"] == 0

    slots = [slot for shard in shards for slot in slots_of(node, shard)]
    assert sorted(slot * 12 // SLOTS for slot in slots) == list(range(12))


def test_two_limits_on_one_check_share_a_slot(nodes, calm_cluster):
    policies = """
    clients:
      mixed:
        limits:
          - {name: all, limit: 10, window: 1h, algorithm: strict}
          - {name: each, limit: 3, window: 1h, algorithm: strict, per: key}
      spread:
        limits:
          - {name: long, limit: 10, window: 1d, algorithm: strict, per: key}
          - {name: short, limit: 3, window: 1h, algorithm: strict, per: key}
    """
    pair = nodes.start_many(2, policies, redis=calm_cluster.url)
    for client in "mixed", "spread":
        answers = burst([node.http for node in pair], [{"client": client, "key": "{a}:{b}"}] * 5)
        assert sum(answer.allowed for answer in answers) == 3
        peek = shared_answer(pair[0], client, key="{a}:{b}")
        assert [limit["remaining"] for limit in peek["limits"]] == [7, 0]
    assert not any(node.status()["redis"]["failures"] for node in pair)


def test_tickets_pauses_and_idempotency_keys_reach_other_nodes(nodes, calm_cluster):
    first, second = nodes.start_many(2, POLICIES, redis=calm_cluster.url)
    for key in KEYS[:24]:
        check = {"key": key, "cost": 800, "reserve": True, "idempotency_key": key}
        decision = first.check("open", **check)
        assert second.check("open", **check).json == decision.json

        settlement = {"ticket": decision["ticket"], "cost": 300}
        assert second.http.post("/v1/settle", settlement)["result"] == "applied"
        assert first.http.post("/v1/settle", settlement)["result"] == "already_settled"
        assert shared_answer(first, "open", key=key)["remaining"] == LIMIT - 300

        assert first.http.post("/v1/pause", {"client": "open", "key": key, "for_ms": 10**6})[
            "shared"
        ]
        assert second.check("open", key=key)["reason"] == "paused"

    assert second.check("open", key=KEYS[-1]).allowed
    assert first.http.post("/v1/pause", {"client": "open", "for_ms": 10**6})["shared"]
    assert all(second.check("open", key=key)["reason"] == "paused" for key in KEYS)
    assert not any(node.status()["redis"]["failures"] for node in nodes)


@pytest.mark.parametrize("database", ["", "/1"])
def test_a_plain_url_that_meets_a_cluster_says_so(nodes, calm_cluster, database):
    node = nodes.create(POLICIES, redis=calm_cluster.shards[0].url + database).start()
    node.wait_mode("fallback")
    error = node.status()["redis"]["last_error"]
    # Valkey's clusters may have several databases, so there it is only this one that is missing.
    assert re.search(r"must start with redis\+cluster://|DB index is out of range", error)


def test_resharding_under_load_loses_and_repeats_nothing(nodes, cluster):
    traffic = Traffic(nodes.start_many(2, POLICIES, redis=cluster.url))
    node = traffic.nodes[0]
    wait_all_lanes(node)
    slots = [slots_of(node, shard) for shard in cluster.shards]
    with traffic.flowing():
        for i, source in enumerate(cluster.shards):
            for slot in slots[i]:
                cluster.move(slot, source, cluster.shards[i - 1])
                traffic.wait_rounds()
    traffic.assert_counted(replies_lost=False)
    assert [slots_of(node, shard) for shard in cluster.shards] == slots[1:] + slots[:1]
    assert not any(traffic.unsure[key] for key in KEYS)
    assert not any(node.status()["redis"]["failures"] for node in nodes)


def test_a_check_follows_its_keys_while_their_slot_migrates(nodes, cluster):
    node = nodes.start(POLICIES, redis=cluster.url)
    assert node.check("closed").allowed
    source, slot = cluster.find("*:closed:*")
    target = next(shard for shard in cluster.shards if shard is not source)

    cluster.begin_move(slot, source, target)
    wait_until(lambda: "sentinel_redis_lanes_migrating 1" in node.admin.get("/metrics").text)
    cluster.move_keys(slot, source, target)
    assert node.check("closed")["remaining"] == LIMIT - 2
    cluster.end_move(slot, source, target)
    node.wait_log("may have lost data")
    assert shared_answer(node, "closed")["remaining"] == LIMIT - 2


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_a_dead_shard_degrades_only_its_own_keys(nodes, cluster, fault):
    node = nodes.start(POLICIES, redis=cluster.url, redis_timeout="1s")
    assert all(node.check("open", key=key).allowed for key in KEYS)
    dead = cluster.shards[0]
    lost = {name.decode().rsplit(":", 1)[1] for name in dead.client.keys("*:open:*")}
    assert 0 < len(lost) < len(KEYS)

    def are_lanes_open():
        assert all(
            node.check("open", key=k, peek=True)["source"] == "shared" for k in {*KEYS} - lost
        )
        return all(lane["breaker"] != "closed" for lane in lanes_of(node, dead))

    getattr(dead, fault)()
    wait_until(are_lanes_open, "the shard's breakers to open")
    assert {key for key in KEYS if node.check("open", key=key)["source"] == "fallback"} == lost
    assert node.status()["redis"]["breaker_trips"] == len(lanes_of(node, dead)) == 4
    summary = sentinel("status", "--admin", node.admin.address).stdout
    assert re.search(rf"primary {dead.address}( {{..}}=open){{4}}: ", summary)

    dead.resume() if fault == "pause" else dead.start()
    node.wait_mode("shared")
    assert all(shared_answer(node, "open", key=key)["remaining"] == LIMIT - 2 for key in KEYS)


def test_a_check_that_waits_for_a_silent_shard_holds_up_no_other(nodes, cluster):
    node = nodes.start(POLICIES, redis=cluster.url, redis_timeout="1m")
    assert all(node.check("open", key=key).allowed for key in KEYS)
    silent = cluster.shards[0]
    stuck = {name.decode().rsplit(":", 1)[1] for name in silent.client.keys("*:open:*")}
    silent.pause()
    with ThreadPoolExecutor(1) as pool:
        waiter = pool.submit(Client(node.address).check, "open", key=min(stuck))
        wait_until(lambda: node.status()["checks"]["waiting"], "the check to wait")
        assert all(node.check("open", key=key)["source"] == "shared" for key in {*KEYS} - stuck)
        assert not waiter.done()
        silent.resume()
        assert waiter.result()["source"] == "shared"


@pytest.mark.parametrize("fate", ["killed", "deposed"])
def test_a_failover_that_loses_writes_grants_nothing_twice(nodes, cluster, fate):
    """A killed primary is the only seed. A deposed one keeps its connections, and says MOVED."""
    scout = nodes.start(POLICIES, redis=cluster.url, cluster="scout")
    assert scout.check("tight").allowed
    primary, _ = cluster.find("*:tight:*")
    scout.stop()
    replica = cluster.add_replica(primary)

    traffic = Traffic(nodes.start_many(2, POLICIES, redis=cluster.url_of(primary)))
    traffic.send()
    cut_replication(primary, replica)
    with traffic.flowing():
        if fate == "killed":
            primary.kill()
        call(replica, "CLUSTER", "FAILOVER", "TAKEOVER")
        for node in traffic.nodes:
            wait_until(lambda: len(lanes_of(node, replica)) == 4, "the lanes to move")
    traffic.assert_counted(replies_lost=fate == "killed")


def test_a_silent_seed_is_passed_over(nodes, calm_cluster, proxy):
    first, second, _ = (shard.address for shard in calm_cluster.shards)
    hole = proxy(first)
    hole.swallow()
    node = nodes.start(POLICIES, redis=f"redis+cluster://{hole.address},{second}")
    wait_all_lanes(node)
    assert node.status()["redis"]["failures"] == 0
