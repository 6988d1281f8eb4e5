"""Clients and keys in PostgreSQL: the admin API, its commands, and how changes reach the nodes."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from harness import Client, sentinel, wait_until


def policy(limit, **fields):
    return {"limits": [{"limit": limit, "window": "1h", "algorithm": "strict", **fields}]}


def confirmed(response):
    assert response.status in (200, 201), response
    assert response["nodes"]["unconfirmed"] == [], response
    return response


def put(node, name, document, headers=None):
    return confirmed(node.admin.put(f"/v1/clients/{name}", document, headers))


def limit_of(node, client="bank"):
    """For a node without Redis or peers, whose share is the whole limit."""
    return node.check(client, peek=True).json.get("limit")


def stored(node):
    return node.status()["policies"]["postgres"]


def command(node, *arguments, **options):
    return sentinel(*arguments, "--admin", node.admin.address, env=node.env, **options)


@pytest.fixture
def start(nodes):
    """Starts nodes that have read PostgreSQL. The audit's worker has no part in these tests."""

    def start(count, database, policies=None, **flags):
        started = nodes.start_many(count, policies, postgres=database.url, no_worker=True, **flags)
        for node in started:
            wait_until(lambda: stored(node)["read_from"] == "postgres", "the first read")
        return started

    return start


@pytest.fixture(params=["direct", "pgbouncer"])
def either_way(request, database, pgbouncer):
    return database if request.param == "direct" else pgbouncer(database)


def test_the_very_next_check_on_every_node_obeys_a_put(start, either_way, redis):
    cluster = start(3, either_way, redis=redis.url)

    def alternate(client):
        for turn in range(12):
            limit = 600 * (turn % 2)
            reply = put(cluster[turn % 3], client, policy(limit))
            assert [node.check(client).allowed for node in cluster] == [limit > 0] * 3
            assert sorted(reply["nodes"]["applied"]) == ["n1", "n2", "n3"]

    alternate("with-redis")
    redis.kill()
    alternate("without-redis")


def test_a_key_reaches_only_its_own_client_until_it_is_revoked(start, either_way, stack):
    a, b = start(2, either_way, no_auth=False)
    put(a, "bank", policy(5))
    put(a, "shop", policy(5))
    made = confirmed(a.admin.post("/v1/keys", {"name": "teller", "client": "bank"}))
    viewer_key = confirmed(a.admin.post("/v1/keys", {"role": "viewer"}))["key"]
    caller, reader, viewer = (
        stack.enter_context(contextlib.closing(Client(address, key)))
        for address, key in [
            (b.address, made["key"]),
            (b.admin.address, made["key"]),
            (b.admin.address, viewer_key),
        ]
    )
    assert caller.check("bank").allowed
    assert caller.check("shop").status == 403
    assert reader.get("/v1/clients/bank").status == 200
    for path in ["/v1/clients/shop", "/v1/clients", "/v1/keys", "/v1/history"]:
        assert (reader.get(path).status, viewer.get(path).status) == (403, 200)
        assert "sha256" not in viewer.get(path).text
    for someone in reader, viewer:
        assert someone.put("/v1/clients/bank", policy(99)).status == 403
        assert someone.post("/v1/clients/bank/reset", {}).status == 403
        assert someone.post("/v1/keys", {"role": "gateway"}).status == 403
        assert someone.post("/v1/apply", {"clients": {}}).status == 403

    assert made["key"] not in str(either_way.sql("TABLE sentinel.policy_changes")) + a.log
    assert a.admin.post("/v1/keys", {"name": "teller", "client": "shop"}).status == 409
    assert a.admin.post("/v1/keys", {"client": "nobody"})["field"] == "client"
    confirmed(a.admin.delete("/v1/keys/teller"))
    assert caller.check("bank").status == 401


def test_writes_are_validated_conditional_and_recorded(start, database):
    (node,) = start(1, database, {"clients": {"filed": policy(1)}})
    path = "/v1/clients/bank"
    for body, field in [
        (policy(-1), "limits[0].limit"),
        (policy(1) | {"on_outage": "closed"}, "on_outage"),
        (policy(1) | {"shadw": True}, "shadw"),
    ]:
        refusal = node.admin.put(path, body)
        assert (refusal.status, refusal["field"]) == (400, field)
    assert node.admin.put(path, b"{").status == 400
    assert node.admin.put("/v1/clients/a%22b", policy(1)).status == 400
    assert node.admin.put(path, policy(1), {"If-Match": "*"}).status == 412
    assert node.admin.put(path + "?dry_run=true", policy(1))["changes"][0]["action"] == "create"
    assert node.admin.get(path).status == node.admin.delete(path).status == 404
    assert node.admin.put("/v1/clients/filed", policy(2)).status == 409
    assert node.admin.delete("/v1/clients/filed").status == 409

    created = put(node, "bank", policy("1_000", window="60 minutes"), {"If-None-Match": "*"})
    read = node.admin.get(path)
    assert (created.status, read.json) == (201, policy(1000))
    assert read.headers["etag"] == created.headers["etag"]
    assert put(node, "bank", read.json)["changes"] == []
    assert node.admin.put(path, policy(1), {"If-None-Match": "*"}).status == 412
    as_read = {"If-Match": read.headers["etag"], "Sentinel-Author": "ann'; --"}
    assert put(node, "bank", policy(2), as_read).status == 200
    assert node.admin.put(path, policy(3), as_read).status == 412
    assert node.admin.delete(path, as_read).status == 412
    confirmed(node.admin.post("/v1/keys", {"name": "bank", "client": "bank"}))
    confirmed(node.admin.delete(path))
    assert node.check("bank").status == 404
    assert node.admin.get("/v1/keys")["keys"] == []

    first = node.admin.get("/v1/history?client=bank&limit=2")
    rest = node.admin.get(f"/v1/history?client=bank&limit=2&before={first['next']}")
    assert rest["next"] is None
    assert [
        (change["author"], change["action"], change["before"], change["after"])
        for change in first["changes"] + rest["changes"]
    ] == [
        ("admin", "delete", policy(2), None),
        ("ann'; --", "update", policy(1000), policy(2)),
        ("admin", "create", None, policy(1000)),
    ]


def test_racing_edits_with_if_match_lose_no_update(start, either_way):
    cluster = start(3, either_way)
    put(cluster[0], "bank", policy(1))

    def add_five(node):
        for _ in range(5):
            while True:
                read = node.admin.get("/v1/clients/bank")
                raised = policy(read["limits"][0]["limit"] + 1)
                condition = {"If-Match": read.headers["etag"]}
                status = node.admin.put("/v1/clients/bank", raised, condition).status
                assert status in (200, 412)
                if status == 200:
                    break

    with ThreadPoolExecutor() as pool:
        list(pool.map(add_five, cluster))
    assert [limit_of(node) for node in cluster] == [16] * 3


def test_a_write_names_a_stuck_node_but_not_one_that_left(start, database):
    a, b, c = start(3, database)
    c.stop()
    b.pause()
    reply = a.admin.put("/v1/clients/bank", policy(7))
    b.resume()
    assert reply["nodes"] == {"applied": ["n1"], "unconfirmed": ["n2"]}
    put(a, "bank", policy(7))  # the same write again waits for it
    assert limit_of(b) == 7


def test_a_write_names_every_node_when_none_can_confirm(start, database):
    a, _ = start(2, database)
    with contextlib.closing(database.connect()) as blocker, blocker.cursor() as cursor:
        cursor.execute("BEGIN; LOCK sentinel.policy_nodes IN SHARE MODE")  # reports must wait
        stuck = "SELECT count(*) FROM pg_locks WHERE NOT granted"
        wait_until(lambda: database.value(stuck) >= 2, "both nodes to be stuck")
        reply = a.admin.put("/v1/clients/bank", policy(7))
    assert sorted(reply["nodes"]["unconfirmed"]) == ["n1", "n2"]


def test_a_write_names_a_peer_that_has_never_reached_postgres(start, nodes, database, proxy):
    (a,) = start(1, database, gossip=True)
    link = proxy(database.address)
    link.refuse()
    url = database.via(link.address).url
    nodes.start({"clients": {}}, postgres=url, no_worker=True, gossip=True)
    wait_until(lambda: a.status()["cluster"]["live"] == 2, "gossip")
    assert a.admin.put("/v1/clients/bank", policy(7))["nodes"]["unconfirmed"] == ["n2"]


def test_a_node_that_cannot_serve_a_policy_keeps_the_old_one_and_is_named(start, database, redis):
    (with_redis,) = start(1, database, redis=redis.url)
    (without,) = start(1, database)
    put(with_redis, "bank", policy(5))
    reply = with_redis.admin.put("/v1/clients/bank", policy(9) | {"on_outage": "closed"})
    assert reply["nodes"]["unconfirmed"] == ["n2"]
    assert "--redis" in stored(without)["refused"]["client bank"]
    assert limit_of(without) == 5
    put(with_redis, "bank", policy(6))
    assert (limit_of(without), stored(without)["refused"]) == (6, {})


@pytest.mark.parametrize("counting", ["shared", "local"])
def test_a_reset_frees_one_counter_on_every_node(start, database, redis, counting):
    a, b = start(2, database, redis=redis.url)
    put(a, "web", policy(2, per="key", key_type="ip", spread=1) | {"counting": counting})
    for node in a, b:
        for key in "192.0.2.1", "192.0.2.2":
            wait_until(lambda: not node.check("web", key=key).allowed, "a refusal")
    assert a.admin.post("/v1/clients/web/reset", {})["field"] == "key"
    assert command(a, "clients", "reset", "web", "--key", "::ffff:192.0.2.1").returncode == 0
    for node in b, a:
        assert node.check("web", key="192.0.2.1").allowed
        assert not node.check("web", key="192.0.2.2").allowed
    last = a.admin.get("/v1/history?client=web")["changes"][0]
    assert (last["action"], last["after"]) == ("reset", {"limit": "default", "key": "192.0.2.1"})


def test_without_postgres_a_node_can_be_read_and_reset_but_not_written(nodes):
    node = nodes.start({"clients": {"bank": policy(1)}})
    assert node.admin.get("/v1/clients/bank").headers["sentinel-owner"] == "file"
    assert node.admin.put("/v1/clients/shop", policy(1)).status == 409
    assert [node.check("bank").allowed for _ in range(2)] == [True, False]
    confirmed(node.admin.post("/v1/clients/bank/reset", b""))
    assert node.check("bank").allowed


def test_a_node_starts_from_its_copy_while_postgres_is_away(start, database, proxy):
    link = proxy(database.address)
    (node,) = start(1, database.via(link.address), no_auth=False)
    (peer,) = start(1, database)
    put(node, "bank", policy(5))
    node.http.token = confirmed(node.admin.post("/v1/keys", {"client": "bank"}))["key"]
    node.stop()
    put(peer, "bank", policy(6))
    link.refuse()
    node.start()
    assert (limit_of(node), stored(node)["read_from"]) == (5, "disk")
    assert stored(node)["error"]
    assert node.admin.put("/v1/clients/bank", policy(7)).status == 503
    link.heal()
    wait_until(lambda: limit_of(node) == 6, "the change that it missed")

    node.stop()
    copy = node.state_dir / "policies"
    copy.write_text(copy.read_text().replace('"limit":6', '"limit":9'))
    link.refuse()
    node.start(wait=False).wait_log("cannot read policies", count=2)
    assert "it is damaged" in node.log
    assert node.http.get("/readyz").status == 503
    link.heal()
    node.wait_ready()
    assert limit_of(node) == 6


def test_a_silent_postgres_holds_up_neither_checks_nor_shutdown(start, database, proxy):
    link = proxy(database.address)
    (node,) = start(1, database.via(link.address))
    put(node, "bank", policy(5))
    link.swallow()
    with ThreadPoolExecutor() as pool:
        write = pool.submit(node.admin.put, "/v1/clients/bank", policy(6))
        assert [node.check("bank").allowed for _ in range(50)] == [True] * 5 + [False] * 45
        assert not write.done()
        link.cut()
        assert write.result().status == 503
    link.swallow()
    assert node.stop() == 0


def test_nodes_follow_a_database_that_was_restored_to_another_history(start, database):
    a, b = start(2, database)
    put(a, "bank", policy(5))
    put(a, "shop", policy(5))
    b.pause()
    database.sql(
        "DELETE FROM sentinel.policies WHERE name = 'shop';"
        "DELETE FROM sentinel.policy_changes WHERE version = 2;"
        "DELETE FROM sentinel.policy_versions WHERE version = 2"
    )
    assert a.admin.put("/v1/clients/bank", policy(6))["version"] == 2  # where b believes it is
    b.resume()
    wait_until(lambda: limit_of(b) == 6, "the other version 2")
    assert [node.check("shop").status for node in (a, b)] == [404, 404]


def test_the_file_hides_a_stored_client_and_pruning_that_keeps_its_keys(start, database):
    (node,) = start(1, database, {"clients": {}})
    put(node, "bank", policy(5))
    confirmed(node.admin.post("/v1/keys", {"client": "bank"}))
    for clients, limit in [({"bank": policy(9)}, 9), ({}, 5), ({"bank": policy(8)}, 8)]:
        node.write_policies({"clients": clients})
        wait_until(lambda: limit_of(node) == limit, "the file")
    assert stored(node)["hidden_by_file"] == 1
    confirmed(node.admin.post("/v1/apply?prune=true", {"clients": {}}))
    assert (limit_of(node), stored(node)["hidden_by_file"]) == (8, 0)
    assert node.admin.get("/v1/keys?client=bank")["total"] == 1


def test_apply_is_all_or_nothing_and_shows_what_changes(start, either_way):
    (node,) = start(1, either_way, {"clients": {"filed": policy(1)}})

    def apply(clients, *flags, **sections):
        text = yaml.dump({"clients": clients, **sections})
        return command(node, "apply", "-f", "-", *flags, stdin=text)

    def names(kind):
        return [item["name"] for item in node.admin.get(f"/v1/{kind}")[kind]]

    key = {"role": "gateway", "hash": "sha256:" + "a" * 64}
    assert apply({"a": policy(1), "b": policy(1)}, keys={"edge": key}).returncode == 0
    for clients, sections, complaint in [
        ({"z": policy("many")}, {}, "-:10: clients.z.limits[0].limit: "),
        ({"filed": policy(2)}, {}, "belongs to the policy file"),
        ({}, {"keys": {"twin": key}}, "the same hash"),
    ]:
        result = apply({"a": policy(2)} | clients, **sections)
        assert result.returncode == 1 and complaint in result.stderr, result
    assert apply({"a": policy(2)}, "--prune", "--dry-run").stdout.splitlines() == [
        "update client a",
        "    ~ limits[0].limit: 1 -> 2",
        "delete client b",
        "dry run: nothing was changed",
    ]
    assert apply({"a": policy(1)}).stdout == "nothing to change\n"
    assert (names("clients"), stored(node)["version"]) == (["a", "b", "filed"], 1)

    assert apply({"a": policy(2)}, "--prune").stdout.endswith("in force on 1 of 1 nodes\n")
    assert (names("clients"), names("keys"), limit_of(node, "a")) == (["a", "filed"], ["edge"], 2)
    assert apply({}, "--prune", keys={"renamed": key}).returncode == 0
    assert (names("clients"), names("keys")) == (["filed"], ["renamed"])


def test_clients_are_listed_in_pages_and_searched(start, database):
    (node,) = start(1, database, {"clients": {"Filed-77": policy(1)}})
    names = [f"c{number}" for number in range(2100)]
    assert node.admin.post("/v1/apply", {"clients": dict.fromkeys(names, policy(1))}).status == 200
    wait_until(lambda: stored(node)["version"] == 1, "the clients")
    listed = json.loads(command(node, "clients", "--json").stdout)
    assert [client["name"] for client in listed] == sorted([*names, "Filed-77"])

    page = node.admin.get("/v1/clients?search=C20&after=c2001&limit=2")
    assert [client["name"] for client in page["clients"]] == ["c2002", "c2003"]
    assert (page["total"], page["next"]) == (111, "c2003")
    page = node.admin.get("/v1/clients?search=filed&limit=1")
    assert (page["clients"][0]["owner"], page["next"]) == ("file", None)
    assert node.admin.get("/v1/clients?limit=0")["field"] == "limit"


def test_the_commands_edit_clients_and_keys(start, database):
    (node,) = start(1, database, no_auth=False)

    def run(*arguments):
        result = command(node, *arguments)
        assert result.returncode == 0, result
        return result.stdout

    run("clients", "set", "bank", "--limit", 5, "--window", "1h")
    run("clients", "set", "bank", "--name", "day", "--limit", 50, "--window", "1d")
    assert "--name" in command(node, "clients", "set", "bank", "--limit", 6).stderr
    run("clients", "set", "bank", "--name", "default", "--limit", 6)
    assert json.loads(run("clients", "get", "bank"))["limits"] == [
        {"limit": 6, "window": "1h"},
        {"name": "day", "limit": 50, "window": "1d"},
    ]
    assert "6 requests in 1h; 50 requests in 1d" in run("clients")
    assert "~ limits[0].limit: 5 -> 6" in run("clients", "history", "bank")

    node.http.token = run("keys", "new", "teller", "--client", "bank", "--store").split()[-1]
    assert node.check("bank").allowed
    assert run("keys").split() == ["teller", "client", "postgres", "client", "bank"]
    run("keys", "revoke", "teller")
    assert node.check("bank").status == 401
    run("clients", "delete", "bank")
    assert command(node, "clients", "get", "bank").returncode == 1
