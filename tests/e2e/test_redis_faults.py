"""Every way that Redis fails leads to the outage choice, and back."""

import pytest

from harness import Address, Redis, burst, new_address, wait_until

POLICIES = {
    "clients": {
        "open": {"limits": [{"limit": 1000, "window": "1h", "algorithm": "strict"}]},
        "closed": {"on_outage": "closed", "limits": [{"limit": 100, "window": "1h"}]},
        "pair": {
            "limits": [
                {"name": "a", "limit": 100, "window": "1h", "algorithm": "strict"},
                {"name": "b", "limit": 100, "window": "1h", "algorithm": "strict", "per": "key"},
            ]
        },
    }
}


def assert_outage_choices_apply(node):
    answer = node.check("open")
    assert answer.allowed and answer["source"] == "fallback"
    answer = node.check("closed")
    assert not answer.allowed and answer["reason"] == "store_unavailable"
    node.wait_mode("fallback")


def assert_recovers(node, remaining):
    node.wait_mode("shared")
    answer = node.check("open", peek=True)
    assert (answer["source"], answer["remaining"]) == ("shared", remaining)


def test_a_node_starts_without_redis(nodes, redis):
    redis.stop()
    node = nodes.create(POLICIES, redis=redis.url).start()
    assert_outage_choices_apply(node)
    assert "refused" in node.status()["redis"]["last_error"]
    redis.start()
    assert_recovers(node, 999)
    assert node.check("closed").allowed


@pytest.mark.parametrize("fault", ["swallow", "slow", "paused"])
def test_a_silent_redis_is_not_waited_for(nodes, redis, proxy, fault):
    link = proxy(redis.address)
    node = nodes.start(POLICIES, redis=redis.url_via(link.address), redis_timeout="500ms")
    assert node.check("open")["source"] == "shared"
    {"swallow": link.swallow, "slow": lambda: link.delay(0.7), "paused": redis.pause}[fault]()
    assert_outage_choices_apply(node)

    link.heal()
    redis.resume()
    # The slow Redis ran the call in time, though its reply came too late.
    assert_recovers(node, 997 if fault == "slow" else 998)
    assert node.status()["redis"]["breaker"] == "closed"


@pytest.mark.parametrize("cut", [True, False])
def test_a_check_whose_reply_is_lost_is_not_sent_again(nodes, redis, proxy, cut):
    link = proxy(redis.address)
    node = nodes.start(POLICIES, redis=redis.url_via(link.address), redis_timeout="1s")
    lost = link.drop_reply(to=b":closed:", cut=cut)
    assert node.check("closed")["reason"] == "store_unavailable"
    assert lost.is_set()
    wait_until(lambda: node.check("open")["source"] == "shared", "a new connection")
    assert link.sent.count(b":closed:") == 1
    assert node.check("closed", peek=True)["remaining"] == 99


def test_a_full_redis_half_charges_nothing(nodes, redis):
    node = nodes.start(POLICIES, redis=redis.url)
    assert node.check("pair", key="k").allowed
    before = {key: redis.client.get(key) for key in redis.client.keys("*:pair:*")}
    redis.client.config_set("maxmemory", 1)

    assert node.check("pair", key="k")["source"] == "fallback"
    assert_outage_choices_apply(node)
    assert "OOM" in node.status()["redis"]["last_error"]
    assert len(before) == 2 and before == {key: redis.client.get(key) for key in before}

    redis.client.config_set("maxmemory", 0)
    assert_recovers(node, 999)
    limits = node.check("pair", key="k", peek=True)["limits"]
    assert [limit["remaining"] for limit in limits] == [98, 98]


def test_a_read_only_redis(nodes, redis):
    node = nodes.start(POLICIES, redis=redis.url)
    redis.client.execute_command("REPLICAOF", *new_address())
    assert_outage_choices_apply(node)
    assert "READONLY" in node.status()["redis"]["last_error"]
    redis.client.execute_command("REPLICAOF", "NO", "ONE")
    assert_recovers(node, 999)


def test_a_redis_that_is_loading(nodes, stack):
    redis = stack.enter_context(Redis())
    redis.client.mset({f"filler{i}": str(i) * 400 for i in range(1000)})
    redis.client.save()
    redis.stop()
    redis.arguments += ["--key-load-delay", "100000", "--rdbcompression", "no"]
    redis.arguments += ["--loading-process-events-interval-bytes", "1024"]
    redis.start(wait=False)
    node = nodes.create(POLICIES, redis=redis.url).start()
    wait_until(lambda: "LOADING" in (node.status()["redis"].get("last_error") or ""), "LOADING")
    assert_outage_choices_apply(node)
    redis.client.connection_pool.disconnect()
    redis.kill()


def test_a_name_that_fails_and_then_moves(nodes, stack):
    first = stack.enter_context(Redis())
    second = Redis()
    _, second_octet, rest = first.address.host.split(".", 2)
    second.address = Address(f"127.{int(second_octet) ^ 128}.{rest}", first.address.port)
    second.client = type(first.client)(*second.address)
    stack.enter_context(second)

    # The node gets a hosts file of its own, and no DNS.
    node = nodes.create(POLICIES, redis=f"redis://cache.test:{first.address.port}")
    hosts = node.write("hosts", "127.0.0.1 localhost\n")
    node.write("nsswitch.conf", "hosts: files\n")
    node.mount_first("for f in hosts nsswitch.conf; do mount --bind $f /etc/$f; done")
    node.start()
    assert_outage_choices_apply(node)
    assert "resolve" in node.status()["redis"]["last_error"]

    hosts.write_text(f"{first.address.host} cache.test\n")
    assert_recovers(node, 999)
    hosts.write_text(f"{second.address.host} cache.test\n")
    first.kill()
    wait_until(
        lambda: second.client.keys("*:open:*"), "the count to be restored at the new address"
    )
    assert_recovers(node, 999)


def test_a_flushed_script_and_a_closed_connection_go_unnoticed(nodes, redis):
    node = nodes.start(POLICIES, redis=redis.url)
    for _ in range(5):
        redis.client.script_flush()
        assert all(answer.allowed for answer in burst([node.http], [{"client": "closed"}] * 10))
    connections = redis.client.info()["total_connections_received"]
    redis.client.client_kill_filter(_type="normal", skipme=True)
    wait_until(lambda: redis.client.info()["total_connections_received"] > connections)
    assert node.check("closed")["remaining"] == 49


def test_a_wrong_password_is_reported_and_never_shown(nodes, stack):
    redis = stack.enter_context(Redis("--requirepass", "right"))
    node = nodes.create(POLICIES, redis=f"redis://:hunter2@{redis.address}").start()
    assert_outage_choices_apply(node)
    assert "WRONGPASS" in node.log
    assert "hunter2" not in node.log + node.admin.get("/status").text


def test_a_missing_password_is_named(nodes, stack):
    redis = stack.enter_context(Redis("--requirepass", "right"))
    node = nodes.create(POLICIES, redis=redis.url).start()
    wait_until(lambda: "wants a password" in node.log, "the cause")


def test_an_eviction_is_reported_and_grants_a_fail_closed_client_nothing(nodes, redis):
    redis.client.config_set("maxmemory-policy", "volatile-random")
    redis.client.config_set("maxmemory", "1gb")
    node = nodes.start(POLICIES, redis=redis.url)
    node.wait_log("may evict")
    assert node.check("closed", cost=60).allowed

    redis.client.config_set("maxmemory", 1)
    wait_until(lambda: redis.client.info()["evicted_keys"], "the eviction")
    redis.client.config_set("maxmemory", "1gb")

    def restored():
        answer = node.check("closed", peek=True)
        return answer["source"] == "shared" and answer

    assert wait_until(restored, "the count to be restored")["remaining"] == 40
