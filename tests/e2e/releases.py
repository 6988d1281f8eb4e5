"""Samples of all that each release stores. Run this file to write the sample of the present one.

A sample is releases/VERSION.tar.xz. It holds

    state/          a node's state directory, with decisions that are not shipped, debts, and a
                    deferred settlement
    postgres.sql    a dump, with policies, an API key, and the decisions that were shipped
    redis.json      every key: its type, its bytes as Latin-1, and when it expires
    facts.json      when it was written, and what the node answered
"""

import contextlib
import json
import shutil
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path

from auditing import ship_once

from harness import Nodes, Postgres, Redis, sentinel, wait_until

SAMPLES = Path(__file__).with_name("releases")

LIMIT = {"limit": 100, "window": "300d", "per": "key"}
ALGORITHMS = "sliding", "strict", "fixed", "bucket"
CLIENTS = {name: {"limits": [LIMIT | {"algorithm": name}]} for name in ALGORITHMS} | {
    "closed": {"on_outage": "closed", "limits": [LIMIT]},
    "local": {"counting": "local", "limits": [LIMIT]},
    "llm": {"limits": [LIMIT | {"unit": "tokens"}]},
}


def dump_redis(redis):
    """DUMP would be shorter, but an older Redis cannot restore it."""
    client = redis.client
    readers = {
        b"string": lambda key: [client.get(key)],
        b"list": lambda key: client.lrange(key, 0, -1),
        b"hash": lambda key: [part for pair in client.hgetall(key).items() for part in pair],
    }
    return {
        key.decode("latin-1"): {
            "type": client.type(key).decode(),
            "parts": [part.decode("latin-1") for part in readers[client.type(key)](key)],
            "expires_ms": client.execute_command("PEXPIRETIME", key),
        }
        for key in sorted(client.keys())
    }


def load_redis(redis, keys):
    commands = {"string": "SET", "list": "RPUSH", "hash": "HSET"}
    for name, stored in keys.items():
        key, *parts = (text.encode("latin-1") for text in (name, *stored["parts"]))
        redis.client.execute_command(commands[stored["type"]], key, *parts)
        if stored["expires_ms"] > 0:
            redis.client.pexpireat(key, stored["expires_ms"])


def dump_postgres(database):
    """Without the commands that only the same version of psql knows."""
    dump = subprocess.check_output(["pg_dump", "--no-owner", database.url], text=True)
    guards = "\\restrict ", "\\unrestrict "
    return "".join(line for line in dump.splitlines(True) if not line.startswith(guards))


def load_postgres(database, path):
    psql = ["psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file", path, database.url]
    subprocess.run(psql, check=True, stdout=subprocess.DEVNULL)


def write_sample(folder, nodes, redis, database):
    options = {"redis": redis.url, "postgres": database.url, "no_worker": True}
    node, peer = nodes.start_many(2, env={"SENTINEL_ADMIN_TOKEN": ""}, **options)
    node.admin.token = (node.state_dir / "admin.token").read_text().strip()
    for name, client in CLIENTS.items():
        assert node.admin.put(f"/v1/clients/{name}", client).status < 300
    key = node.admin.post("/v1/keys", {"role": "gateway"})["key"]
    wait_until(lambda: node.status()["cluster"]["roster"] == 2, "the roster")
    wait_until(lambda: node.check("closed", key="k", peek=True).allowed, "fail-closed clients")
    peer.kill()

    def spend(amount):
        costs = dict.fromkeys(CLIENTS, amount) | {"llm": {"tokens": amount}}
        return [node.check(name, key="k", caller="c", cost=costs[name]).json for name in CLIENTS]

    def settle(answer):
        return node.http.post("/v1/settle", {"ticket": answer["ticket"], "cost": 10})["result"]

    answers = spend(10)
    reserve = {"client": "llm", "key": "r", "cost": {"tokens": 40}, "reserve": True}
    settled, unsettled = (node.http.post("/v1/check", reserve).json for _ in range(2))
    drop = {"client": "bucket", "key": "r", "cost": 40, "reserve": True}
    drops = [node.http.post("/v1/check", drop).json for _ in range(2)]
    repeatable = node.check("sliding", key="i", idempotency_key="once").json
    pause = {"client": "sliding", "key": "paused", "for_ms": 3_600_000}
    assert node.http.post("/v1/pause", pause)["shared"]
    assert ship_once(node.state_dir, database).returncode == 0
    settlement = {"ticket": settled["ticket"], "cost": {"tokens": 3}}
    assert node.http.post("/v1/settle", settlement)["result"] == "applied"
    assert settle(drops[0]) == "applied"
    (folder / "redis.json").write_text(json.dumps(dump_redis(redis), indent=1))

    redis.kill()
    node.wait_mode("fallback")
    assert settle(drops[1]) == "deferred"
    answers += [*spend(5), *drops, settled, unsettled, repeatable]
    node.stop()
    shutil.copytree(node.state_dir, folder / "state")
    (folder / "postgres.sql").write_text(dump_postgres(database))
    facts = {"written_s": time.time(), "key": key, "answers": answers}
    facts |= {"ticket": unsettled["ticket"], "repeatable": repeatable["id"]}
    (folder / "facts.json").write_text(json.dumps(facts, indent=1))


def main():
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        redis, postgres = stack.enter_context(Redis()), stack.enter_context(Postgres())
        write_sample(folder, stack.enter_context(Nodes()), redis, postgres.create_database())
        path = SAMPLES / f"{sentinel('--version').stdout.split()[1]}.tar.xz"
        with tarfile.open(path, "w:xz") as archive:
            for part in sorted(folder.iterdir()):
                archive.add(part, part.name)
        print(f"wrote {path}")


if __name__ == "__main__":
    main()
