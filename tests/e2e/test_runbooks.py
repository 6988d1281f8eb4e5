"""The outages of docs/runbooks.md whose signs no other test reads, met as an operator would."""

import secrets
import signal
from pathlib import Path

import pytest
from auditing import check_many, counts, policies, rows, tally, wait_shipped

from harness import sentinel, wait_until


def summary(node):
    return sentinel("status", "--admin", node.admin.address).stdout


def fill(path):
    with pytest.raises(OSError, match="No space"), path.open("wb", buffering=0) as file:
        while file.write(bytes(4096)):
            pass


def test_the_disk_is_full(nodes, database):
    node = nodes.create(policies(10_020), postgres=database.url)
    node.state_dir.mkdir()
    node.mount_first(f"mount -t tmpfs -o size=4m disk {node.state_dir.name}")
    answers = check_many(node.start(), 10)
    wait_shipped(node)

    def is_failing():
        metrics = node.metrics()
        return [not metrics["audit_journal_writable"], bool(metrics["ledger_failing"])]

    state_dir = Path(f"/proc/{node.pid}/root{node.state_dir}")
    fill(state_dir / "filler")
    answers |= check_many(node, 10_000)
    for number in range(100):
        answers |= check_many(node, 1, key=f"{number:0200}")
    assert all(answers.values()) and is_failing() == [True, True]
    assert summary(node).count("No space left") == 2

    (state_dir / "filler").unlink()
    wait_until(lambda: is_failing() == [False, False], "both files to be written again")
    wait_shipped(node)
    assert "WARNING" not in summary(node)
    assert counts(database) == tally(answers)
    gaps = database.sql("SELECT cause, sum(decisions) FROM sentinel.gaps GROUP BY 1")
    assert gaps == [("disk_error", len(answers) - len(rows(database)))]

    # What was spent meanwhile has reached the disk.
    heir = nodes.create(policies(10_020))
    heir.state_dir.mkdir()
    for ledger in state_dir.glob("ledger*"):
        (heir.state_dir / ledger.name).write_bytes(ledger.read_bytes())
    assert heir.start().check("api", key="k", peek=True)["remaining"] == 10


def test_the_network_is_split(nodes, redis, proxy, tmp_path):
    """A secret of its own cuts a node out of gossip."""

    def set_secret(text):
        (tmp_path / "secret").write_text(text)
        far.signal(signal.SIGHUP)

    def wait_warning(node, text):
        wait_until(lambda: text in summary(node), text, interval_s=0.2)

    link = proxy(redis.address)
    near = nodes.start(policies(100), redis=redis.url, gossip=True)
    far = nodes.create(policies(100), redis=redis.url_via(link.address), gossip=True)
    far.env["SENTINEL_CLUSTER_SECRET_FILE"] = str(tmp_path / "secret")
    (tmp_path / "secret").write_text(far.env.pop("SENTINEL_CLUSTER_SECRET"))
    far.start()

    def is_whole():
        return all(node.status()["cluster"]["live"] == 2 for node in nodes)

    wait_until(is_whole, "the nodes to meet")
    set_secret(secrets.token_hex(16))
    wait_warning(near, "n2 reaches Redis, but gossip does not hear it")
    assert far.check("api", key="k")["source"] == "shared"

    link.refuse()
    wait_warning(near, "n2 is down or cut off")
    wait_warning(far, "n1 is down or cut off")
    assert sum(check_many(far, 100).values()) == 50 and far.is_ready()

    link.heal()
    set_secret(nodes.secret)
    wait_until(is_whole, "the split to heal")
    wait_until(lambda: near.check("api", key="k", peek=True)["remaining"] == 49, "the debt")
    assert "WARNING" not in summary(near)
