"""scripts/run and the benchmark, as a newcomer meets them."""

import contextlib
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from harness import ROOT, Address, Client, Service, wait_until
from harness.node import BINARY
from harness.process import names_of


class Run(Service):
    def __init__(self, *options):
        super().__init__("run")
        self.options = options

    def command(self):
        return [str(ROOT / "scripts/run"), *self.options]

    def is_ready(self):
        return "Ctrl-C" in self.log

    def paste(self, program):
        (line,) = re.findall(rf"^  ({program} .*)", self.log, re.MULTILINE)
        return subprocess.check_output(shlex.split(line), cwd=ROOT, text=True, timeout=30)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_run_shows_a_working_cluster_and_leaves_nothing_behind(stack, number):
    with contextlib.suppress(OSError):  # taken already, which serves as well
        stack.enter_context(socket.create_server(("127.0.0.1", 8080)))
    run = stack.enter_context(Run())
    assert re.findall(r"^  (\d{3}) ", run.log, re.MULTILINE) == ["200"] * 5 + ["429"] * 2
    assert [run.paste("curl").split()[1] for _ in range(3)] == ["200", "200", "429"]
    assert "n3" in run.paste("build/sentinel")
    wait_until(lambda: "(10 rows)" in run.paste("psql"), "the audit", interval_s=0.2)

    started = run.children()
    assert {"haproxy", "postgres", "redis-server", "sentinel"} <= names_of(started)
    folders = {server.cwd() for server in psutil.Process(run.pid).children()}
    run.signal(number)
    assert run.wait() == 0, run.log
    assert not psutil.wait_procs(started, timeout=10)[1]
    assert not any(map(os.path.exists, folders))


def test_run_gives_the_dashboard_live_traffic_and_labelled_history(stack):
    run = stack.enter_context(Run("--sample-history"))
    host, port = re.search(r"http://(.*):(\d+)/dashboard", run.log).groups()
    shop = Client(Address(host, int(port)), re.search(r"Client key: +(\S+)", run.log)[1])
    wait_until(lambda: shop.get("/v1/clients/sample-shop/usage")["limits"][0]["used"], "traffic")
    trend = shop.get("/v1/clients/sample-shop/trend?days=30&limit=4")
    assert all(point["allowed"] for point in trend["points"][:29])
    assert [row["caller"].endswith(" (sample)") for row in trend["callers"]] == [True] * 4


def test_the_benchmark_counts_and_verifies_a_pipelined_run(tmp_path):
    options = ["--only", "sentinel-post,hot-piped", "--rounds", "1", "--seconds", "0.1"]
    options += ["--load", BINARY.parent / "load", "--json", tmp_path / "results.json"]
    output = subprocess.check_output(
        [sys.executable, ROOT / "tests/bench/main.py", *options],
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests/e2e")},
        text=True,
    )
    assert "| sentinel-post |" in output
    figures = json.loads((tmp_path / "results.json").read_text())["medians"]["hot-piped"]
    assert figures["sentinel-post"]["checks"] % 16 == 0 < figures["sentinel-post"]["checks"]
