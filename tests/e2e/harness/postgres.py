"""A private PostgreSQL, its databases, and PgBouncer in front of it."""

import contextlib
import itertools
import secrets
import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psycopg2

from .net import Address
from .process import Service


def _program(name: str) -> str:
    """From the newest version that is installed."""
    found = Path("/usr/lib/postgresql").glob(f"*/bin/{name}")
    return str(max(found, key=lambda path: float(path.parts[-3])))


@dataclass(frozen=True)
class Database:
    address: Address
    name: str
    user: str
    password: str

    @property
    def url(self) -> str:
        return f"postgresql://{self.user}:{self.password}@{self.address}/{self.name}"

    def via(self, address: Address) -> "Database":
        """The same database through a proxy or PgBouncer."""
        return replace(self, address=address)

    def connect(self) -> Any:
        """A psycopg2 connection that commits each statement, for the caller to close."""
        connection = psycopg2.connect(self.url, connect_timeout=10)
        connection.autocommit = True
        return connection

    def sql(self, statement: str, parameters: Sequence[object] | None = None) -> list[Any]:
        """Runs on a connection of its own, and returns the rows as tuples."""
        with contextlib.closing(self.connect()) as connection, connection.cursor() as cursor:
            cursor.execute(statement, parameters)
            return list(cursor) if cursor.description else []

    def value(self, statement: str, parameters: Sequence[object] | None = None) -> Any:
        """The one value of the one row."""
        ((value,),) = self.sql(statement, parameters)
        return value

    def answers(self) -> bool:
        try:
            return bool(self.value("SELECT true"))
        except psycopg2.OperationalError:
            return False


class Postgres(Service):
    """`admin` is the superuser's way in. Sentinel gets an ordinary role that owns a database."""

    stop_signal = signal.SIGINT  # does not wait for clients to leave
    refuses_root = True

    def __init__(self, **settings: str) -> None:
        super().__init__("postgres")
        self.settings = settings
        self.admin = Database(self.address, "postgres", "postgres", secrets.token_hex(16))
        self._numbers = itertools.count(1)

    def command(self) -> list[str]:
        if not (self.directory / "data").exists():
            self._initialize()
        settings = {
            "listen_addresses": self.address.host,
            "port": str(self.address.port),
            "unix_socket_directories": "",
            # Files in the directory go with it; segments in /dev/shm would outlast a kill.
            "dynamic_shared_memory_type": "mmap",
        } | self.settings
        return [_program("postgres"), "-D", "data", *(f"--{k}={v}" for k, v in settings.items())]

    def _initialize(self) -> None:
        password = self.write("password", self.admin.password)
        options = ["--username=postgres", f"--pwfile={password}", "--auth=scram-sha-256"]
        options += ["--encoding=UTF8", "--locale=C.UTF-8", "--no-sync"]
        assert self.spawn([_program("initdb"), *options, "data"]).wait() == 0, self.log

    def is_ready(self) -> bool:
        return self.admin.answers()

    def create_database(self) -> Database:
        number = next(self._numbers)
        if number == 1:
            self.admin.sql("CREATE ROLE sentinel LOGIN PASSWORD %s", [self.admin.password])
        database = replace(self.admin, name=f"sentinel{number}", user="sentinel")
        self.admin.sql(f"CREATE DATABASE {database.name} OWNER sentinel")
        return database

    def drop_database(self, database: Database) -> None:
        self.admin.sql(f"DROP DATABASE {database.name} WITH (FORCE)")


class PgBouncer(Service):
    """Pools by transaction. `database` is the way in through it."""

    stop_signal = signal.SIGKILL  # which signal is prompt varies by version, and it keeps no state
    refuses_root = True

    def __init__(self, behind: Database) -> None:
        super().__init__("pgbouncer")
        self.database = behind.via(self.address)
        self.write("users", f'"{behind.user}" "{behind.password}"\n')
        self.write(
            "pgbouncer.ini",
            f"""\
[databases]
* = host={behind.address.host} port={behind.address.port}
[pgbouncer]
listen_addr = {self.address.host}
listen_port = {self.address.port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
; These two make anything that relies on session state fail at once, not just under load.
server_round_robin = 1
server_reset_query_always = 1
server_login_retry = 1
""",
        )

    def command(self) -> list[str]:
        return ["pgbouncer", "pgbouncer.ini"]
