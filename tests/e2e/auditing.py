"""What the tests of the audit share."""

from harness import Service, sentinel, wait_until
from harness.node import BINARY


def policies(limit=1_000_000, **fields):
    """The client "api", with a limit on each key, and a row for each decision."""
    limits = [{"limit": limit, "window": "1h", "algorithm": "strict", "per": "key"}]
    return {"clients": {"api": {"audit": "decisions", "limits": limits} | fields}}


def check_many(node, count, client="api", key="k", **fields):
    """The answers as {id: allowed}."""
    answers = {}
    for start in range(0, count, 1000):
        checks = [{"client": client, "key": key, **fields}] * min(1000, count - start)
        answers |= {a["id"]: a["allowed"] for a in node.http.post("/v1/checks", checks).json}
    assert len(answers) == count
    return answers


def audit_status(node):
    return node.status()["audit"]


def wait_shipped(*nodes, timeout_s=30):
    for node in nodes:
        wait_until(lambda: audit_status(node)["pending"] == 0, f"{node.name} to ship", timeout_s)


def rows(database):
    """The table as {id: allowed}. No id is in it twice."""
    found = database.sql("SELECT id::text, allowed FROM sentinel.decisions")
    assert len(found) == len(dict(found))
    return dict(found)


def counts(database):
    """(allowed, denied), on which the minutes and the hours agree."""
    sums = "SELECT coalesce(sum(allowed), 0), coalesce(sum(denied), 0) FROM sentinel."
    (by_minute,), (by_hour,) = database.sql(sums + "usage"), database.sql(sums + "counts_by_hour")
    assert by_minute == by_hour
    return by_minute


def tally(answers):
    allowed = sum(answers.values())
    return allowed, len(answers) - allowed


def assert_audited_once(database, answers):
    assert rows(database) == answers
    assert counts(database) == tally(answers)
    assert database.sql("SELECT * FROM sentinel.gaps") == []


def segments(node):
    return sorted((node.state_dir / "journal").glob("*.log"))


def ship_once(state_dir, database, *flags):
    return sentinel(
        "worker", "--once", "--state-dir", state_dir, "--postgres", database.url, *flags
    )


class Worker(Service):
    """`sentinel worker`, apart from its node."""

    def __init__(self, node, database, *flags):
        super().__init__("worker")
        self.flags = ["--state-dir", str(node.state_dir), "--postgres", database.url, *flags]

    def command(self):
        return [str(BINARY), "worker", *self.flags]

    def is_ready(self):
        return True
