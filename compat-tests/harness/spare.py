"""Servers that tests may purge, reset, restart and replicate. Starting one is slow, so tests take turns on them."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import pymysql
import pytest

from harness import Database, Server


def reset_log(server: Server) -> None:
    """Deletes the binlog and forgets every GTID."""
    renamed = not server.is_mariadb and not str(server.root.scalar("SELECT VERSION()")).startswith("8.0")
    server.root.execute("RESET BINARY LOGS AND GTIDS" if renamed else "RESET MASTER")


def _wipe(server: Server) -> None:
    if not server.process.running:
        server.start()
    root = server.root
    root.execute("STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF")
    for row in root.query("SELECT id AS id FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'"):
        with suppress(pymysql.OperationalError):
            root.execute("KILL %s", row["id"])
    for row in root.query("XA RECOVER"):
        root.execute("XA ROLLBACK %s", row["data"])
    for row in root.query("SELECT schema_name AS name FROM information_schema.schemata WHERE schema_name LIKE 'app%'"):
        server.database(row["name"]).drop()
    reset_log(server)
    if server.is_mariadb:
        root.execute("SET GLOBAL gtid_slave_pos = ''")


@pytest.fixture(scope="session")
def spare_servers() -> Iterator[dict[tuple[str, str], Server]]:
    servers: dict[tuple[str, str], Server] = {}
    yield servers
    for server in servers.values():
        server.close()


@pytest.fixture
def spare(spare_servers: dict[tuple[str, str], Server]) -> Callable[..., Server]:
    """`spare(flavor, role)` has no data and an empty log. The roles are `first`, `second` and `no-gtids`."""

    def take(flavor: str, role: str = "first") -> Server:
        if (flavor, role) in spare_servers:
            _wipe(spare_servers[flavor, role])
        else:
            settings = {"server_id": 102 if role == "second" else 101}
            spare_servers[flavor, role] = Server(flavor, settings, gtids=role != "no-gtids")
        return spare_servers[flavor, role]

    return take


@pytest.fixture
def spare_db(spare: Callable[..., Server], flavor: str) -> Database:
    return spare(flavor).create_database()


@pytest.fixture
def no_gtids_db(spare: Callable[..., Server]) -> Database:
    return spare("mysql", "no-gtids").create_database()
