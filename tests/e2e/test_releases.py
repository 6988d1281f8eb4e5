"""What any release stored opens whole, and what a later one stored is refused and left alone."""

import ctypes
import json
import shutil
import struct
import subprocess
import time

import pytest
from auditing import counts, rows, segments, ship_once, wait_shipped
from releases import ALGORITHMS, SAMPLES, load_postgres, load_redis

from harness import Redis, new_address, wait_until
from harness.process import skewed_by

RELEASES = sorted(path.name.removesuffix(".tar.xz") for path in SAMPLES.iterdir())
OPEN = [*ALGORITHMS, "llm"]


def unpack(release, folder):
    subprocess.run(["tar", "-xof", SAMPLES / f"{release}.tar.xz", "-C", folder], check=True)


def remaining(node, *clients):
    costs = {"llm": {"tokens": 1}}
    return {node.check(c, key="k", cost=costs.get(c, 1), peek=True)["remaining"] for c in clients}


@pytest.mark.parametrize("release", RELEASES)
def test_what_a_release_stored_opens_whole(nodes, database, stack, tmp_path, release):
    unpack(release, tmp_path)
    facts = json.loads((tmp_path / "facts.json").read_text())
    skew_s = int(facts["written_s"] - time.time()) + 2  # as if it were just written
    clock, redis = skewed_by(skew_s), stack.enter_context(Redis().skew(skew_s))
    load_redis(redis, json.loads((tmp_path / "redis.json").read_text()))
    load_postgres(database, tmp_path / "postgres.sql")
    servers = {"redis": redis.url, "postgres": database.url, "keep_decisions": "0"}

    # Redis and PostgreSQL alone.
    fresh = nodes.start(name="fresh", env=clock, no_auth=False, **servers)
    fresh.http.token = facts["key"]
    assert remaining(fresh, *OPEN) == {90}
    assert fresh.check("sliding", key="i", idempotency_key="once")["id"] == facts["repeatable"]
    assert fresh.check("sliding", key="paused", peek=True)["reason"] == "paused"
    settlement = {"ticket": facts["ticket"], "cost": {"tokens": 7}}
    assert fresh.http.post("/v1/settle", settlement)["result"] == "applied"
    fresh.stop()

    # The state directory alone. The node has spent 5 of its share of 50.
    absent = {"redis": Redis.url_via(new_address()), "postgres": database.via(new_address()).url}
    node = nodes.create(name="n1", env=clock | {"SENTINEL_ADMIN_TOKEN": ""}, **absent)
    shutil.copytree(tmp_path / "state", node.state_dir)
    node.admin.token = (node.state_dir / "admin.token").read_text().strip()
    node.start().wait_mode("fallback")
    assert node.admin.get("/v1/clients/llm").status == 200
    assert node.status()["cluster"]["roster"] == 2
    assert remaining(node, *OPEN) == {45}
    assert node.check("sliding", key="paused", peek=True)["reason"] == "paused"
    spent = node.check("local", key="k", peek=True)
    assert spent["limit"] - spent["remaining"] == 15

    # All together: the debts are paid, and the journal is shipped.
    node.flags |= servers
    node.restart()
    wait_until(lambda: remaining(node, *OPEN) == {85}, "the debts")
    wait_until(lambda: node.check("bucket", key="r", peek=True)["remaining"] == 80, "the refund")
    wait_until(lambda: node.admin.delete("/v1/members/n2").status < 300, "the peer to fall silent")
    wait_until(lambda: node.check("closed", key="k", peek=True).allowed, "fail-closed clients")
    assert remaining(node, "closed") == {90}
    wait_shipped(node)
    answers = facts["answers"]
    with_rows = {a["id"]: a["allowed"] for a in answers if a["source"] != "local"}
    assert rows(database) == with_rows
    assert counts(database) == (len(answers) - 1, 1)
    assert database.value("SELECT sum((charged->'tokens')::int) FROM sentinel.usage") == 25
    assert database.sql("SELECT key FROM sentinel.pauses") == [("paused",)]
    assert database.sql("SELECT * FROM sentinel.gaps") == []


def checksum(content):
    """hash_stable() of base/hash.h."""
    digest = ctypes.create_string_buffer(8)
    siphash = ctypes.CDLL("libsodium.so").crypto_shorthash_siphash24
    siphash(digest, content, ctypes.c_ulonglong(len(content)), bytes(16))
    return int.from_bytes(digest.raw, "little")


def frame(payload):
    return struct.pack("<4sIQ", b"SNTL", len(payload), checksum(payload)) + payload


def test_a_newer_ledger_stops_the_node_and_is_left_alone(nodes):
    node = nodes.create({"clients": {}})
    node.state_dir.mkdir()
    ledger, content = node.state_dir / "ledger", frame(b"\x63 and who knows what")
    ledger.write_bytes(content)
    assert node.start(wait=False).wait() == 1
    assert f"{ledger}: its format is version 99" in node.log
    assert ledger.read_bytes() == content


def test_a_newer_journal_waits_for_a_newer_worker(nodes, database):
    node = nodes.start({"clients": {}}, postgres=database.url, no_worker=True)
    node.stop()
    (segment,) = segments(node)
    content = frame(b"\x08\x63")  # a batch whose `version` is 99
    segment.write_bytes(content)
    node.start()
    result = ship_once(node.state_dir, database)
    assert result.returncode == 1 and "written by a newer release" in result.stderr
    assert "upgrade" in node.status()["audit"]["worker_error"]
    assert segment.read_bytes() == content


def test_newer_policies_are_used_neither_from_the_copy_nor_from_the_tables(nodes, database):
    node = nodes.start(postgres=database.url)
    node.stop()
    database.sql("INSERT INTO sentinel.migrations VALUES ('policies', 99)")
    copy, text = node.state_dir / "policies", b"sentinel-policies 99 1\n"
    content = text + b"%016x\n" % checksum(text)
    copy.write_bytes(content)
    node.start(wait=False).wait_log("policies tables in PostgreSQL are at version 99")
    assert f"{copy}: it is in the format of another release" in node.log
    assert not node.is_ready()
    node.stop()
    assert copy.read_bytes() == content
