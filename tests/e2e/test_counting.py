"""What is admitted, and what is charged, with Redis and in a node's memory."""

from urllib.parse import quote

import pytest

from harness import Redis, burst
from harness.counters import COUNTERS, total_charged

each_algorithm = pytest.mark.parametrize("algorithm", ["sliding", "strict"])


def policies(*limits, **fields):
    """One client, "api". The default window is too long for anything to fade during a test."""
    return {"clients": {"api": {"limits": [{"window": "1d"} | each for each in limits], **fields}}}


def remaining(response):
    return {limit["name"]: limit["remaining"] for limit in response["limits"]}


@pytest.fixture(params=["redis", "memory"])
def start(request, nodes):
    """Starts one node, with policies(...), that counts in each of the two places."""
    url = request.getfixturevalue("redis").url if request.param == "redis" else None
    return lambda *limits, **fields: nodes.start(policies(*limits, **fields), redis=url)


@each_algorithm
def test_three_nodes_admit_exactly_the_limit_every_time(nodes, redis, algorithm):
    limit = {"limit": 100, "window": "1h", "per": "key", "algorithm": algorithm}
    callers = [node.http for node in nodes.start_many(3, policies(limit), redis=redis.url)]
    for number in range(50):
        responses = burst(callers, [{"client": "api", "key": f"round {number}"}] * 150)
        assert sorted(r["remaining"] for r in responses if r.allowed) == list(range(100))
        assert {r["source"] for r in responses} == {"shared"}
    assert total_charged(redis) == 50 * 100


def test_a_thousand_calls_at_once_get_a_hundred(nodes, redis):
    cluster = nodes.start_many(3, policies({"limit": 100, "window": "1h"}), redis=redis.url)
    responses = burst([node.http for node in cluster], [{"client": "api"}] * 1000)
    assert sum(r.allowed for r in responses) == 100
    assert len({r["id"] for r in responses}) == 1000


def test_racing_nodes_charge_every_limit_or_none(nodes, redis):
    limits = {"name": "all", "limit": 100}, {"name": "each", "limit": 12, "per": "key"}
    cluster = nodes.start_many(3, policies(*limits), redis=redis.url)
    # The first key asks far more often than it may, and its refusals must cost the others nothing.
    keys = ["greedy"] * 200 + [f"user {i % 10}" for i in range(200)]
    responses = burst([n.http for n in cluster], [{"client": "api", "key": key} for key in keys])
    admitted = [key for key, response in zip(keys, responses) if response.allowed]
    assert len(admitted) == 100
    assert max(map(admitted.count, admitted)) <= 12
    assert total_charged(redis) == 2 * 100


@each_algorithm
def test_a_burst_on_one_node_gets_the_limit(start, algorithm):
    node = start({"limit": 100, "algorithm": algorithm})
    responses = burst([node.http], [{"client": "api"}] * 150)
    assert sum(r.allowed for r in responses) == 100
    assert {r["source"] for r in responses} == {"shared" if node.flags["redis"] else "local"}
    assert {r["reason"] for r in responses if not r.allowed} == {"over_limit"}


def test_a_refusal_by_one_limit_spends_nothing_of_another(start):
    node = start({"name": "ten", "limit": 10}, {"name": "three", "limit": 3})
    responses = [node.check("api") for _ in range(5)]
    assert [r.allowed for r in responses] == [True, True, True, False, False]
    assert remaining(responses[-1]) == {"ten": 7, "three": 0}
    assert (responses[-1]["limit"], responses[-1]["remaining"]) == (3, 0)


def test_a_cost_above_the_whole_limit_says_so_and_spends_nothing(start):
    node = start({"limit": 10})
    response = node.check("api", cost=1_000_000)
    assert not response.allowed and response["reason"] == "cost_exceeds_limit"
    assert "retry-after" not in response.headers
    assert node.check("api", cost=10).allowed


def test_a_smaller_cost_fits_where_a_larger_was_refused(start):
    node = start({"limit": 10})
    assert [node.check("api", cost=n).allowed for n in (7, 4, 3, 1)] == [True, False, True, False]


def test_each_limit_is_charged_in_its_own_unit(start):
    node = start({"name": "calls", "limit": 5}, {"name": "size", "limit": 1000, "unit": "tokens"})
    assert remaining(node.check("api", cost={"tokens": 600})) == {"calls": 4, "size": 400}
    assert not node.check("api", cost={"tokens": 401}).allowed
    response = node.check("api", cost={"requests": 2, "tokens": 400})
    assert response.allowed and remaining(response) == {"calls": 2, "size": 0}


@each_algorithm
def test_the_largest_limit_is_exact_to_the_last_unit(start, algorithm):
    node = start({"limit": 10**12, "window": "366d", "algorithm": algorithm})
    assert node.check("api", cost=10**12 - 1)["remaining"] == 1
    assert [node.check("api", cost=n).allowed for n in (2, 1, 1)] == [False, True, False]


def test_a_limit_of_zero_blocks_everything(start):
    assert not start({"limit": 0}).check("api").allowed


def test_keys_that_look_alike_are_counted_apart(start):
    node = start({"limit": 1, "per": "key"})
    keys = ["a", "A", "a ", "a:", ":a", "{a}", "a*", "é", "e\u0301", "x" * 512, "x" * 511 + "y"]
    assert all(node.check("api", key=key).allowed for key in keys)
    assert not any(node.check("api", key=key).allowed for key in keys)


def test_a_peek_decides_without_spending(start):
    node = start({"limit": 2})
    assert all(node.check("api", peek=True, cost=2).allowed for _ in range(5))
    assert node.check("api")["remaining"] == 1
    assert not node.check("api", peek=True, cost=2).allowed
    assert node.check("api").allowed
    assert not node.check("api", peek=True).allowed


def test_a_shadow_client_is_always_allowed_and_told_what_would_have_happened(start):
    node = start({"limit": 2}, shadow=True)
    responses = [node.check("api") for _ in range(4)]
    assert all(r.allowed for r in responses)
    assert [r["remaining"] for r in responses] == [1, 0, 0, 0]
    assert [r.json.get("reason") for r in responses] == [None, None, "over_limit", "over_limit"]


@each_algorithm
def test_every_counter_expires_within_two_windows(nodes, redis, algorithm):
    limit = {"limit": 5, "window": "60s", "algorithm": algorithm}
    limits = limit | {"name": "all"}, limit | {"name": "each", "per": "key"}
    assert nodes.start(policies(*limits), redis=redis.url).check("api", key="k").allowed
    lifetimes_ms = [redis.client.pttl(key) for key in redis.client.keys(COUNTERS)]
    assert len(lifetimes_ms) == 2
    assert all(40_000 < lifetime_ms <= 120_000 for lifetime_ms in lifetimes_ms)


def test_clusters_in_one_redis_do_not_share_counts(nodes, redis):
    names = "east", "west", "east"
    cluster = [nodes.start(policies({"limit": 1}), redis=redis.url, cluster=c) for c in names]
    assert [node.check("api").allowed for node in cluster] == [True, True, False]


@pytest.mark.parametrize("user", ["", "limiter"])
def test_a_redis_url_carries_user_password_and_database(nodes, stack, user):
    password = "p@ss:w/rd%"
    account = ["--user", user, "on", f">{password}", "~*", "+@all", "-@admin"] if user else []
    redis = stack.enter_context(Redis("--requirepass", "other" if user else password, *account))
    url = f"redis://{user}:{quote(password, safe='')}@{redis.address}/3"

    node = nodes.start(policies({"limit": 1}), redis=url)
    assert node.check("api")["source"] == "shared"
    assert list(type(redis.client).from_url(url).info("keyspace")) == ["db3"]
    assert "w/rd" not in node.log + str(node.status()) and "w%2Frd" not in node.log
