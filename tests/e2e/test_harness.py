"""The faults that other tests rely on really happen."""

import psycopg2
import pytest
from redis import ConnectionError, Redis, TimeoutError
from redis.backoff import NoBackoff
from redis.retry import Retry


def through(link):
    # Debian 13's client would otherwise hide a fault by trying again.
    client = Redis(*link.address, socket_timeout=0.5, retry=Retry(NoBackoff(), 0))
    client.ping()
    return client


def test_a_killed_redis_comes_back_empty_on_its_port(redis):
    redis.client.set("n", 1)
    redis.kill()
    assert not redis.address.accepts()
    redis.start()
    assert redis.client.get("n") is None


@pytest.mark.parametrize("cut, error", [(False, TimeoutError), (True, ConnectionError)])
def test_a_dropped_reply_follows_a_delivered_request(redis, proxy, cut, error):
    link = proxy(redis.address)
    client = through(link)
    lost = link.drop_reply(to=b"INCR", cut=cut)
    assert client.ping()
    with pytest.raises(error):
        client.incr("n")
    assert lost.wait(20)
    assert client.incr("n") == 2


def test_a_swallowed_request_never_arrives(redis, proxy):
    link = proxy(redis.address)
    client = through(link)
    link.swallow()
    with pytest.raises(TimeoutError):
        client.incr("n")
    link.heal()
    assert client.incr("n") == 1


def test_a_killed_postgres_keeps_what_was_committed(postgres):
    database = postgres.create_database()
    database.sql("CREATE TABLE t AS SELECT 7")
    connection = database.connect()
    postgres.kill()
    with pytest.raises(psycopg2.OperationalError):
        connection.cursor().execute("SELECT 1")
    postgres.start()
    assert database.value("TABLE t") == 7


def test_pgbouncer_keeps_no_session_state(database, pgbouncer):
    cursor = pgbouncer(database).connect().cursor()
    cursor.execute("PREPARE p AS SELECT 1")
    with pytest.raises(psycopg2.errors.InvalidSqlStatementName):
        cursor.execute("EXECUTE p")
