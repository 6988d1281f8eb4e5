"""What reaches PostgreSQL, and the tables that hold it."""

import datetime
import shutil

import pytest
from auditing import (
    Worker,
    assert_audited_once,
    audit_status,
    check_many,
    counts,
    policies,
    rows,
    ship_once,
    wait_shipped,
)

from harness import wait_until
from harness.process import skewed_by


def start_with_wrong_clock(nodes, database, offset_file, offset):
    offset_file.write_text(offset)
    env = skewed_by(0) | {"FAKETIME_TIMESTAMP_FILE": str(offset_file), "FAKETIME_NO_CACHE": "1"}
    del env["FAKETIME"]
    clients = {"c": {"audit": "decisions", "limits": [{"limit": 1, "window": "1h"}]}}
    return nodes.start({"clients": clients}, postgres=database.url, no_worker=True, env=env)


def test_nothing_is_said_to_be_shipped_ahead_of_a_clock_that_is_set_back(nodes, database, tmp_path):
    node = start_with_wrong_clock(nodes, database, tmp_path / "offset", "+1d")
    assert node.check("c").allowed
    (tmp_path / "offset").write_text("+0d")
    assert ship_once(node.state_dir, database).returncode == 0
    assert database.value("SELECT shipped_until <= now() FROM sentinel.journals")


def test_a_row_follows_a_clock_that_is_set_but_the_window_does_not(nodes, database, tmp_path):
    offset = tmp_path / "offset"
    node = start_with_wrong_clock(nodes, database, offset, "-3000d")
    assert node.check("c").allowed
    offset.write_text("+0d")
    node.status()
    assert not node.check("c").allowed
    node.stop()
    assert ship_once(node.state_dir, database, "--keep-decisions", "0").returncode == 0
    days = "round(extract(epoch FROM now() - at) / 86400)"
    assert database.sql(f"SELECT {days} FROM sentinel.decisions ORDER BY id") == [(3000,), (0,)]
    assert database.value("SELECT count(*) FROM pg_tables WHERE tablename ~ '_groups_\\d'") == 2


def test_a_row_holds_the_decision_as_it_was_answered(nodes, redis, database):
    limits = [{"limit": 100, "window": "1h", "unit": "tokens", "per": "key"}]
    clients = {"llm": {"limits": limits}, "trial": {"shadow": True, "limits": limits}}
    node = nodes.start({"clients": clients}, redis=redis.url, postgres=database.url)
    text = 'a "b" \\N {c,d}\t\n\'; é 😀 NULL'
    labels = {"key": text, "caller": text, "request_id": text}
    answers = [
        node.check("llm", cost={"tokens": 60}, **labels),
        node.check("llm", cost={"requests": 2, "tokens": 60}, **labels),
        node.check("trial", cost={"tokens": 101}, key="k"),
    ]
    assert node.check("llm", cost={"tokens": 1}, key="k", peek=True).allowed
    wait_shipped(node)

    columns = "node, client, key, caller, request_id, cost, allowed, source, reason"
    found = database.sql(f"SELECT id::text, {columns} FROM sentinel.decisions ORDER BY id")
    assert [row[0] for row in found] == [answer["id"] for answer in answers]
    assert [row[1:6] for row in found] == 2 * [("n1", "llm", text, text, text)] + [
        ("n1", "trial", "k", None, None)
    ]
    assert [row[6:] for row in found] == [
        ({"requests": 1, "tokens": 60}, True, "shared", None),
        ({"requests": 2, "tokens": 60}, False, "shared", "over_limit"),
        ({"requests": 1, "tokens": 101}, True, "shared", "cost_exceeds_limit"),
    ]
    age = database.value("SELECT now() - min(at) FROM sentinel.decisions")
    assert datetime.timedelta(0) < age < datetime.timedelta(minutes=1)
    assert database.sql(
        "SELECT client, caller, sum(allowed), sum(denied), sum((charged->'tokens')::bigint)"
        " FROM sentinel.usage GROUP BY 1, 2 ORDER BY 1"
    ) == [("llm", text, 1, 1, 60), ("trial", None, 1, 0, 0)]


def test_decisions_that_share_a_row_keep_their_own_details_and_are_found_by_id(nodes, database):
    node = nodes.start(policies(limit=3), postgres=database.url)
    expected = {}
    for _ in range(5):
        checks = [
            {"client": "api", "key": f"k{i % 700}", "caller": f"c{i % 3}"}
            | ({"request_id": f"r{i}"} if i % 5 else {})
            for i in range(1000)
        ]
        for check, answer in zip(checks, node.http.post("/v1/checks", checks).json):
            details = check["key"], check["caller"], check.get("request_id"), answer["allowed"]
            expected[answer["id"]] = details
    wait_shipped(node)

    columns = "d.id::text, key, caller, request_id, allowed"
    by_view = database.sql(f"SELECT {columns} FROM sentinel.decisions d")
    assert {row[0]: row[1:] for row in by_view} == expected
    assert database.value("SELECT count(*) FROM sentinel.decision_groups") < 2500
    by_id = f"SELECT {columns} FROM unnest(%s::uuid[]) x, sentinel.decision(x) d"
    some = sorted(expected)[::7]
    assert sorted(database.sql(by_id, [some])) == [(id, *expected[id]) for id in some]

    alike = check_many(node, 9000)  # long runs, which cross from one block of ids to the next
    wait_shipped(node)
    assert alike.items() <= rows(database).items()
    edges = [id for id in alike if id[-3:] in ("fff", "000", "001")]
    assert len(database.sql(by_id, [edges])) == len(edges) >= 6


def test_decisions_scattered_over_many_clients_are_found_by_id_and_paged(nodes, database):
    names = [f"c{n}" for n in range(300)]
    clients = {name: policies()["clients"]["api"] for name in names}
    node = nodes.start({"clients": clients}, postgres=database.url)
    expected = {}
    for _ in range(3):
        answers = node.http.post("/v1/checks", [{"client": n, "key": "k"} for n in names]).json
        expected |= {answer["id"]: name for answer, name in zip(answers, names)}
        wait_shipped(node)
    by_id = "SELECT d.id::text, client FROM unnest(%s::uuid[]) x, sentinel.decision(x) d"
    some = sorted(expected)[::23]
    assert database.sql(by_id, [some]) == [(id, expected[id]) for id in some]
    page = node.admin.get("/v1/clients/c7/decisions")["decisions"]
    assert [row["id"] for row in page] == [id for id in expected if expected[id] == "c7"][::-1]


def test_with_redis_down_every_source_arrives_within_ten_seconds(nodes, redis, database):
    limits = [{"limit": 10, "window": "1h"}]
    clients = {
        "open": {"limits": limits},
        "closed": {"on_outage": "closed", "limits": limits},
        "web": {"counting": "local", "limits": limits},
    }
    node = nodes.start({"clients": clients}, redis=redis.url, postgres=database.url)
    redis.kill()
    for client in clients:
        check_many(node, 12, client)
    wait_shipped(node, timeout_s=10)
    assert database.sql(
        "SELECT client, source, sum(allowed), sum(denied) FROM sentinel.usage"
        " GROUP BY 1, 2 ORDER BY 1"
    ) == [("closed", "none", 0, 12), ("open", "fallback", 5, 7), ("web", "local", 10, 2)]
    by_client = "SELECT client, count(*) FROM sentinel.decisions GROUP BY 1 ORDER BY 1"
    assert database.sql(by_client) == [("closed", 12), ("open", 12)]


def test_a_lost_script_reply_leaves_one_row_as_answered(nodes, redis, database, proxy):
    link = proxy(redis.address)
    node = nodes.start(policies(), redis=redis.url_via(link.address), postgres=database.url)
    first = node.check("api", key="first")
    lost = link.drop_reply(to=b"api", cut=True)
    second = node.check("api", key="second")
    assert lost.is_set() and second["source"] == "fallback"
    node.wait_mode("shared")
    wait_shipped(node)
    assert database.sql("SELECT id::text, allowed, source FROM sentinel.decisions ORDER BY 1") == [
        (answer["id"], answer.allowed, answer["source"]) for answer in (first, second)
    ]


def test_keys_can_be_stored_hashed_and_still_be_searched(nodes, database):
    env = {"SENTINEL_AUDIT_KEY_SECRET": "pepper"}
    a, b = nodes.start_many(2, policies(limit=1), postgres=database.url, env=env)
    other = nodes.start(policies(), postgres=database.url, audit_key_secret="salt")
    for node in a, b, other:
        check_many(node, 2, key="alice@example.org")
    wait_shipped(a, b, other)
    found = database.sql("SELECT key, count(*) FROM sentinel.decisions GROUP BY 1 ORDER BY 2")
    assert [count for _, count in found] == [2, 4] and "alice" not in str(found)
    hashed = found[1][0]
    assert database.sql("SELECT DISTINCT key FROM sentinel.refusals_by_hour") == [(hashed,)]
    for key in "alice@example.org", hashed:
        assert len(a.admin.get(f"/v1/clients/api/decisions?key={key}")["decisions"]) == 4


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pgbouncer"])
def test_ten_nodes_start_at_once_on_an_empty_database(nodes, database, pgbouncer, pooled):
    url = (pgbouncer(database) if pooled else database).url
    started = nodes.start_many(10, policies(limit=15), postgres=url)
    answers = {}
    for node in started:
        answers |= check_many(node, 20)
    wait_shipped(*started)
    assert_audited_once(database, answers)
    assert not [node.log for node in started if "records wait" in node.log]


def test_tables_of_a_newer_release_are_refused_and_nothing_is_lost(nodes, database):
    node = nodes.start(policies(), postgres=database.url, no_worker=True)
    assert ship_once(node.state_dir, database).returncode == 0
    database.sql("INSERT INTO sentinel.migrations VALUES ('audit', 99)")
    answers = check_many(node, 5)
    result = ship_once(node.state_dir, database)
    assert result.returncode == 1 and "at version 99" in result.stderr
    assert "upgrade Sentinel" in audit_status(node)["worker_error"]

    database.sql("DELETE FROM sentinel.migrations WHERE version = 99")
    assert ship_once(node.state_dir, database).returncode == 0
    assert_audited_once(database, answers)


def test_a_state_directory_restored_from_a_backup_neither_repeats_nor_skips(nodes, database):
    node = nodes.start(policies(), postgres=database.url, no_worker=True)
    answers = check_many(node, 10)
    drafts = shutil.ignore_patterns("*.new")  # which may be renamed under the copy
    backup = shutil.copytree(node.state_dir, node.directory / "backup", ignore=drafts)
    answers |= check_many(node, 500)
    node.stop()
    assert ship_once(node.state_dir, database).returncode == 0

    shutil.rmtree(node.state_dir)
    backup.rename(node.state_dir)
    node.flags["no_worker"] = False
    node.start()
    answers |= check_many(node, 20)
    wait_until(lambda: len(rows(database)) == len(answers), "all rows")
    wait_shipped(node)
    assert_audited_once(database, answers)


def test_old_rows_are_dropped_by_the_day_and_counts_only_on_request(nodes, database, stack):
    node = nodes.start(policies(), postgres=database.url, no_worker=True)
    answers = check_many(node, 3)
    assert ship_once(node.state_dir, database).returncode == 0
    for days in 34, 37:
        at = f"date_trunc('hour', now() - interval '{days} days')"
        ms = f"(extract(epoch FROM {at}) * 1000)::bigint"
        database.sql(
            f"SELECT sentinel.add_day({ms});"
            f"INSERT INTO sentinel.decision_groups SELECT {at}, 'api', 'n', NULL, true,"
            "   'local', NULL, '{}', ARRAY[id] FROM gen_random_uuid() id;"
            f"INSERT INTO sentinel.refusals_by_hour VALUES ('api', {at}, 'k', 1);"
        )
        for table in "counts_by_minute", "counts_by_hour":
            values = f"'api', {at}, '', 'local', 'requests', 1, 0, 1"
            database.sql(f"INSERT INTO sentinel.{table} VALUES ({values})")

    with Worker(node, database):
        wait_until(lambda: len(rows(database)) == 4, "the oldest day to go")
    assert counts(database) == (5, 0)
    assert database.value("SELECT count(*) FROM sentinel.refusals_by_hour") == 1

    node.flags |= {"no_worker": False, "keep_decisions": "2d", "keep_counts": "36 days"}
    node.restart()
    wait_until(lambda: rows(database) == answers, "the next day to go")
    assert counts(database) == (4, 0)


def test_the_password_is_in_no_log_status_or_worker_argument(nodes, database):
    wrong = database.url.replace(database.password, "hunter2")
    node = nodes.start(policies(), env={"SENTINEL_POSTGRES": wrong})
    assert "authentication failed" in wait_until(lambda: audit_status(node)["worker_error"])
    (worker,) = node.children()
    trend = node.admin.get("/v1/clients/api/trend")
    assert trend.status == 503 and worker.nice() >= 10
    assert "hunter2" not in f"{node.log} {node.status()} {worker.cmdline()} {trend.text}"
