"""Other readers of a PostgreSQL server, and copies of a deployment."""

import contextlib
import copy
import shutil
from collections.abc import Callable, Iterator
from typing import Any

import psycopg

from harness import Gateway, Postgres, PostgresDatabase, lsn_number, wait_until

CREATE_SLOT = "SELECT pg_create_logical_replication_slot(%s, 'pgoutput')"


def wait_for_release(server: Postgres, slot: str) -> None:
    wait_until(lambda: not server.slots()[slot]["active"], "the slot to be released")


def stop_and_release(gateway: Gateway, server: Postgres) -> str:
    slot = str(gateway.status()["slot"])
    gateway.stop()
    wait_for_release(server, slot)
    return slot


def confirmed(server: Postgres, slot: str) -> int:
    return lsn_number(server.slots()[slot]["confirmed_flush_lsn"])


def wait_for_confirmation(gateway: Gateway, server: Postgres) -> None:
    """Waits until the gateway's slot has been told of all that the server has logged."""
    end, slot = lsn_number(server.lsn()), gateway.status()["slot"]
    wait_until(lambda: confirmed(server, slot) >= end, "the slot to advance")


def slots_of(db: PostgresDatabase) -> set[str]:
    return {name for name, slot in db.server.slots().items() if slot["database"] == db.name}


def publications_of(db: PostgresDatabase) -> set[str]:
    return {row["pubname"] for row in db.query("SELECT pubname FROM pg_publication")}


def connector_of(db: PostgresDatabase) -> dict[str, Any]:
    """Gives the table `t` a stopped connector's slot and publication, and returns the keys that name them."""
    db.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); CREATE PUBLICATION dbz FOR TABLE t")
    db.execute(CREATE_SLOT, slot := f"dbz_{db.name}")
    return {"slot": {"name": slot}, "publication": {"name": "dbz"}}


@contextlib.contextmanager
def reading(db: PostgresDatabase, slot: str, publication: str = "dbz") -> Iterator[None]:
    """Holds the slot as a connector does, and confirms nothing."""
    with psycopg.connect(db.url, replication="database", autocommit=True) as connection:
        options = f"proto_version '1', publication_names '{publication}'"
        connection.pgconn.send_query(f"START_REPLICATION SLOT {slot} LOGICAL 0/0 ({options})".encode())
        wait_until(lambda: db.server.slots()[slot]["active"], "the connector to hold its slot")
        try:
            yield
        finally:
            connection.close()
    wait_for_release(db.server, slot)


def copy_of(gateway: Gateway, make_gateway: Callable[..., Gateway]) -> Gateway:
    """A gateway on a copy of this one's bucket, not yet started."""
    twin = make_gateway({"sources": copy.deepcopy(gateway.config["sources"])})
    shutil.copytree(gateway.storage, twin.storage)
    return twin


def ids(gateway: Gateway, db: PostgresDatabase, count: int) -> list[int]:
    return [record.key["id"] for record in gateway.read(db.topic("t"), count)]
