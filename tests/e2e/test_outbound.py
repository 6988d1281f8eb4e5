"""Waiting, tickets, leases, pauses and idempotency keys, as HTTP carries them."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Client, new_key, sentinel, wait_until

POLICIES = """
clients:
  slow: {limits: [{limit: 1, window: 5m, algorithm: strict}]}
  quick: {limits: [{limit: 1, window: 300ms, algorithm: strict}]}
  seat: {limits: [{concurrent: 1, lease: 5m}]}
  brief: {limits: [{concurrent: 1, lease: 200ms}]}
  users: {limits: [{limit: 100, window: 1h, per: key}]}
  llm:
    limits:
      - {name: rpm, limit: 100, window: 1h, algorithm: strict}
      - {name: tpm, limit: 1000, window: 1h, algorithm: strict, unit: tokens}
  shapes:
    limits:
      - {name: drip, limit: 60, window: 1m, burst: 5}
      - {name: seats, concurrent: 20, lease: 2m}
      - {name: monthly, limit: 1000, window: month, timezone: Europe/London}
"""


@pytest.fixture
def node(nodes):
    return nodes.start(POLICIES)


@pytest.fixture
def pair(nodes, redis):
    return nodes.start_many(2, POLICIES, redis=redis.url)


def settle(node, ticket, **fields):
    return node.http.post("/v1/settle", {"ticket": ticket, **fields})


def renew(node, ticket):
    return node.http.post("/v1/renew", {"ticket": ticket})


def tokens_left(node):
    peek = node.check("llm", cost={"tokens": 0}, peek=True)
    return peek["limits"][1]["remaining"]


def wait_held(node, count):
    wait_until(lambda: node.status()["checks"]["held"] == count, f"{count} held checks")


def hold(node, body, path="/v1/check"):
    """Sends a check on a connection of its own, and returns that once the node holds the check."""
    held = node.status()["checks"]["held"]
    text = json.dumps(body)
    sock = socket.create_connection(node.address, 30)
    sock.sendall(
        f"POST {path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n"
        f"Content-Length: {len(text)}\r\n\r\n{text}".encode()
    )
    wait_held(node, held + 1)
    return sock


def answer(sock):
    with sock, sock.makefile("rb") as stream:
        head, _, body = stream.read().partition(b"\r\n\r\n")
    return int(head.split()[1]), json.loads(body)


def test_a_waiting_check_is_allowed_when_there_is_room(pair):
    assert pair[0].check("quick").allowed
    waits = [pair[i % 2].check("quick", wait_ms=20000) for i in range(3)]
    assert all(response.allowed for response in waits)
    assert sum(response.json.get("waited_ms", 0) for response in waits) >= 300


def test_a_wait_that_cannot_succeed_is_refused_at_once(node):
    assert node.check("slow").allowed
    refusal = node.http.get("/v1/check?client=slow&wait_ms=120000")
    assert refusal["reason"] == "over_limit" and refusal["retry_after_ms"] > 120000


def test_waiters_are_served_in_order_of_arrival(node):
    ticket = node.check("seat")["ticket"]
    waiters = [hold(node, {"client": "seat", "wait_ms": 60000}) for _ in range(4)]
    for waiter in waiters:
        assert settle(node, ticket)["result"] == "applied"
        status, decision = answer(waiter)
        assert status == 200
        ticket = decision["ticket"]


@pytest.mark.parametrize("batched", [False, True])
def test_a_waiter_that_hangs_up_spends_nothing(pair, batched):
    node = pair[0]
    ticket = node.check("seat")["ticket"]
    check = {"client": "seat", "wait_ms": 60000}
    (hold(node, [check], "/v1/checks") if batched else hold(node, check)).close()
    wait_held(node, 0)
    settle(node, ticket)
    assert node.check("seat").allowed


def test_closing_half_of_the_connection_ends_the_wait_and_says_so(node):
    node.check("seat")
    sock = hold(node, {"client": "seat", "wait_ms": 60000})
    sock.shutdown(socket.SHUT_WR)
    status, problem = answer(sock)
    assert status == 408 and "nothing spent" in problem["detail"]


def test_a_held_check_outlasts_the_idle_timeout(nodes):
    node = nodes.start(POLICIES, idle_timeout="500ms", request_timeout="10s")
    node.admin.close()
    node.http.close()
    caller = Client(node.address)
    caller.check("seat")
    assert caller.check("seat", wait_ms=1500)["waited_ms"] >= 1500


def test_waiters_do_not_shield_idle_connections_at_the_cap(nodes):
    node = nodes.start(POLICIES, max_connections=2)
    node.check("seat")
    node.http.close()
    wait_until(lambda: node.status()["checks"]["connections"] == 0)
    with hold(node, {"client": "seat", "wait_ms": 60000}), socket.create_connection(node.address):
        wait_until(node.is_ready, "a newcomer to displace the idle connection", interval_s=0.2)
        assert node.status()["checks"]["held"] == 1


def test_draining_answers_the_waiters_at_once(node):
    node.check("seat")
    waiter = hold(node, {"client": "seat", "wait_ms": 60000})
    node.signal(signal.SIGTERM)
    status, decision = answer(waiter)
    assert status == 429 and decision["waited_ms"] < 60000
    assert node.wait() == 0


def test_a_ticket_is_settled_once_on_any_node(pair):
    decision = pair[0].check("llm", cost={"tokens": 800}, reserve=True)
    assert settle(pair[1], decision["ticket"], cost={"tokens": 300}).json == {
        "id": decision["id"],
        "result": "applied",
        "cost": {"requests": 1, "tokens": 300},
    }
    for node in pair:
        again = settle(node, decision["ticket"], cost={"tokens": 1})
        assert again["result"] == "already_settled" and again["cost"]["tokens"] == 300
    assert tokens_left(pair[0]) == 700


def test_an_overrun_succeeds_and_becomes_debt(pair):
    ticket = pair[0].check("llm", cost={"tokens": 10}, reserve=True)["ticket"]
    assert settle(pair[1], ticket, cost={"tokens": 5000})["result"] == "applied"
    assert pair[0].check("llm", cost={"tokens": 1})["reason"] == "over_limit"


def test_a_settlement_made_without_redis_reaches_it_later(nodes, redis, proxy):
    link = proxy(redis.address)
    cut_off = nodes.start(POLICIES, redis=redis.url_via(link.address), redis_timeout="1s")
    other = nodes.start(POLICIES, redis=redis.url)
    ticket = cut_off.check("llm", cost={"tokens": 800}, reserve=True)["ticket"]
    link.refuse()
    cut_off.wait_mode("fallback")
    assert settle(cut_off, ticket, cost={"tokens": 300})["result"] == "deferred"
    assert cut_off.status()["recovery"]["deferred"] == 1
    link.heal()
    wait_until(lambda: tokens_left(other) == 700, "the refund")


def test_an_altered_ticket_is_refused(node):
    ticket = node.check("llm", cost={"tokens": 800}, reserve=True)["ticket"]
    for i in range(0, len(ticket) - 1, 5):
        altered = ticket[:i] + ("B" if ticket[i] == "A" else "A") + ticket[i + 1 :]
        response = settle(node, altered, cost={"tokens": 0})
        assert (response.status, response["field"]) == (400, "ticket")
    assert tokens_left(node) == 200


def test_tickets_follow_the_cluster_secret_through_a_rotation(nodes, tmp_path):
    old, new = nodes.secret, nodes.secret[::-1]
    path = tmp_path / "secret"
    path.write_text(old)
    issuer = nodes.start(POLICIES, env={"SENTINEL_CLUSTER_SECRET": new})
    node = nodes.start(POLICIES, cluster_secret_file=path)
    ticket = issuer.check("seat")["ticket"]
    assert settle(node, ticket).status == 400
    path.write_text(f"{old}\n{new}\n")
    node.signal(signal.SIGHUP)
    wait_until(lambda: settle(node, ticket).status == 200, "the new secret")


def test_a_lease_is_renewed_until_it_is_settled(pair):
    first = pair[0].check("seat")["ticket"]
    renewal = renew(pair[1], first)
    assert (renewal["result"], renewal["lease_ms"]) == ("applied", 300000)
    assert not pair[0].check("seat").allowed
    settle(pair[0], renewal["ticket"])
    assert renew(pair[1], renewal["ticket"]).status == 409
    assert pair[1].check("seat", wait_ms=5000).allowed


def test_a_lease_that_ran_out_is_free_and_cannot_be_renewed(pair):
    ticket = pair[0].check("brief")["ticket"]
    assert pair[1].check("brief", wait_ms=20000).allowed
    response = renew(pair[0], ticket)
    assert response.status == 409 and "run out" in response["detail"]


def test_a_pause_stops_every_node_and_only_its_key(pair):
    pause = pair[0].http.post("/v1/pause", {"client": "users", "key": "ann", "for_ms": 10**9})
    assert pause["shared"] and 3_500_000 < pause["for_ms"] <= 3_600_000
    for node in pair:
        refusal = node.check("users", key="ann")
        assert refusal["reason"] == "paused" and int(refusal.headers["retry-after"]) > 3500
        assert node.check("users", key="bob").allowed
        assert node.status()["checks"]["pauses"] == 1


def test_a_waiter_sits_out_a_pause(node):
    node.http.post("/v1/pause", {"client": "users", "for_ms": 300})
    assert node.check("users", key="ann", wait_ms=20000).allowed


def test_a_retry_gets_the_first_answer_on_any_node(pair):
    check = {"client": "llm", "cost": {"tokens": 100}, "reserve": True}
    first = pair[0].http.post("/v1/check", check, {"Idempotency-Key": "k1"})
    assert "idempotent-replayed" not in first.headers
    for node in pair:
        retry = node.http.post("/v1/check", check, {"Idempotency-Key": '"k1"'})
        assert retry.json == first.json and retry.headers["idempotent-replayed"] == "true"
    assert pair[1].check(**check, idempotency_key="k1").json == first.json
    assert pair[1].check("llm", cost={"tokens": 7}, idempotency_key="k1").status == 422
    assert tokens_left(pair[1]) == 900


def test_simultaneous_retries_are_charged_once(pair):
    def attempt(i):
        return Client(pair[i % 2].address).check("llm", cost={"tokens": 100}, idempotency_key="k")

    with ThreadPoolExecutor(8) as pool:
        assert len({response["id"] for response in pool.map(attempt, range(8))}) == 1
    assert tokens_left(pair[0]) == 900


def test_a_retry_of_a_check_that_still_waits_is_a_conflict(node):
    node.check("seat")
    with hold(node, {"client": "seat", "wait_ms": 60000, "idempotency_key": "k"}):
        assert node.check("seat", idempotency_key="k").status == 409


def test_a_retried_batch_is_charged_once(node):
    checks = [{"client": "llm", "cost": {"tokens": 100}}] * 2
    first, retry = (node.http.post("/v1/checks", checks, {"Idempotency-Key": "b"}) for _ in "12")
    assert retry.json == [decision | {"replayed": True} for decision in first.json]
    assert tokens_left(node) == 800
    reused = node.http.post(
        "/v1/checks", [checks[0] | {"cost": {"tokens": 1}}], {"Idempotency-Key": "b"}
    )
    assert reused.json[0]["status"] == 422


def test_a_key_settles_and_pauses_only_its_own_client(nodes):
    key, entry = new_key(client="slow")
    node = nodes.start(POLICIES + "keys: " + json.dumps({"k": entry}), no_auth=False)
    ticket = Client(node.address, node.admin.token).check("seat")["ticket"]
    calls = {
        "/v1/settle": {"ticket": ticket},
        "/v1/renew": {"ticket": ticket},
        "/v1/pause": {"client": "seat", "for_ms": 1000},
    }
    for path, body in calls.items():
        assert node.http.post(path, body).status == 401
        assert Client(node.address, key).post(path, body).status == 403


def test_mistakes_name_their_field(node):
    ticket = node.check("llm", cost={"tokens": 1}, reserve=True)["ticket"]
    for path, body, field in [
        ("check", {"client": "slow", "wait_ms": "5s"}, "wait_ms"),
        ("check", {"client": "slow", "wait_ms": 600001}, "wait_ms"),
        ("check", {"client": "slow", "reserve": 1}, "reserve"),
        ("check", {"client": "slow", "reserve": True, "peek": True}, "peek"),
        ("check", {"client": "slow", "idempotency_key": "k" * 257}, "idempotency_key"),
        ("settle", {}, "ticket"),
        ("settle", {"ticket": ticket, "costs": 1}, "costs"),
        ("settle", {"ticket": ticket, "cost": {"tokens": -1}}, "cost.tokens"),
        ("settle", {"ticket": ticket, "cost": {"words": 1}}, "cost.words"),
        ("renew", {"ticket": ticket}, "ticket"),
        ("pause", {"client": "slow"}, "for_ms"),
        ("pause", {"client": "users", "for_ms": 1, "key": ""}, "key"),
        ("pause", {"client": "users", "for_ms": 1, "key": "k" * 513}, "key"),
        ("pause", {"for_ms": 1}, "client"),
    ]:
        response = node.http.post(f"/v1/{path}", body)
        assert (response.status, response["field"]) == (400, field), body
    assert settle(node, ticket)["result"] == "applied"


def test_headers_describe_buckets_leases_and_calendar_periods(node):
    headers = node.check("shapes").headers
    assert headers["ratelimit-policy"].split(", ") == [
        '"drip";q=60;w=60;sentinel-burst=5',
        '"seats";q=20;qu="concurrent-requests"',
        '"monthly";q=1000;sentinel-period="month"',
    ]
    assert headers["ratelimit"].startswith('"drip";r=4;t=1, "seats";r=19, "monthly";r=999;t=')


def test_every_view_words_these_limits_alike(node):
    quotas = [
        "60 requests in 1m, 5 at a burst",
        "20 at once, leased for 2m",
        "1000 requests a month (Europe/London)",
    ]
    admin = ["--admin", node.admin.address, "--token", node.admin.token]
    for command in (
        ["validate", node.policy_path, "--nodes", 2],
        ["status", *admin],
        ["clients", "list", *admin],
    ):
        output = sentinel(*command).stdout
        assert all(quota in output for quota in quotas), output
    drip, seats, monthly = node.admin.get("/v1/clients?search=shapes")["clients"][0]["limits"]
    assert (drip["burst"], seats["concurrent"], monthly["window"]) == (5, True, "month")


def test_a_script_reserves_renews_settles_and_pauses(node):
    def run(*arguments):
        result = sentinel(*arguments, "--url", node.address)
        return result.returncode, result.stdout.strip()

    reserve = ["check", "llm", "--cost", "tokens=800", "--reserve", "--idempotency-key", "k"]
    _, ticket = run(*reserve)
    assert run(*reserve) == (0, ticket)
    assert run("settle", ticket, "--cost", "tokens=x")[0] == 2
    assert run("settle", ticket, "--cost", "tokens=300")[0] == 0
    assert tokens_left(node) == 700

    _, ticket = run("renew", run("check", "seat", "--reserve")[1])
    assert run("check", "seat", "--reserve") == (1, "")
    run("settle", ticket)
    assert run("renew", ticket) == (1, "")

    assert run("pause", "quick", "--for", "500ms")[0] == 0
    assert run("check", "quick", "--wait", "20s", "--timeout", "400ms")[0] == 0


def test_without_redis_leases_pauses_and_retries_fall_back(nodes, redis):
    seats = {"limits": [{"concurrent": 4, "lease": "5m"}]}
    policies = {"clients": {"open": seats, "closed": seats | {"on_outage": "closed"}}}
    node = nodes.start(policies, redis=redis.url, redis_timeout="1s")
    held = node.check("closed", idempotency_key="first")
    redis.kill()
    node.wait_mode("fallback")

    assert renew(node, held["ticket"]).status == 503
    assert node.check("closed", idempotency_key="first").json == held.json
    assert node.check("closed", idempotency_key="second")["reason"] == "store_unavailable"
    assert settle(node, held["ticket"])["result"] == "deferred"

    first, _, refused = (node.check("open") for _ in range(3))
    assert (first["source"], refused["reason"]) == ("fallback", "over_limit")
    settle(node, renew(node, first["ticket"])["ticket"])
    assert node.check("open").allowed

    assert node.http.post("/v1/pause", {"client": "open", "for_ms": 600000})["shared"] is False
    deferred = node.status()["recovery"]["deferred"]
    node.kill()
    node.start()
    assert node.check("open")["reason"] == "paused"
    assert node.status()["recovery"]["deferred"] == deferred > 0
