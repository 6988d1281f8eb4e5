"""Settlements, renewals, pauses and waits in the audit."""

import datetime

from auditing import Worker, audit_status, wait_shipped
from harness import burst, sentinel, wait_until

POLICIES = """
clients:
  llm: &llm {audit: decisions, limits: [{limit: 1000000000, window: 1h, unit: tokens}]}
  counted: {<<: *llm, audit: counts}
  seat: {audit: decisions, limits: [{concurrent: 1, lease: 5m}]}
"""


def reserve(node, client="llm"):
    return node.check(client, cost={"tokens": 800}, reserve=True, caller="search").json


def settle(node, decision, tokens):
    body = {"ticket": decision["ticket"], "cost": {"tokens": tokens}}
    return node.http.post("/v1/settle", body)["result"]


def billed(database, client="llm"):
    """Tokens, on which the minutes and the hours agree."""
    by_minute = "sum((charged->'tokens')::numeric) FROM sentinel.usage WHERE true"
    by_hour = "sum(charged) FROM sentinel.counts_by_hour WHERE unit = 'tokens'"
    sums = {database.value(f"SELECT {s} AND client = '{client}'") for s in (by_minute, by_hour)}
    assert len(sums) == 1
    return sums.pop()


def test_the_bill_shows_the_settled_cost_once_wherever_it_is_sent(nodes, redis, database):
    pair = nodes.start_many(2, POLICIES, redis=redis.url, postgres=database.url, gossip=True)
    refund, overrun, unsettled = (reserve(pair[0]) for _ in range(3))
    counted = reserve(pair[0], "counted")
    for node in *pair, *pair:
        settle(node, refund, 300)
        settle(node, overrun, 1000)
        settle(node, counted, 5)
    wait_shipped(*pair)

    assert (billed(database), billed(database, "counted")) == (2100, 5)
    rows = "SELECT id::text, cost->'tokens', reserved->'tokens' FROM sentinel.decisions ORDER BY 1"
    expected = [(refund["id"], 300, 800), (overrun["id"], 1000, 800), (unsettled["id"], 800, None)]
    assert database.sql(rows) == expected
    (row,) = pair[1].admin.get(f"/v1/clients/llm/decisions?id={refund['id']}")["decisions"]
    assert (row["cost"]["tokens"], row["reserved"]["tokens"]) == (300, 800) and row["settled_at"]
    total = pair[1].admin.get("/v1/clients/llm/trend?days=2")["total"]
    assert (total["allowed"], total["charged"]) == (3, {"requests": 3, "tokens": 2100})
    month = database.value(
        "SELECT to_char(max(at) AT TIME ZONE 'UTC', 'YYYY-MM') FROM sentinel.decisions"
    )
    export = sentinel("export", "--postgres", database.url, "--month", month, "--client", "llm")
    assert export.stdout.splitlines()[1] == "llm,3,0,3,2100"


def test_nodes_that_cannot_tell_a_repeat_still_bill_once_in_any_order(nodes, database):
    options = {"postgres": database.url, "env": {"SENTINEL_CLUSTER_SECRET": nodes.secret}}
    issuer = nodes.start(POLICIES, no_worker=True, **options)
    others = nodes.start_many(2, POLICIES, **options)
    decision = reserve(issuer)
    assert [settle(node, decision, 300) for node in others] == ["applied", "applied"]
    wait_shipped(*others)
    export = sentinel("export", "--postgres", database.url, "--days", 2)
    assert export.stdout.splitlines()[1] == "llm,0,0,0,-500"  # a number, not a formula to quote
    with Worker(issuer, database):
        wait_shipped(issuer)
    assert billed(database) == 300
    assert database.value("SELECT count(*) FROM sentinel.usage") == 1


def test_an_answered_settlement_survives_a_kill(nodes, database):
    node = nodes.start(POLICIES, postgres=database.url, no_worker=True)
    settle(node, reserve(node), 300)
    node.kill()
    sentinel("worker", "--once", "--state-dir", node.state_dir, "--postgres", database.url)
    assert billed(database) == 300


def test_settlements_wait_while_the_journal_is_full(nodes, database):
    node = nodes.start(POLICIES, postgres=database.url, no_worker=True, journal_max="64KiB")
    check = {"client": "llm", "cost": {"tokens": 800}, "reserve": True}
    for decision in burst([node.http], [check] * 900, 4):
        settle(node, decision, 3)
    assert 60000 <= audit_status(node)["journal_bytes"] <= 65536
    with Worker(node, database):
        wait_shipped(node)
    assert billed(database) == 2700


def test_a_retry_is_not_billed_again(nodes, database):
    node = nodes.start(POLICIES, postgres=database.url)
    for _ in range(3):
        node.check("llm", cost={"tokens": 800}, idempotency_key="k")
    wait_shipped(node)
    assert billed(database) == 800


def test_renewals_pauses_and_waits_are_recorded(nodes, database):
    node = nodes.start(POLICIES, postgres=database.url)
    lease = node.check("seat", caller="a").json
    node.http.post("/v1/renew", {"ticket": lease["ticket"]})
    waiter = node.check("seat", wait_ms=50)
    node.http.post("/v1/pause", {"client": "seat", "key": "k", "caller": "b", "for_ms": 10**9})
    node.check("seat", key="k")
    wait_shipped(node)
    wait_until(lambda: database.value("SELECT count(*) FROM sentinel.decisions") == 3)

    renewals = database.sql("SELECT id::text, caller, until - at FROM sentinel.renewals")
    assert renewals == [(lease["id"], "a", datetime.timedelta(minutes=5))]
    pauses = database.sql("SELECT client, key, caller, until - at FROM sentinel.pauses")
    assert pauses == [("seat", "k", "b", datetime.timedelta(hours=1))]
    assert database.sql("SELECT reason, waited_ms FROM sentinel.decisions ORDER BY id") == [
        (None, 0),
        ("over_limit", waiter["waited_ms"]),
        ("paused", 0),
    ]
