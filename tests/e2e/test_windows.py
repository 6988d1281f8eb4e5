"""How charges fade as time passes.

Redis, the nodes and these tests read one clock. Each bound is worked out from the times at which
the calls were really made, so a slow machine widens it rather than fails it.
"""

import math
import time

import pytest

from harness import burst, wait_until
from harness.process import skewed_by

ALGORITHMS = "sliding", "strict"


def policies(**limit):
    """A client named after each algorithm."""
    return {"clients": {a: {"limits": [limit | {"algorithm": a}]} for a in ALGORITHMS}}


@pytest.fixture
def start(nodes, redis):
    """Starts a node that counts in Redis and one that counts in memory, to wait just once."""
    return lambda **limit: [nodes.start(policies(**limit), redis=url) for url in (redis.url, None)]


def wait_for_clock(instant):
    time.sleep(max(0, instant - time.time()))


def next_boundary(window_s, notice_s):
    """The end of the first aligned window that is at least `notice_s` away. It has begun."""
    boundary = math.ceil((time.time() + notice_s) / window_s) * window_s
    wait_for_clock(boundary - window_s)
    return boundary


def admitted(cluster, client, count):
    responses = burst([node.http for node in cluster], [{"client": client}] * count, 12)
    return sum(response.allowed for response in responses)


def test_bursts_on_both_sides_of_a_window_edge_do_not_both_pass(start):
    window_s = 4
    pair = start(limit=100, window=f"{window_s}s")
    cases = [(node, algorithm) for node in pair for algorithm in ALGORITHMS]
    edge = next_boundary(window_s, 0.3)
    wait_for_clock(edge - 0.3)
    assert [admitted([node], algorithm, 100) for node, algorithm in cases] == [100] * 4

    wait_for_clock(edge + 0.05)
    for node, algorithm in cases:
        again = admitted([node], algorithm, 100)
        faded = 100 * (time.time() - edge) / window_s
        assert again <= (0 if algorithm == "strict" else faded) < 100


def test_the_previous_window_counts_by_its_overlap(start):
    pair = start(limit=100, window="10s")
    edge = next_boundary(10, 2)
    assert [admitted([node], "sliding", 50) for node in pair] == [50, 50]

    wait_for_clock(edge + 1)
    for node in pair:
        seen = node.check("sliding", peek=True)["remaining"]
        got = admitted([node], "sliding", 100)
        assert 54 <= seen <= got <= 50 + 5 * (time.time() - edge) + 0.1


def test_a_caller_who_keeps_asking_too_fast_is_served_every_second(start):
    pair = start(limit=5, window="1s")
    answers = {(node, algorithm): [] for node in pair for algorithm in ALGORITHMS}
    began = time.time()
    for _ in range(100):
        tick = time.time()
        for (node, algorithm), allowed in answers.items():
            allowed.append(node.check(algorithm).allowed)
        wait_for_clock(tick + 0.1)

    for allowed in answers.values():
        assert all(any(allowed[i : i + 10]) for i in range(0, 100, 10))
        assert sum(allowed) <= 5 * (time.time() - began + 1)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_retry_at_the_stated_time_is_allowed(start, algorithm):
    for node in start(limit=3, window="500ms"):
        refusal = wait_until(lambda: not (r := node.check(algorithm, cost=2)).allowed and r)
        assert 0 < refusal["retry_after_ms"] <= 1000
        wait_for_clock(time.time() + refusal["retry_after_ms"] / 1000)
        assert node.check(algorithm, cost=2).allowed


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_margin_holds_a_charge_past_its_window(start, algorithm):
    for node in start(limit=1, window="50ms", margin="700ms"):
        began = time.time()
        assert node.check(algorithm).allowed
        wait_until(lambda: node.check(algorithm).allowed)
        assert time.time() - began >= 0.749


def reset_instants(cluster, client):
    """The latest and the earliest that one instant could be, if every node is naming it."""
    spans = []
    for node in cluster * 3:
        before = time.time()
        response = node.check(client)
        assert not response.allowed
        reset_s = response["reset_ms"] / 1000
        spans.append((before + reset_s, time.time() + reset_s))
    return max(start for start, _ in spans), min(end for _, end in spans)


def test_every_node_names_the_same_reset_instant(nodes, redis):
    cluster = nodes.start_many(3, policies(limit=1, window="1h"), redis=redis.url)
    for algorithm in ALGORITHMS:
        assert cluster[0].check(algorithm).allowed
        not_before, not_after = reset_instants(cluster, algorithm)
        assert time.time() + 3500 < not_before <= not_after + 0.1


def test_node_clocks_do_not_matter(nodes, redis):
    document = policies(limit=100, window="1m")
    skews = -90, 0, 90
    cluster = [nodes.start(document, redis=redis.url, env=skewed_by(skew)) for skew in skews]
    for node in cluster:
        node.check(next(iter(ALGORITHMS)), peek=True)  # so that it has heard Redis's clock
    offsets = [node.status()["redis"]["clock_offset_ms"] / 1000 for node in cluster]
    assert offsets == pytest.approx([90, 0, -90], abs=5)

    next_boundary(60, 5)
    for algorithm in ALGORITHMS:
        assert admitted(cluster, algorithm, 300) == 100
        not_before, not_after = reset_instants(cluster, algorithm)
        assert not_before <= not_after + 0.1
