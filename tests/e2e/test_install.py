"""What is installed, and the files for deploying it: do they still match the program?"""

import json
import re
import subprocess

import pytest
import yaml

from harness import ROOT, Node, sentinel
from harness.node import BINARY

ALERTS = ROOT / "examples/prometheus/alerts.yaml"
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]


def run(*command):
    result = subprocess.run(command, cwd="/", capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BINARY.parent, "--prefix", prefix)
    return prefix


def node_flags():
    return set(re.findall(r"^  --([a-z-]+)", sentinel("node", "--help").stdout, re.MULTILINE))


def test_an_installed_node_limits_and_serves_the_dashboard(prefix, stack):
    class Installed(Node):
        def command(self):
            return [str(prefix / "bin/sentinel"), *super().command()[1:]]

    node = stack.enter_context(
        Installed("n1", (prefix / "share/sentinel/policies.yaml").read_text())
    )
    assert [node.check("example").allowed for _ in range(6)] == [True] * 5 + [False]
    assert node.admin.get("/dashboard").headers["content-type"].startswith("text/html")


def test_the_installed_simulator_plays_an_installed_scenario(prefix):
    run(prefix / "bin/sentinel-sim", "run", prefix / "share/sentinel/scenarios/split-brain.yaml")


def test_every_link_in_the_installed_manual_leads_to_an_installed_file(prefix):
    pages = list((prefix / "share/doc/sentinel").rglob("*.md"))
    links = [
        (page, to) for page in pages for to in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text())
    ]
    assert links and [link for link in links if not (link[0].parent / link[1]).exists()] == []


def test_the_man_page_has_every_command_action_and_flag(prefix):
    page = (prefix / "share/man/man1/sentinel.1").read_text().replace("\\-", "-")
    commands = re.findall(r"^  ([a-z]+) ", sentinel("--help").stdout, re.MULTILINE)
    assert set(re.findall(r"^\.SS (\w+)", page, re.MULTILINE)) == set(commands)
    assert ".SS keys revoke\n" in page
    assert node_flags() <= set(re.findall(r'^\.B "--([a-z-]+)', page, re.MULTILINE))
    assert f'"Sentinel {sentinel("--version").stdout.split()[1]}"' in page


@pytest.mark.parametrize(
    "path",
    [
        "scripts/packaging/sentinel.env",
        "scripts/packaging/sentinel.service",
        "examples/docker/Dockerfile",
        "examples/docker/compose.yaml",
        "examples/kubernetes/sentinel.yaml",
    ],
)
def test_a_deployment_sets_only_variables_that_a_node_reads(path):
    names = re.findall(r"\bSENTINEL_([A-Z_]+)", (ROOT / path).read_text())
    assert names and {name.lower().replace("_", "-") for name in names} <= node_flags()


def test_alerts_select_only_series_that_a_node_exports(nodes, redis, database, authority):
    node = nodes.start(
        {"clients": {}},
        redis=redis.url,
        postgres=database.url,
        gossip=True,
        trust=authority.context(),
        **authority.issue().flags,
    )
    lines = node.admin.get("/metrics").text.splitlines()
    for rule in RULES:
        for name, labels in re.findall(r"(sentinel_\w+)(?:\{(.*?)\})?", rule["expr"]):
            series = [line for line in lines if re.match(rf"{name}\b", line)]
            assert any(all(label in line for label in labels.split(",")) for line in series), rule


def test_every_alert_leads_to_a_runbook_that_names_it():
    sections = {}
    for section in (ROOT / "docs/runbooks.md").read_text().split("\n## ")[1:]:
        sections["docs/runbooks.md#" + section.split("\n")[0].lower().replace(" ", "-")] = section
    for rule in RULES:
        assert f"`{rule['alert']}`" in sections[rule["annotations"]["runbook"]]


LIVE, ROSTER = "sentinel_cluster_live_nodes", "sentinel_cluster_roster_nodes"
SENT, FALLBACK = "sentinel_gossip_packets_sent_total", 'sentinel_mode{mode="fallback"}'
# Samples a minute apart, in promtool's notation, and the alerts that fire after 20 minutes.
STORIES = {
    "outage": ({FALLBACK: "0x15 1x5"}, ["SentinelRedisUnavailable"]),
    "blip": ({FALLBACK: "0x19 1"}, []),
    "partition": ({LIVE: "2x20", ROSTER: "3x20", SENT: "0+80x20"}, ["SentinelPeersUnheard"]),
    "scaling-down": ({LIVE: "3x8 2x12", ROSTER: "3x19 2", SENT: "0+80x20"}, []),
    "no-gossip": ({LIVE: "1x20", ROSTER: "3x20", SENT: "0x20"}, []),
    "ledger-alone-fails": ({"sentinel_ledger_failing": "1x20"}, ["SentinelDiskFailing"]),
}


def test_promtool_finds_alerts_firing_in_outages_and_quiet_otherwise(tmp_path):
    tests = [
        {
            "name": name,
            "interval": "1m",
            "input_series": [{"series": key, "values": value} for key, value in samples.items()],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "20m",
                    "exp_samples": [
                        {"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in firing
                    ],
                }
            ],
        }
        for name, (samples, firing) in STORIES.items()
    ]
    (tmp_path / "tests.yaml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": tests}))
    run("promtool", "check", "config", "--syntax-only", ALERTS.with_name("prometheus.yaml"))
    run("promtool", "test", "rules", tmp_path / "tests.yaml")
