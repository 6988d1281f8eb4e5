"""Callers share a provider's quota through a cluster, and the provider never sees an excess.

A margin of a whole second keeps a stalled caller from looking like a fault. It also halves the
rate, so how much of a quota is used is left to the benchmark.
"""

import json
import os
import subprocess
import sys

import pytest

from harness import ROOT, wait_until
from harness.node import BINARY
from harness.provider import Provider, callers

RECIPES = ROOT / "examples/outbound"
RUNNERS = {"py": sys.executable, "js": "node", "sh": "sh"}


@pytest.fixture
def cluster(nodes, redis):
    def start(*limits):
        policies = {"clients": {"api": {"on_outage": "closed", "limits": list(limits)}}}
        return [node.address for node in nodes.start_many(3, policies, redis=redis.url)]

    return start


def test_waiting_callers_never_pass_a_rolling_limit(cluster):
    addresses = cluster({"limit": 40, "window": "1s", "margin": "1s"})
    with Provider(40, 1) as provider, callers(10, addresses, provider, {"client": "api"}):
        wait_until(lambda: len(provider.arrivals) > 80, "two windows to be used up")
    assert provider.excess == 0


def test_settling_frees_what_was_overestimated_and_no_more(cluster):
    addresses = cluster({"limit": 20000, "window": "1h", "unit": "tokens"})
    check = {"client": "api", "cost": {"tokens": 1000}, "reserve": True}
    with Provider(20000, 3600) as provider, callers(10, addresses, provider, check):
        wait_until(lambda: sum(cost for _, cost in provider.arrivals) > 19000, "95% to be used")
    assert provider.excess == 0


def test_settled_tokens_never_pass_a_rolling_limit(cluster):
    addresses = cluster({"limit": 20000, "window": "1s", "margin": "1s", "unit": "tokens"})
    check = {"client": "api", "cost": {"tokens": 1000}, "reserve": True}
    with Provider(20000, 1) as provider, callers(10, addresses, provider, check):
        wait_until(lambda: sum(cost for _, cost in provider.arrivals) > 45000, "a third window")
    assert provider.excess == 0


def test_killed_lease_holders_never_wedge_the_limit_or_pass_it(cluster):
    addresses = cluster({"concurrent": 3, "lease": "3s"})
    check = {"client": "api"}
    with Provider(10**6, 1) as provider:
        with callers(10, addresses, provider, check, lasts_s=1):
            wait_until(lambda: provider.running == 3, "every lease to be held")
        killed = len(provider.arrivals)
        with callers(10, addresses, provider, check, lasts_s=0.2):
            wait_until(
                lambda: len(provider.arrivals) > killed + 9 and provider.running == 3,
                "every lease to be in use again",
            )
    assert provider.most_running == 3


@pytest.mark.parametrize("language", RUNNERS)
def test_the_recipes_work(nodes, redis, language):
    node = nodes.start((RECIPES / "policies.yaml").read_text(), redis=redis.url, no_auth=False)
    node.http.token = node.admin.token
    environment = os.environ | {
        "PATH": f"{BINARY.parent}:{os.environ['PATH']}",
        "SENTINEL_URL": f"http://{node.address}",
        "SENTINEL_TOKEN": node.admin.token,
    }

    def start(recipe, provider):
        command = [RUNNERS[language], RECIPES / f"recipes.{language}", recipe]
        url = f"http://{provider.address}/"
        return subprocess.Popen([*command, url], env=environment, stdout=subprocess.PIPE)

    def finish(process):
        output, _ = process.communicate(timeout=60)
        assert process.returncode == 0 and json.loads(output)["usage"]["total_tokens"] == 42

    with Provider(0, 60) as provider:
        bank = start("bank", provider)
        wait_until(lambda: provider.excess, "the bank's own 429")
        provider.limit = 100
        finish(bank)
        (refused, allowed) = provider.excess, len(provider.arrivals)
        assert node.check("bank", peek=True)["remaining"] == 100 - refused - allowed
        waited = "sentinel_check_wait_seconds_count 0\n" not in node.admin.get("/metrics").text
        assert waited, "its second check should have met its pause"
        finish(start("llm", provider))

    limits = node.check("llm", cost={"tokens": 0}, peek=True)["limits"]
    assert [limit["remaining"] for limit in limits] == [499, 90000 - 42, 20]
