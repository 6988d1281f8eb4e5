"""The policy file: what it means on a running node, reloading it, and the commands about it."""

import json
import os
import re
import signal
import time

import pytest
import yaml

from harness import Client, sentinel, wait_until


def bank(limit, window="1h", **fields):
    return {"clients": {"bank": {"limits": [{"limit": limit, "window": window, **fields}]}}}


def admitted(node, count, client="bank", **fields):
    return sum(node.check(client, **fields).allowed for _ in range(count))


def file_status(node):
    return node.status()["policies"]["file"]


def reload(node, policies):
    loads = file_status(node)["loads"]
    node.write_policies(policies)
    node.signal(signal.SIGHUP)
    wait_until(lambda: file_status(node)["loads"] > loads, "the file to be loaded")


def limit_of(node):
    return node.check("bank", peek=True)["limit"]


@pytest.fixture(params=["in redis", "in memory"])
def counted(request):
    """The flags for each place where counts are kept."""
    return {"redis": request.getfixturevalue("redis").url} if request.param == "in redis" else {}


def test_spending_carries_over_a_change_of_limit(nodes, counted):
    node = nodes.start(bank(100, algorithm="strict"), **counted)
    assert admitted(node, 20) == 20
    reload(node, bank(10, algorithm="strict"))
    refusal = node.check("bank")
    assert (refusal.allowed, refusal["remaining"]) == (False, 0)
    reload(node, bank(30, algorithm="strict"))
    assert admitted(node, 15) == 10


def test_old_spending_blocks_no_longer_than_a_shorter_window(nodes, counted):
    node = nodes.start(bank(5), **counted)
    assert admitted(node, 6) == 5
    reload(node, bank(5, "500ms"))
    assert node.check("bank").json.get("retry_after_ms", 0) <= 1000
    wait_until(lambda: node.check("bank").allowed, "the new window to pass")


def test_a_bad_file_leaves_policies_and_counts_in_force(nodes):
    node = nodes.start(bank(5, algorithm="strict"))
    assert admitted(node, 3) == 3
    for text, complaint in [
        ("", "policies.yaml:1: the file is empty"),
        ("clients:\n  bank:\n    limits:\n    - limit: 9", ":4: clients.bank.limits[0].window"),
        ("clients:\n  bank:\n    limts: []\n", ":3: clients.bank.limts: unknown field"),
        (None, "policies.yaml is missing"),
    ]:
        node.policy_path.unlink() if text is None else node.policy_path.write_text(text)
        node.wait_log(complaint)
        assert complaint in file_status(node)["error"]
        assert limit_of(node) == 5
    node.signal(signal.SIGHUP)
    wait_until(lambda: node.log.count(complaint) == 2, "SIGHUP to repeat the complaint")
    assert admitted(node, 5) == 2
    reload(node, bank(6, algorithm="strict"))
    assert file_status(node)["error"] is None
    assert admitted(node, 5) == 1


def test_a_rewrite_a_rename_and_a_swapped_link_are_all_noticed(nodes, tmp_path):
    def publish(name, limit):  # as Kubernetes updates a ConfigMap
        (tmp_path / name).mkdir()
        (tmp_path / name / "p.yaml").write_text(yaml.dump(bank(limit)))
        (tmp_path / "..new").symlink_to(name)
        (tmp_path / "..new").replace(tmp_path / "..data")

    path = tmp_path / "p.yaml"
    publish("first", 1)
    path.symlink_to("..data/p.yaml")
    node = nodes.create()
    node.flags["policies"] = path
    node.start()

    publish("second", 2)
    wait_until(lambda: limit_of(node) == 2, "the swapped link")
    before = path.stat()
    path.write_text(yaml.dump(bank(3)))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    wait_until(lambda: limit_of(node) == 3, "a rewrite of the same size and date")
    (tmp_path / "draft").write_text(yaml.dump(bank(4)))
    (tmp_path / "draft").replace(path)
    wait_until(lambda: limit_of(node) == 4, "the rename")


def test_a_file_that_is_still_open_for_writing_is_not_applied(nodes):
    node = nodes.start(bank(5))
    with node.policy_path.open("w") as file:
        file.write("clients:\n  bank:\n    limits:\n    - window: 1h\n      limit: 1")
        file.flush()
        node.signal(signal.SIGHUP)
        several_looks_later = time.monotonic() + 1.2
        wait_until(lambda: limit_of(node) != 5 or time.monotonic() > several_looks_later)
        assert limit_of(node) == 5
        file.write("00\n")
    wait_until(lambda: limit_of(node) == 100, "the finished file")


def test_sighup_loads_an_unchanged_file(nodes):
    node = nodes.start(bank(5))
    node.signal(signal.SIGHUP)
    wait_until(lambda: file_status(node)["loads"] == 2, "a second load")


TAILORED = """
clients:
  api:
    limits:
      - {name: rpm, limit: 2, window: 1h, per: key, algorithm: strict}
    plans: {pro: {rpm: 4}}
    overrides: {acme: {rpm: 6}, monitor: unlimited}
  web:
    limits:
      - {limit: 4, window: 1h, per: key, key_type: ip, algorithm: strict}
    overrides: {10.0.0.0/8: 1, 10.1.0.0/16: unlimited}
"""


def test_plans_and_overrides_set_the_limit(nodes, counted):
    node = nodes.start(TAILORED, **counted)
    assert admitted(node, 8, "api", key="ann") == 2
    assert admitted(node, 8, "api", key="ann", plan="pro") == 2  # on top of what she spent
    assert admitted(node, 8, "api", key="acme", plan="pro") == 6
    assert admitted(node, 8, "api", key="monitor") == 8
    unknown = node.check("api", key="ann", plan="gold")
    assert (unknown.status, unknown["field"]) == (400, "plan")
    assert admitted(node, 8, "web", key="10.2.0.1") == 1
    assert admitted(node, 8, "web", key="10.1.0.1") == 8

    spellings = ["::ffff:192.0.2.1", "::ffff:c000:201", "192.0.2.1", "192.0.2.1:1000"]
    assert [node.check("web", key=key)["remaining"] for key in spellings] == [3, 2, 1, 0]


def test_a_node_without_redis_does_not_start_with_a_fail_closed_client(nodes):
    policies = "clients:\n  bank:\n    on_outage: closed\n    limits: [{limit: 1, window: 1m}]\n"
    node = nodes.create(policies).start(wait=False)
    assert node.wait() != 0
    assert "policies.yaml:3: clients.bank.on_outage" in node.log


def test_a_new_key_works_once_its_lines_are_pasted_and_until_they_are_removed(nodes):
    node = nodes.start(bank(5), no_auth=False)
    printed = sentinel("keys", "new", "billing", "--client", "bank", "--caller", 'é: "x"').stdout
    (secret,) = re.findall(r"sntl_[0-9a-f]{40}", printed)
    caller = Client(node.address, secret)
    assert caller.check("bank").status == 401
    reload(node, yaml.dump(bank(5)) + printed[printed.index("\nkeys:\n") :])
    assert caller.check("bank").allowed
    assert secret not in node.policy_path.read_text()
    reload(node, bank(5))
    assert caller.check("bank").status == 401
    caller.close()


def test_validate_names_the_line_of_a_mistake(tmp_path):
    path = tmp_path / "p.yaml"
    path.write_text(TAILORED)
    assert sentinel("validate", path).returncode == 0
    understood = json.loads(sentinel("validate", "--json", path).stdout)
    assert understood == yaml.safe_load(TAILORED)
    path.write_text(TAILORED.replace("{rpm: 6}", "{rmp: 6}"))
    result = sentinel("validate", path)
    assert result.returncode == 1
    assert f"{path}:7: clients.api.overrides.acme.rmp: " in result.stderr


def test_validate_prints_the_shares_of_a_cluster(tmp_path):
    path = tmp_path / "p.yaml"
    path.write_text(
        """
        clients:
          api: {limits: [{limit: 1000, window: 1h}], plans: {pro: 5000}}
          bank: {limits: [{limit: 100, window: 1m}], on_outage: closed}
          sticky: {limits: [{limit: 20, window: 1s, per: key, spread: 1}], counting: local}
          web: {limits: [{limit: 21, window: 1s, per: key}], counting: local}
        """
    )
    rows = [line.split() for line in sentinel("validate", path, "--nodes", 5).stdout.splitlines()]
    assert [[row[0], *row[-4:]] for row in rows[-5:]] == [
        ["api", "fallback", "100", "500", "200"],
        ["api", "fallback", "500", "2500", "1000"],
        ["bank", "refused", "0", "0", "0"],
        ["sticky", "local", "20", "20", "20"],
        ["web", "local", "5", "25", "9"],
    ]
