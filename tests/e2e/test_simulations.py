"""sentinel-sim: every scenario in virtual time, some on real processes, and exploration."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest
import yaml

from harness import wait_until
from harness.node import BINARY
from harness.process import ROOT, is_alive, names_of

SIMULATOR = BINARY.with_name("sentinel-sim")
SCENARIOS = ROOT / "simulations/scenarios"
NOBODY = 65534


def simulate(*arguments, program=SIMULATOR, **options):
    command = [program, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert "Sanitizer" not in result.stderr and "runtime error" not in result.stderr, result.stderr
    return result


def variant(directory, name, **changes):
    path = Path(directory) / name
    path.write_text(yaml.safe_dump(yaml.safe_load((SCENARIOS / name).read_text()) | changes))
    return path


def assert_real_run_passes(directory, name, **options):
    # So that a busy machine is not mistaken for an outage.
    path = variant(directory, name, redis_timeout="1s")
    result = simulate("run", "--real", "--json", path, **options)
    assert result.stdout, result.stderr
    run = json.loads(result.stdout)
    assert run["violations"] == []
    assert [expected for expected in run["expectations"] if not expected["met"]] == []
    assert run["real"] and run["audited"] > 0 and result.returncode == 0
    for flow in run["traffic"]:
        assert flow["admitted"] == pytest.approx(flow["admitted_in_virtual_time"], rel=0.05)


@pytest.mark.parametrize("path", sorted(SCENARIOS.rglob("*.yaml")), ids=lambda path: path.stem)
def test_scenario_passes_in_virtual_time(path):
    result = simulate("run", path)
    assert result.returncode == 0, result.stdout + result.stderr


def test_explored_seeds_keep_the_promises():
    result = simulate("explore", "--count", 300)
    assert (result.returncode, result.stdout) == (0, ""), result.stdout
    assert "300 of 300 seeds run, 0 failed" in result.stderr


def test_a_seed_replays_a_run_exactly(tmp_path):
    path = tmp_path / "explored.yaml"
    path.write_text(simulate("explore", "--show", "--seed", 5).stdout)
    first, again, other = (
        json.loads(simulate("run", "--json", path, "--seed", seed).stdout) for seed in (7, 7, 8)
    )
    assert first == again
    assert first["traffic"] != other["traffic"]


def test_the_exit_status_tells_a_failure_from_a_mistake(tmp_path):
    failed = simulate("run", variant(tmp_path, "split-brain.yaml", expect=[{"admitted": "..9"}]))
    assert failed.returncode == 1
    assert "FAIL  api admitted ..9 from 0s until 50s: found" in failed.stdout
    mistaken = simulate("run", variant(tmp_path, "split-brain.yaml", timeline=[{"1s": "crash n9"}]))
    assert mistaken.returncode == 2
    assert "split-brain.yaml:" in mistaken.stderr and '"n9"' in mistaken.stderr


def test_policies_can_come_from_a_policy_file(tmp_path):
    (tmp_path / "own.yaml").write_text("clients: {api: {limits: [{limit: 10, window: 1h}]}}")
    expect = [{"until": "8s", "admitted": 5}]
    path = variant(tmp_path, "split-brain.yaml", policies="own.yaml", expect=expect)
    assert simulate("run", path).returncode == 0


def test_the_report_draws_its_charts_and_keeps_text_as_text(tmp_path):
    path = variant(tmp_path, "split-brain.yaml", about="</script><b id=escaped>")
    page = tmp_path / "report.html"
    assert simulate("run", path, "--report", page).returncode == 0
    browser = ["chromium", "--headless", "--disable-background-networking"]
    browser += ["--no-sandbox"] * (os.geteuid() == 0)
    browser += [f"--user-data-dir={tmp_path}/profile", "--dump-dom", page.as_uri()]
    document = subprocess.run(browser, capture_output=True, text=True, timeout=120).stdout
    drawn = document.split("</script>", 1)[1]
    assert drawn.count("<svg") == 6 and "NaN" not in drawn
    assert "8s: split n1..n3 | n4 n5" in drawn
    assert "&lt;/script&gt;&lt;b id=escaped&gt;" in drawn


def test_gossip_is_measured():
    result = simulate("gossip", "--nodes", 20, "--duration", "1m")
    assert result.returncode == 0 and "time to heal a split" in result.stdout
    assert simulate("gossip", "--nodes", 5, "--loss", 100, "--duration", "1m").returncode == 1
    too_many = simulate("gossip", "--nodes", 2001)
    assert too_many.returncode == 2 and "from 3 to 2000" in too_many.stderr


@pytest.mark.parametrize("name", ["postgres-outage.yaml", "redis-restarts-empty.yaml"])
def test_scenario_passes_on_real_processes(tmp_path, name):
    assert_real_run_passes(tmp_path, name)


def test_real_processes_need_no_privileges():
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        shutil.copy(BINARY, f"{directory}/sentinel")
        program = shutil.copy(SIMULATOR, directory)
        user = {"user": NOBODY, "group": NOBODY} if os.geteuid() == 0 else {}
        assert_real_run_passes(
            directory, "survivors-take-over.yaml", program=program, cwd=directory, **user
        )


@pytest.mark.parametrize(
    "name, fault", [("slow-redis.yaml", "slow redis by 60ms"), ("skewed-clocks.yaml", "clocks")]
)
def test_a_fault_that_real_processes_cannot_have_is_refused_by_name(name, fault):
    result = simulate("run", "--real", SCENARIOS / name)
    assert result.returncode == 2 and f'cannot produce "{fault}"' in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_an_interrupted_real_run_leaves_nothing_behind(number):
    servers = {"haproxy", "postgres", "sentinel"}
    with psutil.Popen([SIMULATOR, "run", "--real", SCENARIOS / "split-brain.yaml"]) as run:
        try:
            wait_until(lambda: servers <= names_of(run.children(recursive=True)), "the servers")
            children = run.children(recursive=True)
        finally:
            run.send_signal(number)
    wait_until(lambda: not any(map(is_alive, children)), "every process to end")
    assert not Path("/run/netns/n1").exists() and not Path("/run/policies.yaml").exists()
