"""A primary that Redis Sentinel watches."""

from traffic import POLICIES, Traffic

from harness import sentinel, wait_until
from harness.redis_groups import RedisSentinels, call, cut_replication


def primaries(node):
    return [s["address"] for s in node.status()["redis"]["servers"] if s["role"] == "primary"]


def wait_error(node, text):
    wait_until(lambda: text in (node.status()["redis"]["last_error"] or ""), text)


def test_a_killed_primary_that_loses_writes_grants_nothing_twice(nodes, stack):
    group = RedisSentinels(stack)
    traffic = Traffic(nodes.start_many(2, POLICIES, redis=group.url()))
    traffic.send()
    cut_replication(group.primary, group.replica)
    with traffic.flowing():
        group.kill_primary()
        for node in nodes:
            wait_until(lambda: primaries(node) == [str(group.replica.address)], "the new primary")
            node.wait_mode("shared")
    traffic.assert_counted(replies_lost=True)
    assert all(node.status()["redis"]["state_losses"] for node in nodes)


def test_one_sentinel_is_enough_and_no_password_is_shown(nodes, stack):
    group = RedisSentinels(stack, password="hunter2", sentinel_password="hunter3")
    group.sentinels[0].pause()
    group.sentinels[1].kill()
    url = group.url(":hunter2@") + "/3"
    node = nodes.start(POLICIES, redis=url, env={"SENTINEL_REDIS_SENTINEL_PASSWORD": "hunter3"})
    assert node.check("closed")["source"] == "shared"
    assert "db3" in group.primary.client.info("keyspace")
    assert node.status()["redis"]["failures"] == 0

    summary = sentinel("status", "--admin", node.admin.address).stdout
    assert f"primary {group.primary.address}\n" in summary
    assert f"sentinel {group.sentinels[1].address}: cannot connect" in summary
    pages = [node.admin.get(path).text for path in ("/status", "/metrics")]
    assert "hunter" not in "".join([node.log, summary, *pages])


def test_a_named_server_that_is_not_a_primary_is_not_used(nodes, stack):
    group = RedisSentinels(stack)
    node = nodes.start(POLICIES, redis=group.url())
    call(group.primary, "CONFIG", "SET", "replica-read-only", "no")
    call(group.primary, "REPLICAOF", *group.replica.address)
    call(group.primary, "CLIENT", "KILL", "TYPE", "normal")
    wait_error(node, "not a primary")
    node.wait_mode("fallback")


def test_a_url_that_does_not_fit_its_servers_says_so(nodes, stack):
    group = RedisSentinels(stack)
    mistakes = {
        group.url(service="other"): 'watches nothing named "other"',
        f"redis+sentinel://{group.primary.address}/counts": "not a Redis Sentinel",
        f"redis://{group.sentinels[0].address}": "must start with redis+sentinel://",
        f"redis+cluster://{group.primary.address}": "cluster support disabled",
    }
    for url, text in mistakes.items():
        wait_error(nodes.create(POLICIES, redis=url).start(), text)
