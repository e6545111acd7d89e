"""A real PostgreSQL server on a free loopback port, and a database in it."""

import itertools
import os
import shutil
import signal
import subprocess
import urllib.parse
import weakref
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.rows import dict_row

from harness.mysql import CDC_PASSWORD, CDC_USER, SOURCE
from harness.process import LOOPBACK, Child, bare_environment, free_port, scratch_folder
from harness.resource import Resource
from harness.session import Row
from harness.tls import Authority
from harness.tools import tool
from harness.waiting import wait_until

S = TypeVar("S", bound="PostgresSession")

SUPERUSER = "postgres"
# PostgreSQL refuses to run as root.
_ACCOUNT = "nobody" if os.geteuid() == 0 else None
_SETTINGS: Mapping[str, object] = {
    "listen_addresses": LOOPBACK,
    "wal_level": "logical",
    "timezone": "UTC",
    "max_replication_slots": 32,
    "max_wal_senders": 32,
    "hot_standby_feedback": "on",
    "wal_retrieve_retry_interval": "100ms",
    # Commits reach the operating system but not the disk, so a killed server loses nothing.
    "fsync": "off",
    "full_page_writes": "off",
    "shared_buffers": "32MB",
    "dynamic_shared_memory_type": "mmap",
}
_database_numbers = itertools.count(1)


def quote(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def lsn_number(lsn: str) -> int:
    high, low = lsn.split("/")
    return int(high, 16) << 32 | int(low, 16)


def series() -> int:
    return int(os.environ.get("LOGWEIR_POSTGRES", "18"))


def _program(name: str, of_series: int | None = None) -> Path:
    return tool(f"postgresql-{of_series or series()}").resolve().with_name(name)


def _hand_over(*paths: Path) -> None:
    if _ACCOUNT:
        for path in paths:
            shutil.chown(path, _ACCOUNT)


def _server_folder() -> Path:
    folder = scratch_folder("postgres")
    folder.parent.chmod(0o711)
    _hand_over(folder)
    return folder


def _run(folder: Path, *command: object) -> None:
    arguments = [str(part) for part in command]
    environment = bare_environment(folder)
    result = subprocess.run(
        arguments, capture_output=True, text=True, env=environment, cwd=folder, user=_ACCOUNT, check=False
    )
    if result.returncode != 0:
        raise RuntimeError(f"{arguments[0]} failed:\n{result.stdout}{result.stderr}")


class PostgresSession(Resource):
    """One connection with autocommit, for one thread. It opens on first use, and again after `close`."""

    def __init__(self, server: "Postgres", database: str, user: str) -> None:
        self._address = make_conninfo(host=str(server.folder), port=server.port, dbname=database, user=user)
        self._connection: psycopg.Connection[Row] | None = None

    @property
    def connection(self) -> psycopg.Connection[Row]:
        if self._connection is None:
            self._connection = psycopg.connect(
                self._address,
                autocommit=True,
                client_encoding="UTF8",
                row_factory=dict_row,
                cursor_factory=psycopg.ClientCursor,
            )
        return self._connection

    def execute(self, sql: str, *values: object) -> None:
        """Runs one statement, or several separated by `;`, which are then one transaction. `values` fill `%s`."""
        self.connection.execute(sql, values or None)

    def insert(self, table: str, rows: Iterable[Sequence[object]]) -> None:
        """Inserts whole rows with one `COPY`."""
        with self.connection.cursor().copy(f"COPY {quote(table)} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def query(self, sql: str, *values: object) -> list[Row]:
        return self.connection.execute(sql, values or None).fetchall()

    def scalar(self, sql: str, *values: object) -> Any:
        """The first column of the only row."""
        (row,) = self.query(sql, *values)
        (value, *_) = row.values()
        return value

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()


class Postgres(Resource):
    """A started server. `settings` override the harness's, and may be changed before a restart."""

    def __init__(
        self, settings: Mapping[str, object] | None = None, tls: bool = False, primary: "Postgres | None" = None
    ) -> None:
        """`tls` gives the server a certificate from `self.authority`. With `primary` it is a standby of that."""
        self.series = series()
        self.folder = _server_folder()
        self.data = self.folder / "data"
        self.log_file = self.folder / "server.log"
        self.port = free_port()
        self.physical_slot = f"standby_{self.port}"
        """The slot that this server has on its primary, while it is a standby."""
        self.settings: dict[str, object] = self._certificate() if tls else {}
        self.settings |= settings or {}
        self._sessions: weakref.WeakSet[PostgresSession] = weakref.WeakSet()
        self.root = self.connect(SUPERUSER, SUPERUSER)
        if primary is None:
            self._initialise()
        else:
            self._copy(primary)

    def start(self) -> None:
        self._write_settings()
        command: list[str | Path] = [_program("postgres", self.series), "-D", self.data]
        self.process = Child(command, self.log_file, bare_environment(self.folder), self.folder, user=_ACCOUNT)
        wait_until(self._answers, "PostgreSQL to start")

    def stop(self) -> None:
        """A fast shutdown, which waits until the readers of the log have confirmed all of it."""
        self._shut_down(signal.SIGINT)

    def kill(self) -> None:
        """An immediate shutdown, which to the data is a crash."""
        self._shut_down(signal.SIGQUIT)

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def connect(self, database: str, user: str = CDC_USER) -> PostgresSession:
        """Another connection. It opens again by itself after the server restarts."""
        return self._track(PostgresSession(self, database, user))

    def create_user(self, name: str, password: str, attributes: str = "REPLICATION") -> None:
        self.root.execute(f"CREATE ROLE {quote(name).replace('%', '%%')} LOGIN {attributes} PASSWORD %s", password)

    def create_database(self, name: str | None = None) -> "PostgresDatabase":
        name = name or f"app{next(_database_numbers)}"
        self.root.execute(f"CREATE DATABASE {quote(name)} OWNER {CDC_USER}")
        return self.database(name)

    def database(self, name: str) -> "PostgresDatabase":
        """A database that exists, such as a standby's copy."""
        return self._track(PostgresDatabase(self, name))

    def url(
        self, database: str = "", user: str = CDC_USER, password: str = CDC_PASSWORD, port: int | None = None
    ) -> str:
        """A source's `url`. Give `port` to go through a proxy."""
        account = ":".join(urllib.parse.quote(part, safe="") for part in (user, password))
        return f"postgres://{account}@{LOOPBACK}:{port or self.port}/{urllib.parse.quote(database, safe='')}"

    def lsn(self) -> str:
        """Where the log ends: what a primary has flushed, or a standby has replayed."""
        ends = "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END"
        return str(self.root.scalar(f"SELECT ({ends})::text"))

    def wait_for_lsn(self, lsn: str) -> None:
        wait_until(lambda: lsn_number(self.lsn()) >= lsn_number(lsn), lambda: f"{lsn} after {self.lsn()}")

    def slots(self) -> dict[str, Row]:
        """`pg_replication_slots`, by name."""
        return {row["slot_name"]: row for row in self.root.query("SELECT * FROM pg_replication_slots")}

    def configure(self, **settings: object) -> None:
        """Changes settings that need no restart, and waits until the server has read them."""
        self.settings |= settings
        for name, value in settings.items():
            self.root.execute(f"ALTER SYSTEM SET {name} = %s", str(value))
        loaded = self.root.scalar("SELECT pg_conf_load_time()")
        self.root.execute("SELECT pg_reload_conf()")
        wait_until(lambda: self.root.scalar("SELECT pg_conf_load_time()") > loaded, "the settings to be read")

    def wait_for_synced_slot(self, primary: "Postgres", name: str) -> None:
        """Copies failover slots to this standby, until it has this one for good and as far as the primary has it."""
        confirmed = lsn_number(primary.slots()[name]["confirmed_flush_lsn"])

        def is_synced() -> bool:
            # The copy is temporary until the slot moves past a record of running transactions.
            primary.root.execute("SELECT pg_log_standby_snapshot()")
            self.root.execute("SELECT pg_sync_replication_slots()")
            slot = self.slots().get(name)
            return bool(slot and not slot["temporary"] and lsn_number(slot["confirmed_flush_lsn"]) >= confirmed)

        wait_until(is_synced, lambda: f"a copy of the slot {name}, among {self.slots()}")

    def promote(self) -> None:
        """Stops replicating, at whatever has been received, and takes writes."""
        assert self.root.scalar("SELECT pg_promote(true, 90)"), "the standby was not promoted"

    def follow(self, primary: "Postgres") -> None:
        """Starts a stopped server as a standby of one that has all its log."""
        if self.physical_slot not in primary.slots():
            primary.root.execute("SELECT pg_create_physical_replication_slot(%s, true)", self.physical_slot)
        self._start_standby(primary)

    def upgrade(self, to_series: int | None = None) -> None:
        """Moves a stopped server's data to a new cluster with `pg_upgrade`, and leaves that stopped."""
        old = ["--old-bindir", _program("postgres", self.series).parent, "--old-datadir", self.data]
        self.data, self.series = self.folder / "upgraded", to_series or self.series
        self._create_cluster()
        self._write_settings()
        new = ["--new-bindir", _program("postgres", self.series).parent, "--new-datadir", self.data]
        ports = ["--old-port", self.port, "--new-port", self.port]
        _run(self.folder, _program("pg_upgrade", self.series), "--username", SUPERUSER, "--no-sync", *old, *new, *ports)

    def _write_settings(self) -> None:
        settings = {**_SETTINGS, "port": self.port, "unix_socket_directories": self.folder, **self.settings}
        lines = ("{} = '{}'\n".format(name, str(value).replace("'", "''")) for name, value in settings.items())
        (self.data / "postgresql.conf").write_text("".join(lines))

    def _create_cluster(self) -> None:
        options = ["--auth-local=trust", "--auth-host=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"]
        _run(self.folder, _program("initdb", self.series), "--username", SUPERUSER, *options, self.data)

    def _initialise(self) -> None:
        self._create_cluster()
        self.start()
        self.create_user(CDC_USER, CDC_PASSWORD)

    def _copy(self, primary: "Postgres") -> None:
        options = ["--create-slot", "--slot", self.physical_slot, "--checkpoint=fast", "--no-sync", "--no-manifest"]
        _run(self.folder, _program("pg_basebackup"), "--dbname", primary._address(), *options, "--pgdata", self.data)
        self._start_standby(primary)

    def _address(self) -> str:
        return f"host={self.folder} port={self.port} user={SUPERUSER} dbname={SUPERUSER}"

    def _start_standby(self, primary: "Postgres") -> None:
        self.settings.pop("synchronized_standby_slots", None)
        (self.data / "postgresql.auto.conf").write_text("")
        (self.data / "standby.signal").touch()
        self.settings |= {"primary_conninfo": primary._address(), "primary_slot_name": self.physical_slot}
        self.start()
        self.wait_for_lsn(primary.lsn())

    def _certificate(self) -> dict[str, object]:
        self.authority = Authority()
        certificate, key = (Path(shutil.copy(file, self.folder)) for file in self.authority.issue())
        key.chmod(0o600)
        _hand_over(certificate, key)
        return {"ssl": "on", "ssl_cert_file": certificate, "ssl_key_file": key}

    def _shut_down(self, how: signal.Signals) -> None:
        for session in list(self._sessions):
            session.close()
        self.process.signal(how)
        self.process.wait()

    def _answers(self) -> bool:
        self.process.expect_running()
        try:
            return bool(self.root.scalar("SELECT true"))
        except psycopg.OperationalError:
            self.root.close()
            return False

    def _track(self, session: S) -> S:
        self._sessions.add(session)
        return session


class PostgresDatabase(PostgresSession):
    """A database, and a connection as its owner `cdc`, who then owns the tables too. `root` is a superuser's."""

    def __init__(self, server: Postgres, name: str) -> None:
        super().__init__(server, name, CDC_USER)
        self.server, self.name, self.url = server, name, server.url(name)
        self.root = server.connect(name, SUPERUSER)

    def topic(self, table: str, schema: str = "public") -> str:
        """The table's topic under `config_for`."""
        return f"{SOURCE}.{schema}.{table}"

    def connect(self) -> PostgresSession:
        """Another connection, for a second transaction or thread."""
        return self.server.connect(self.name)

    def drop(self) -> None:
        """Also ends the connections that use the database. Its slots go with it."""
        self.close()
        root = self.server.root

        def is_dropped() -> bool:
            root.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", self.name)
            try:
                root.execute(f"DROP DATABASE IF EXISTS {quote(self.name)} WITH (FORCE)")
            except psycopg.errors.ObjectInUse:
                return False
            return True

        wait_until(is_dropped, f"the slots of {self.name} to be released")
