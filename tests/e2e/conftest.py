"""Fixtures. Every server is private to its test, but for one PostgreSQL that a worker shares."""

import contextlib

import pytest

from harness import Authority, Nodes, PgBouncer, Postgres, Proxy, Redis

# The tests kill processes, never the machine, so nothing needs to reach the disk.
QUICK_POSTGRES = {"fsync": "off", "shared_buffers": "32MB"}


@pytest.fixture
def stack():
    """An ExitStack that unwinds after the nodes have stopped: `stack.enter_context(Redis())`."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def nodes(stack):
    """Each node must exit with 0 and no sanitizer report. Their logs are shown on failure."""
    with Nodes() as nodes:
        yield nodes
        for node in nodes:
            print(f"--- log of {node.name}\n{node.log[-8000:]}")


@pytest.fixture
def redis(stack):
    return stack.enter_context(Redis())


@pytest.fixture
def proxy(stack):
    """`proxy(redis.address)` starts a proxy to that address."""
    return lambda target: stack.enter_context(Proxy(target))


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture(scope="session")
def shared_postgres():
    with Postgres(**QUICK_POSTGRES) as server:
        yield server


@pytest.fixture
def database(shared_postgres, stack):
    """An empty database on the shared server."""
    database = shared_postgres.create_database()
    stack.callback(shared_postgres.drop_database, database)
    return database


@pytest.fixture
def postgres(stack):
    """A server that the test may stop or kill. Call create_database() on it."""
    return stack.enter_context(Postgres(**QUICK_POSTGRES))


@pytest.fixture
def pgbouncer(stack):
    """`pgbouncer(database)` is that database through PgBouncer in transaction mode."""
    return lambda database: stack.enter_context(PgBouncer(database)).database
