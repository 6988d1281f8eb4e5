"""Each decision reaches PostgreSQL once, whatever is killed, cut, filled or damaged."""

import contextlib
import http.client
import itertools
import math
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from auditing import (
    Worker,
    assert_audited_once,
    audit_status,
    check_many,
    counts,
    policies,
    rows,
    segments,
    ship_once,
    tally,
    wait_shipped,
)

from harness import Client, sentinel, wait_until
from harness.process import is_alive

both_ways = pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pgbouncer"])


def kill_worker(node):
    (worker,) = wait_until(node.children, "a worker")
    with contextlib.suppress(psutil.NoSuchProcess):
        worker.kill()


def gaps(database):
    return dict(database.sql("SELECT cause, sum(decisions) FROM sentinel.gaps GROUP BY 1"))


def export_warnings(database):
    return sentinel("export", "--postgres", database.url, "--days", 2).stderr


class Callers:
    """Send checks through any outage, and pause whenever `goal` have been answered."""

    def __init__(self, node, goal=math.inf):
        self.answers = {}
        self.goal = goal
        self._stopping = threading.Event()
        self._pool = ThreadPoolExecutor()
        self._running = [self._pool.submit(self._call, node, size) for size in (1, 30, 200)]

    def _call(self, node, size):
        with contextlib.closing(Client(node.address)) as client:
            for turn in itertools.count():
                while len(self.answers) >= self.goal and not self._stopping.is_set():
                    self._stopping.wait(0.005)
                if self._stopping.is_set():
                    return
                checks = [{"client": "api", "key": f"k{turn // 2}", "caller": f"c{size}"}] * size
                try:
                    answers = client.post("/v1/checks", checks).json
                except (OSError, http.client.HTTPException):
                    self._stopping.wait(0.02)
                else:
                    self.answers.update({answer["id"]: answer["allowed"] for answer in answers})

    def wait_for(self, count):
        wait_until(lambda: len(self.answers) >= count, f"{count} answers", 60, 0.002)

    def close(self):
        self._stopping.set()
        for caller in self._running:
            caller.result()
        self._pool.shutdown()


@both_ways
def test_forty_requests_with_the_worker_killed_midway(nodes, database, pgbouncer, pooled):
    node = nodes.start(policies(30), postgres=(pgbouncer(database) if pooled else database).url)
    answers = {}
    for i in range(40):
        if i == 10:
            wait_shipped(node)
        if i == 20:
            kill_worker(node)
        answer = node.check("api", key="k")
        answers[answer["id"]] = answer.allowed
    wait_shipped(node)
    assert_audited_once(database, answers)
    wait_until(lambda: audit_status(node)["worker"]["restarts"] == 1, "the restart")


@both_ways
def test_200000_requests_while_everything_is_killed(
    nodes, redis, postgres, pgbouncer, proxy, stack, pooled
):
    database = postgres.create_database()
    entrance = pgbouncer(database) if pooled else database
    link = proxy(entrance.address)
    linked = entrance.via(link.address)
    node = nodes.start(policies(250), redis=redis.url, postgres=linked.url, journal_max="32MiB")
    rival = stack.enter_context(Worker(node, entrance))

    def crash(service, **options):
        service.kill(**options)
        service.start()

    def cut_a_commit():
        rival.stop()  # or it might ship everything first
        lost = link.drop_reply(to=b"COMMIT\0", cut=True)
        callers.goal += 1000
        assert lost.wait(30)
        rival.start()

    faults = 2 * [
        lambda: kill_worker(node),
        lambda: crash(rival),
        lambda: crash(node),
        lambda: crash(node, children=False),
        lambda: crash(postgres),
        cut_a_commit,
    ]
    rng = random.Random(pooled)
    rng.shuffle(faults)
    moments = sorted(rng.sample(range(200_000), len(faults)))
    with contextlib.closing(Callers(node, goal=1)) as callers:
        for moment, fault in zip(moments, faults):
            callers.goal = max(moment, len(callers.answers)) + 8000  # so that it strikes under load
            callers.wait_for(moment)
            fault()
        callers.goal = 200_000
        callers.wait_for(200_000)
    wait_shipped(node)
    rival.stop()

    found = rows(database)
    assert min(tally(callers.answers)) > 10_000
    assert callers.answers.items() <= found.items()
    assert len(found) - len(callers.answers) <= 4 * 231  # decided as the node was killed
    assert counts(database) == tally(found)
    assert gaps(database) == {}


@both_ways
def test_a_commit_whose_reply_is_lost_is_not_repeated(nodes, database, pgbouncer, proxy, pooled):
    entrance = pgbouncer(database) if pooled else database
    link = proxy(entrance.address)
    node = nodes.start(policies(), postgres=database.url, no_worker=True)
    with Worker(node, entrance.via(link.address)) as worker:
        answers = check_many(node, 10)
        wait_shipped(node)
        lost = link.drop_reply(to=b"COMMIT\0", cut=True)
        answers |= check_many(node, 10)
        assert lost.wait(20)
        worker.wait_log("shipping again")
        wait_shipped(node)
    assert_audited_once(database, answers)


def test_of_two_workers_with_the_same_records_one_wins(nodes, database, stack):
    node = nodes.start(policies(), postgres=database.url, no_worker=True)
    workers = [stack.enter_context(Worker(node, database)) for _ in range(2)]
    answers = check_many(node, 10)
    wait_shipped(node)
    with contextlib.closing(database.connect()) as connection, connection.cursor() as cursor:
        cursor.execute("BEGIN; SELECT FROM sentinel.journals FOR UPDATE")
        answers |= check_many(node, 10)
        waiting = (
            "SELECT count(*) FROM pg_stat_activity"
            " WHERE wait_event_type = 'Lock' AND datname = current_database()"
        )
        wait_until(lambda: database.value(waiting) == 2, "both workers to be held")
    assert [worker.stop() for worker in workers] == [0, 0]
    assert_audited_once(database, answers)


def test_decisions_wait_out_postgres_and_a_restart_and_then_free_their_space(nodes, postgres):
    database = postgres.create_database()
    postgres.stop()
    node = nodes.start(policies(6000), postgres=database.url)
    answers = check_many(node, 5000)
    node.restart()
    answers |= check_many(node, 5000)
    assert wait_until(lambda: audit_status(node)["worker_error"])
    status = audit_status(node)
    assert status["pending"] == 10_000 and status["lag_ms"] > 0
    assert "sentinel_audit_pending_decisions 10000\n" in node.admin.get("/metrics").text

    postgres.start()
    wait_shipped(node)
    assert_audited_once(database, answers)
    wait_until(lambda: audit_status(node)["journal_bytes"] == 0, "the space to be freed")
    assert [segment.stat().st_size for segment in segments(node)] == [0]


def test_a_silent_postgres_delays_no_check_and_does_not_hang_shutdown(nodes, database, proxy):
    link = proxy(database.address)
    node = nodes.start(policies(), postgres=database.via(link.address).url)
    answers = check_many(node, 10)
    wait_shipped(node)
    link.swallow()
    answers |= check_many(node, 10)
    node.signal(signal.SIGTERM)
    assert node.wait(12) == 0
    assert "10 decisions are not yet in PostgreSQL" in node.log
    link.heal()
    wait_shipped(node.start())
    assert_audited_once(database, answers)


def test_at_the_cap_totals_stay_right_and_the_gap_is_recorded(nodes, database):
    node = nodes.start(policies(5), postgres=database.url, no_worker=True, journal_max="64KiB")
    answers = {}
    for i in range(1000):
        answers |= check_many(node, 10, key=f"key-{i}")
    assert audit_status(node)["rows"] == "none"
    assert sum(segment.stat().st_size for segment in segments(node)) <= 65536

    with Worker(node, database):
        wait_shipped(node)
        found = rows(database)
        allowed, denied = tally(found)
        assert found.items() < answers.items() and allowed > denied > 0
        assert counts(database) == tally(answers)
        assert gaps(database) == {"journal_full": len(answers) - len(found)}
        assert "are counted but have no row" in export_warnings(database)
        assert node.admin.get("/v1/clients/api/trend")["has_gaps"]

        wait_until(lambda: audit_status(node)["rows"] == "all", "room")
        later = check_many(node, 10)
        wait_shipped(node)
        assert rows(database) == found | later


@pytest.mark.parametrize("restart", [False, True], ids=["worker alone", "next life"])
def test_totals_at_the_cap_survive_a_kill(nodes, database, restart):
    node = nodes.start(policies(5), postgres=database.url, no_worker=True, journal_max="64KiB")
    journal = node.state_dir / "journal"
    answers = {}

    def check_until_held():
        for _ in range(50):
            name = f"c{len(answers)}"
            answers.update(check_many(node, 10, key=name, caller=name))
        return next(journal.glob("*.held"), None)

    held = wait_until(check_until_held, "the cap")
    answers |= check_many(node, 10)
    written_ns = held.stat().st_mtime_ns
    wait_until(lambda: held.stat().st_mtime_ns > written_ns, "the next second's totals")
    node.kill()
    assert sum(path.stat().st_size for path in journal.iterdir()) <= 65536

    if restart:
        answers |= check_many(node.start(), 10)
        node.stop()
    assert ship_once(node.state_dir, database).returncode == 0
    assert counts(database) == tally(answers)
    assert gaps(database) == {"journal_full": len(answers) - len(rows(database))}


def test_a_torn_tail_is_skipped_and_a_damaged_batch_is_set_aside(nodes, database):
    node = nodes.start(policies(), postgres=database.url, no_worker=True)
    answers = check_many(node, 5)
    check_many(node, 7, key="victim")
    answers |= check_many(node, 5)
    node.kill()
    (segment,) = segments(node)
    content = segment.read_bytes()
    segment.write_bytes(content.replace(b"victim", b"vIctim", 1) + content[:20])

    node.flags["no_worker"] = False
    answers |= check_many(node.start(), 5)
    wait_shipped(node)
    assert rows(database) == answers and counts(database) == tally(answers)
    assert gaps(database) == {"lost": 7}
    (aside,) = segment.parent.glob("damaged-*")
    assert b"vIctim" in aside.read_bytes() and str(aside) in node.log
    assert audit_status(node)["damaged_files"] == 1
    assert "7 decisions are missing" in export_warnings(database)


def test_a_batch_that_postgres_refuses_blocks_nothing(nodes, database, stack):
    node = nodes.start(policies(), postgres=database.url, no_worker=True)
    export_warnings(database)  # creates the tables
    database.sql(
        "ALTER TABLE sentinel.decision_groups ADD CHECK (1 / (caller <> 'poison')::int = 1)"
    )
    answers = {}
    for i in range(50):
        for _ in range({0: 1, 31: 2}.get(i, 0)):  # one alone, and two in a row
            check_many(node, 1, caller="poison")
        answers |= check_many(node, 2)
    worker = stack.enter_context(Worker(node, database))
    wait_shipped(node)
    assert rows(database) == answers and gaps(database) == {"lost": 3}
    assert worker.log.count("a batch cannot be stored") == 3


def refuse(database, statement, condition, sqlstate):
    """Has PostgreSQL fail a statement such as "INSERT ON TABLE", whose rows are `written`."""
    export_warnings(database)  # creates the tables
    database.sql(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
        f"  IF {condition} THEN RAISE 'no' USING errcode = '{sqlstate}'; END IF; RETURN NULL;"
        " END $$;"
        f"CREATE TRIGGER refuse AFTER {statement} REFERENCING NEW TABLE written"
        "   EXECUTE FUNCTION refuse()"
    )


def test_a_backlog_too_large_for_a_slow_postgres_goes_in_parts(nodes, database, stack):
    node = nodes.start(policies(), postgres=database.url, no_worker=True)
    too_many = "(SELECT sum(cardinality(ids)) > 10 FROM written)"
    refuse(database, "INSERT ON sentinel.decision_groups", too_many, "query_canceled")
    answers = {}
    for _ in range(10):
        answers |= check_many(node, 2)
    stack.enter_context(Worker(node, database))
    wait_shipped(node, timeout_s=10)
    assert_audited_once(database, answers)


def test_a_postgres_that_has_run_out_of_transaction_ids_costs_no_batch(nodes, database, stack):
    node = nodes.start(policies(), postgres=database.url, no_worker=True)
    moved = "(SELECT shipped_offset > 1 FROM written)"
    refuse(database, "UPDATE ON sentinel.journals", moved, "program_limit_exceeded")
    answers = check_many(node, 5)
    stack.enter_context(Worker(node, database)).wait_log("records wait")
    database.sql("DROP FUNCTION refuse CASCADE")
    wait_shipped(node)
    assert_audited_once(database, answers)
    assert audit_status(node)["damaged_files"] == 0


def test_a_connection_to_a_standby_is_not_kept(nodes, database, stack):
    node = nodes.start(policies(), postgres=database.url, no_worker=True)
    answers = check_many(node, 5)
    export_warnings(database)  # creates the tables
    setting = f"ALTER DATABASE {database.name} SET default_transaction_read_only"
    database.sql(f"{setting} = on")
    stack.enter_context(Worker(node, database)).wait_log("read-only")
    database.sql(f"BEGIN READ WRITE; {setting} = off; COMMIT")  # for new connections only
    wait_shipped(node, timeout_s=10)
    assert_audited_once(database, answers)


def test_commits_that_postgres_lost_in_a_failover_become_a_gap(nodes, database):
    node = nodes.start(policies(), postgres=database.url)
    check_many(node, 10)
    wait_until(lambda: audit_status(node)["journal_bytes"] == 0, "the segment to be removed")
    database.sql("UPDATE sentinel.journals SET shipped_offset = 1, shipped_decisions = 0")
    answers = check_many(node, 3)
    wait_shipped(node)
    assert answers.items() < rows(database).items() and gaps(database) == {"lost": 10}


def test_sigterm_under_load_ships_every_answered_call(nodes, redis, database):
    document = policies(250)
    document["clients"]["web"] = policies(audit="counts")["clients"]["api"]
    node = nodes.start(document, redis=redis.url, postgres=database.url)
    with contextlib.closing(Callers(node)) as callers:
        callers.wait_for(5000)
        counted = check_many(node, 100, "web")
        node.stop()
    assert rows(database) == callers.answers
    assert counts(database) == tally(callers.answers | counted)
    assert database.sql("SELECT node, closed FROM sentinel.journals") == [("n1", True)]


def test_a_worker_ships_the_rest_and_exits_when_its_node_is_killed(nodes, database):
    node = nodes.start(policies(), postgres=database.url)
    answers = check_many(node, 10)
    wait_shipped(node)
    (worker,) = node.children()
    answers |= check_many(node, 10)
    node.kill(children=False)
    wait_until(lambda: not is_alive(worker), "the worker to end")
    assert_audited_once(database, answers)
