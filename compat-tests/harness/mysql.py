"""A real MySQL or MariaDB server on a free loopback port, and a database in it."""

import contextlib
import itertools
import os
import shutil
import urllib.parse
import weakref
from collections.abc import Sequence
from typing import TypeVar

import pymysql

from harness import mysqld
from harness.process import LOOPBACK, Child, free_port, scratch_folder
from harness.resource import Resource
from harness.session import Session, quote
from harness.tls import Authority
from harness.waiting import wait_until

S = TypeVar("S", bound=Session)

FLAVORS = ("mysql", "mariadb")
SOURCE = "shop"
CDC_USER = "cdc"
CDC_PASSWORD = "weir-s3cret-pw"
# All that a managed service such as RDS is sure to give.
CDC_GRANTS = ("SELECT", "LOCK TABLES", "REPLICATION SLAVE", "REPLICATION CLIENT")

_replica_ids = itertools.count(2)
_database_numbers = itertools.count(1)


class Server(Resource):
    """A started server. `settings` override those in `mysqld.py`, and may be changed before a restart."""

    def __init__(
        self, flavor: str = "mysql", settings: mysqld.Settings | None = None, gtids: bool = True, tls: bool = False
    ) -> None:
        """`gtids=False` applies to MySQL. `tls` gives the server a certificate from `self.authority`."""
        self.flavor = flavor
        self.is_mariadb = flavor == "mariadb"
        self._tool = flavor if self.is_mariadb else f"mysql-{os.environ.get('LOGWEIR_MYSQL', '8.4')}"
        self.folder = scratch_folder(flavor)
        self.data = self.folder / "data"
        self.log_file = self.folder / "server.log"
        self.socket = self.folder / "socket"
        self.port = free_port()
        self.settings: dict[str, object] = {}
        if not gtids and not self.is_mariadb:
            self.settings |= {"gtid_mode": "OFF", "enforce_gtid_consistency": "OFF"}
        if tls:
            self.authority = Authority()
            certificate, key = self.authority.issue()
            self.settings |= {"ssl_ca": self.authority.certificate, "ssl_cert": certificate, "ssl_key": key}
        self.settings |= settings or {}
        self._sessions: weakref.WeakSet[Session] = weakref.WeakSet()
        self.root = self.connect()
        mysqld.copy_initial_data(self._tool, self.data, self.settings)
        self.start()
        self.create_user(CDC_USER, CDC_PASSWORD)

    def start(self) -> None:
        places = {"port": self.port, "socket": self.socket, "tmpdir": self.folder, "pid_file": self.folder / "pid"}
        self.process = Child(mysqld.command(self._tool, self.data, places | self.settings), self.log_file)
        wait_until(self._answers, f"{self.flavor} to start")

    def stop(self) -> None:
        self._close_sessions()
        self.process.stop()

    def kill(self) -> None:
        self.process.kill()
        self._close_sessions()

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def connect(self, database: str | None = None) -> Session:
        """Another connection as root. It opens again by itself after the server restarts."""
        return self._track(Session(self.socket, database))

    def create_user(self, name: str, password: str, grants: Sequence[str] = CDC_GRANTS) -> None:
        """The account stays out of the log, and so on this server only."""
        with self.connect() as session:
            session.execute("SET sql_log_bin = 0; CREATE USER %s@'%%' IDENTIFIED BY %s", name, password)
            if grants:
                session.execute(f"GRANT {', '.join(grants)} ON *.* TO %s@'%%'", name)

    def create_database(self, name: str | None = None) -> "Database":
        name = name or f"app{next(_database_numbers)}"
        self.root.execute(f"CREATE DATABASE {quote(name)}")
        return self.database(name)

    def database(self, name: str) -> "Database":
        """A database that exists, such as a replica's copy."""
        return self._track(Database(self, name))

    def url(
        self, database: str = "", user: str = CDC_USER, password: str = CDC_PASSWORD, port: int | None = None
    ) -> str:
        """A source's `url`. Give `port` to go through a proxy."""
        user, password, database = (urllib.parse.quote(part, safe="") for part in (user, password, database))
        return f"mysql://{user}:{password}@{LOOPBACK}:{port or self.port}/{database}"

    def gtids(self) -> str:
        """Everything that the server has logged, as a GTID set (MySQL) or position (MariaDB)."""
        variable = "gtid_binlog_pos" if self.is_mariadb else "gtid_executed"
        return str(self.root.scalar(f"SELECT @@GLOBAL.{variable}")).replace("\n", "")

    def replicate_from(self, primary: "Server") -> None:
        """Follows `primary` by GTID. A new server starts at the beginning of its log."""
        self.root.execute("SET GLOBAL read_only = ON; SET GLOBAL server_id = %s", self._replica_id())
        if self.is_mariadb:
            change = "MASTER TO MASTER_HOST=%s, MASTER_PORT=%s, MASTER_USER=%s, MASTER_PASSWORD=%s"
            change += ", MASTER_USE_GTID=current_pos, MASTER_CONNECT_RETRY=1"
        else:
            change = "REPLICATION SOURCE TO SOURCE_HOST=%s, SOURCE_PORT=%s, SOURCE_USER=%s, SOURCE_PASSWORD=%s"
            change += ", SOURCE_AUTO_POSITION=1, GET_SOURCE_PUBLIC_KEY=1, SOURCE_CONNECT_RETRY=1"
        self.root.execute(f"CHANGE {change}; START REPLICA", LOOPBACK, primary.port, CDC_USER, CDC_PASSWORD)

    def wait_for_gtids(self, gtids: str) -> None:
        """Waits until this replica has applied `gtids`, as the primary's `gtids()` gave them."""
        function = "MASTER_GTID_WAIT" if self.is_mariadb else "WAIT_FOR_EXECUTED_GTID_SET"
        wait_until(
            lambda: self.root.scalar(f"SELECT {function}(%s, 1)", gtids) == 0,
            lambda: f"the replica to apply {gtids}: {self.root.query('SHOW REPLICA STATUS')}",
        )

    def promote(self) -> None:
        """Stops replicating, at whatever has been applied, and takes writes."""
        self.root.execute("STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF")

    def purge_logs(self) -> None:
        """Starts a new log file and deletes all earlier ones. The server keeps any that a reader has open."""
        self.root.execute("FLUSH BINARY LOGS")
        newest = self.root.query("SHOW BINARY LOGS")[-1]["Log_name"]

        def purged() -> bool:
            self.root.execute("PURGE BINARY LOGS TO %s", newest)
            return bool(self.root.query("SHOW BINARY LOGS")[0]["Log_name"] == newest)

        wait_until(purged, "the old log files to be released")

    def _replica_id(self) -> object:
        return self.settings.setdefault("server_id", next(_replica_ids))

    def _answers(self) -> bool:
        self.process.expect_running()
        try:
            self.root.execute("DO 1")
        except pymysql.OperationalError:
            self.root.close()
            return False
        return True

    def _track(self, session: S) -> S:
        self._sessions.add(session)
        return session

    def _close_sessions(self) -> None:
        for session in list(self._sessions):
            session.close()


class Database(Session):
    """A database, and a connection as root that uses it."""

    def __init__(self, server: Server, name: str) -> None:
        super().__init__(server.socket, name)
        self.server = server
        self.name = name
        self.url = server.url(name)

    def topic(self, table: str) -> str:
        """The table's topic under `config_for`."""
        return f"{SOURCE}.{self.name}.{table}"

    def connect(self) -> Session:
        """Another connection, for a second transaction or thread."""
        return self.server.connect(self.name)

    def drop(self) -> None:
        """Also ends the connections that use the database, since an open transaction would block the drop."""
        self.close()
        root = self.server.root
        for row in root.query("SELECT id AS id FROM information_schema.processlist WHERE db = %s", self.name):
            with contextlib.suppress(pymysql.OperationalError):
                root.execute("KILL %s", row["id"])
        root.execute(f"DROP DATABASE IF EXISTS {quote(self.name)}")
