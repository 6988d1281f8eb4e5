"""Membership among real processes, and the shares that follow from it."""

import secrets
import select
import signal
import socket

import pytest

from harness import burst, new_address, sentinel, wait_until

HOURLY = {"limits": [{"limit": 1000, "window": "1h", "algorithm": "strict"}]}
POLICIES = {
    "clients": {name: HOURLY for name in ("first", "second", "third")}
    | {"bank": HOURLY | {"on_outage": "closed"}}
}
LOCAL = {"clients": {"web": HOURLY | {"counting": "local"}}}


def members(node):
    return {member["name"]: member for member in node.status()["cluster"]["members"]}


def gossip(node):
    return node.status()["cluster"]["gossip"]


def wait_live(group, live):
    for node in group:
        wait_until(lambda: node.status()["cluster"]["live"] == live, f"{node.name} to hear {live}")


def wait_state(group, name, state):
    for node in group:
        what = f"{node.name} to see {name} as {state}"
        wait_until(lambda: members(node).get(name, {}).get("state") == state, what)


def admitted(node, client, calls):
    return sum(reply.allowed for reply in burst([node.http], [{"client": client}] * calls))


def start_with_secret_files(nodes, count, policies, **options):
    group = [nodes.create(policies, gossip=True, **options) for _ in range(count)]
    for node in group:
        node.write("secret", node.env.pop("SENTINEL_CLUSTER_SECRET") + "\n")
        node.env["SENTINEL_CLUSTER_SECRET_FILE"] = str(node.directory / "secret")
        node.start()
    wait_live(group, count)
    return group


def reload_secrets(node, *texts, expect="cluster secrets read"):
    before = node.log.count(expect)
    node.write("secret", "\n".join(texts))
    node.signal(signal.SIGHUP)
    wait_until(lambda: node.log.count(expect) > before, f"{node.name} to read its secrets")


def forget(node, name):
    return sentinel("forget", name, "--admin", node.admin.address, env=node.env)


def test_five_nodes_divide_half_the_quota_and_take_over_a_dead_share(nodes, redis):
    group = nodes.start_many(5, POLICIES, redis=redis.url, gossip=True)
    wait_live(group, 5)
    redis.kill()
    for node in group:
        assert admitted(node, "first", 150) == 100
        assert node.check("bank")["reason"] == "store_unavailable"
    wait_until(
        lambda: {member["mode"] for member in members(group[0]).values()} == {"fallback"},
        "each peer's view of Redis to arrive",
    )

    *survivors, victim = group
    victim.kill()
    wait_state(survivors, victim.name, "dead")
    assert [admitted(node, "second", 150) for node in survivors] == [125] * 4
    wait_until(lambda: members(group[0])["n2"]["unheard"] == ["n5"], "n2 to tell whom it misses")
    assert (members(group[0])["n2"]["live"], members(group[0])["n2"]["roster"]) == (4, 5)


def test_five_nodes_cut_from_redis_and_each_other_stay_within_the_quota(nodes, redis):
    group = start_with_secret_files(nodes, 5, POLICIES, redis=redis.url)
    for node in group:
        node.wait_mode("shared")
    redis.kill()
    for node in group:
        reload_secrets(node, secrets.token_hex(16))
    wait_live(group, 1)
    assert [admitted(node, "first", 250) for node in group] == [200] * 5


def test_a_node_says_goodbye_and_returns_at_another_address(nodes):
    first, second, third = nodes.start_many(3, LOCAL, gossip=True)
    wait_live([first, second, third], 3)
    assert members(first)["n3"]["admin"] == str(third.admin.address)

    third.stop()
    wait_state([first, second], "n3", "left")
    assert "sentinel_gossip_deaths_total 0\n" in first.admin.get("/metrics").text

    third.flags["gossip"] = new_address()
    third.start()
    wait_live([first, second, third], 3)
    assert members(second)["n3"]["address"] == str(third.flags["gossip"])


def test_nodes_join_over_ipv6(nodes):
    first = nodes.start(LOCAL, gossip="[::1]:0")
    second = nodes.start(LOCAL, gossip="[::1]:0", join=gossip(first)["address"])
    wait_live([first, second], 2)
    assert members(first)["n2"]["address"].startswith("[::1]:")


def test_hosts_may_be_names(nodes):
    first = nodes.start(LOCAL, gossip="127.0.0.1:0", advertise="localhost")
    host, port = gossip(first)["address"].split(":")
    assert host == "127.0.0.1"
    second = nodes.start(LOCAL, gossip="127.0.0.1:0", join=f"{new_address()}, localhost:{port}")
    wait_live([first, second], 2)


def test_nodes_find_each_other_through_redis_and_later_from_disk(nodes, redis):
    group = nodes.start_many(3, POLICIES, redis=redis.url, gossip=True, join=None)
    wait_live(group, 3)
    redis.kill()
    for node in group:
        node.stop()
    for node in group:
        node.start()
    wait_live(group, 3)


def test_without_gossip_the_members_come_from_redis(nodes, redis):
    first, _ = nodes.start_many(2, POLICIES, redis=redis.url)
    wait_state([first], "n2", "registered")
    assert members(first)["n1"]["self"]


def test_secrets_rotate_without_a_dropped_packet(nodes):
    group = start_with_secret_files(nodes, 2, LOCAL)
    old, new = nodes.secret, secrets.token_hex(16)
    reload_secrets(group[0], "weak", expect="keeping the old cluster secrets")
    for step in (old, new), (new, old), (new,):
        for node in group:
            reload_secrets(node, *step)
    newcomer = nodes.start(LOCAL, gossip=True, env={"SENTINEL_CLUSTER_SECRET": new})
    wait_live([*group, newcomer], 3)
    assert [gossip(node)["received"]["forged"] for node in group] == [0, 0]

    nodes.start(LOCAL, gossip=True)
    group[0].wait_log("not sealed with this node's SENTINEL_CLUSTER_SECRET")
    assert set(members(group[0])) == {"n1", "n2", "n3"}
    assert old not in group[0].log and new not in group[0].log


def test_bad_packets_are_counted_and_dropped(nodes):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.bind(address := new_address())
        udp.settimeout(20)
        nodes.start(LOCAL, gossip=True, join=address)
        genuine = udp.recv(2000)
        node = nodes.start(LOCAL, gossip=True, join=None)
        altered = genuine[:-1] + bytes([genuine[-1] ^ 1])
        for packet in genuine, genuine, altered, genuine[:20], b"", b"x" * 100, genuine * 50:
            udp.sendto(packet, node.flags["gossip"])

    expected = {"knock": 1, "replayed": 1, "forged": 1, "truncated": 2, "foreign": 2}
    wait_until(lambda: sum(gossip(node)["received"].values()) == 7, "the packets to be counted")
    assert {name: count for name, count in gossip(node)["received"].items() if count} == expected
    assert 'received_total{verdict="replayed"} 1\n' in node.admin.get("/metrics").text
    assert set(members(node)) == {"n2"}


def test_two_nodes_with_one_name_are_reported(nodes):
    first = nodes.start(LOCAL, gossip=True)
    twin = nodes.start(LOCAL, gossip=True, name="n1")
    for node, other in (first, twin), (twin, first):
        node.wait_log("is also named n1")
        assert gossip(node)["name_conflict"] == str(other.flags["gossip"])


def test_forget_reaches_every_node_while_redis_is_down(nodes, redis):
    first, second, third = nodes.start_many(3, POLICIES, redis=redis.url, gossip=True)
    wait_live([first, second, third], 3)
    assert first.admin.delete("/v1/members/n3").status == 409
    assert first.admin.delete("/v1/members/n1").status == 409
    unknown = forget(first, "n9")
    assert unknown.returncode == 1 and "n9" in unknown.stderr

    redis.kill()
    third.kill()
    wait_state([first], "n3", "dead")
    assert second.status()["cluster"]["roster"] == 3
    assert forget(first, "n3").stdout == "Forgot n3.\n"
    for node in first, second:
        wait_until(lambda: set(members(node)) == {"n1", "n2"}, f"{node.name} to forget n3")
        assert node.status()["cluster"]["roster"] == 2


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"join": "127.0.0.1:1"}, "--join needs --gossip"),
        ({"gossip": True, "env": {"SENTINEL_CLUSTER_SECRET": "secret"}}, "is weak"),
        ({"gossip": True, "advertise": "0.0.0.0"}, "no other node can send to"),
        ({"gossip": True, "join": "127.0.0.1:port"}, "--join"),
        ({"gossip": "7946"}, "--gossip"),
    ],
)
def test_a_mistake_in_the_options_is_named(nodes, options, cause):
    node = nodes.create(LOCAL, **options).start(wait=False)
    assert node.wait() != 0
    assert cause in node.log


def test_a_name_to_join_stands_for_its_first_256_addresses(nodes, stack):
    hosts = [f"127.255.{n // 200}.{1 + n % 200}" for n in range(260)]
    port, seeds = 0, select.poll()
    for host in hosts:
        seed = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        seed.bind((host, port))
        port = seed.getsockname()[1]
        seeds.register(seed, select.POLLIN)

    node = nodes.create(LOCAL, gossip=True, join=f"seeds:{port}")
    node.write("hosts", "".join(f"{host} seeds\n" for host in hosts))
    node.env["RESOLV_MULTI"] = "on"
    node.mount_first("mount --bind hosts /etc/hosts")
    node.start()
    wait_until(lambda: len(seeds.poll(0)) >= 256, "the knocks")
    node.stop()
    assert len(seeds.poll(0)) == 256
