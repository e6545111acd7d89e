"""The workloads on PostgreSQL."""

import itertools
import select
import socket
import sys
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from typing import Any

import psycopg

from bench.capture import MEMORY_GOAL, into_kcat, latency_of
from bench.datasets import COLUMNS, STATEMENT_ROWS, Datasets, id_ranges
from bench.figures import Figure
from harness import Postgres, PostgresDatabase, config_for

_HEX = "encode(sha512(gen_random_uuid()::text::bytea), 'hex')"
_SETTINGS = {"shared_buffers": "1GB", "max_wal_size": "16GB", "autovacuum": "off"}
_END = "the end of the benchmark's log"
_slot_numbers = itertools.count()


def unused_slot_name() -> str:
    return f"run{next(_slot_numbers)}"


@dataclass(frozen=True)
class Log:
    """Table `t`, whose changes after the slot `start` make `records` records."""

    database: PostgresDatabase
    records: int

    def new_slot(self) -> str:
        name = unused_slot_name()
        self.database.execute("SELECT pg_copy_logical_replication_slot('start', %s)", name)
        return name

    def stream(self, memory_goal: str, keys: dict[str, Any] | None = None, **slot: object) -> list[Figure]:
        """`keys` are further keys of the source."""
        slot |= {"name": self.new_slot()}
        publication = {"name": "bench", "mode": "existing"}
        config = config_for(self.database, snapshot="never", slot=slot, publication=publication, **(keys or {}))
        return into_kcat(config, self.database.topic("t"), self.records, "", memory_goal)


def _load(data: Datasets, purpose: str, write: Callable[[PostgresDatabase], int]) -> Log:
    print(f"loading {purpose} into PostgreSQL", file=sys.stderr)
    database = data.stack.enter_context(Postgres(_SETTINGS)).create_database("bench")
    database.execute(f"CREATE TABLE t {COLUMNS}; CREATE PUBLICATION bench FOR TABLE t")
    database.execute("SELECT pg_create_logical_replication_slot('start', 'pgoutput')")
    records = write(database)
    database.execute("SELECT pg_logical_emit_message(true, 'bench', %s::text)", _END)
    return Log(database, records)


def _insert(database: PostgresDatabase, rows: int, rows_per_transaction: int = STATEMENT_ROWS) -> int:
    values = f"id, random() * 1000000, left({_HEX}, 120), left({_HEX}, 60)"
    for first in range(0, rows, rows_per_transaction):
        last = first + rows_per_transaction - 1
        database.execute(f"INSERT INTO t SELECT {values} FROM generate_series({first}, {last}) id")
    return rows


def _write_backlog(database: PostgresDatabase, deletes: int) -> int:
    _insert(database, 4 * deletes)
    for ids in id_ranges(0, 2 * deletes):
        database.execute(f"UPDATE t SET k = k + 1, c = left({_HEX}, 120) WHERE {ids}")
    for ids in id_ranges(2 * deletes, deletes):
        database.execute(f"DELETE FROM t WHERE {ids}")
    return 8 * deletes


@cache
def backlog_log(data: Datasets) -> Log:
    return _load(data, "the backlog", lambda database: _write_backlog(database, data.scaled(250_000, STATEMENT_ROWS)))


@cache
def large_backlog_log(data: Datasets, one_row_in: int, deletes: int) -> Log:
    """A backlog in which some rows have a value of 4,096 bytes out of line, which the updates leave alone."""

    def write(database: PostgresDatabase) -> int:
        body = f"CASE WHEN random() * {one_row_in} < 1 THEN {' || '.join([_HEX] * 32)} END"
        database.execute(f"ALTER TABLE t ADD body TEXT; ALTER TABLE t ALTER body SET DEFAULT {body}")
        return _write_backlog(database, data.scaled(deletes, STATEMENT_ROWS))

    return _load(data, "a backlog with large values", write)


@cache
def inserts_log(data: Datasets) -> Log:
    return _load(data, "inserts", lambda database: _insert(database, data.scaled(1_000_000, STATEMENT_ROWS)))


@cache
def _transaction(data: Datasets) -> Log:
    rows = data.scaled(10_000_000, STATEMENT_ROWS)
    return _load(data, "one large transaction", lambda database: _insert(database, rows, rows))


def empty_log(data: Datasets) -> Log:
    return _load(data, "an empty table", lambda _: 0)


def _bare_socket_seconds(log: Log) -> float:
    """How long the walsender takes to send the log to a socket that decodes nothing."""
    options = "proto_version '1', publication_names 'bench', messages 'true'"
    command = f"START_REPLICATION SLOT {log.new_slot()} LOGICAL 0/0 ({options})"
    with closing(psycopg.connect(f"{log.database.url}?replication=database", autocommit=True)) as connection:
        began, buffer, end = time.monotonic(), bytearray(1 << 20), _END.encode()
        connection.pgconn.send_query(command.encode())
        with socket.fromfd(connection.pgconn.socket, socket.AF_INET, socket.SOCK_STREAM) as raw:
            tail = b""
            while end not in tail:
                assert select.select([raw], [], [], 60)[0], "the walsender has gone silent"
                size = raw.recv_into(buffer)
                tail = tail[-len(end) :] + buffer[max(0, size - 256) : size]
                # The walsender is slowed by waking its reader for every row.
                time.sleep(0.001)
        return time.monotonic() - began


def pg_backlog(data: Datasets) -> list[Figure]:
    """the backlog from PostgreSQL into kcat, and into a bare socket"""
    log = backlog_log(data)
    bare = log.records / _bare_socket_seconds(log)
    streamed = log.stream("", catch_up_bytes=0)[0].value
    return [
        *log.stream(MEMORY_GOAL),
        Figure("Records/s into a bare socket", bare),
        Figure("Records/s by streaming alone", streamed),
        Figure("That, of the bare socket's rate, %", 100 * streamed / bare, "≥ 85"),
    ]


def pg_latency(data: Datasets) -> list[Figure]:
    """from INSERT on PostgreSQL to the event's arrival, at 1,000 rows a second"""
    return latency_of(data, empty_log(data).database, "")


def pg_snapshot(data: Datasets) -> list[Figure]:
    """the first snapshot of a PostgreSQL table, into kcat"""
    log = inserts_log(data)
    config = config_for(log.database, slot={"name": unused_slot_name()})
    return into_kcat(config, log.database.topic("t"), log.records, "≥ 500,000", "")


def pg_transaction(data: Datasets) -> list[Figure]:
    """one PostgreSQL transaction of 10 million rows, into kcat"""
    return _transaction(data).stream(MEMORY_GOAL)
