"""logweir beside Debezium and a bare reader of the log, on the same data in the same run."""

import itertools
import struct
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from bench import capture, mongodb, postgres
from bench.clients import paced_inserts
from bench.datasets import Datasets, Log
from bench.debezium import NO_SNAPSHOT, Debezium, Properties, from_gtids
from bench.figures import Figure, cost, percentile
from harness import Database, Gateway, PostgresDatabase, wait_until

_COM_BINLOG_DUMP, _NON_BLOCKING = 0x12, 1

# The label of a ratio's bar in the chart, and the least that it should be.
Goal = tuple[str, int] | None
# For the rate, the memory and the CPU time.
Goals = tuple[Goal, Goal, Goal]
_NO_GOALS: Goals = (None, None, None)


def _backlog_goals(engine: str, rate: int) -> Goals:
    return (f"{engine}: backlog, records/s", rate), (f"{engine}: peak memory", 4), (f"{engine}: CPU seconds", 12)


def _snapshot_goals(engine: str) -> Goals:
    return (f"{engine}: snapshot, rows/s", 8), None, None


def _row_store_goals(label: str) -> Goals:
    return (f"{label}, records/s", 4), None, None


def _beside(ours: Figure, theirs: float, goal: Goal, lower_is_better: bool = False) -> list[Figure]:
    times = theirs / ours.value if lower_is_better else ours.value / theirs
    name = "  Debezium's, times logweir's" if lower_is_better else "  logweir's, times Debezium's"
    ratio = Figure(name, times, f"≥ {goal[1]}", goal[0]) if goal else Figure(name, times)
    return [replace(ours, goal=""), Figure("  Debezium", theirs), ratio]


def _throughput(ours: list[Figure], start: Callable[[], Debezium], records: int, goals: Goals) -> list[Figure]:
    with start() as debezium:
        rate, (memory, cpu) = debezium.rate(records), cost(debezium)
    return [
        *_beside(ours[0], rate, goals[0]),
        *_beside(ours[1], memory.value, goals[1], lower_is_better=True),
        *_beside(ours[2], cpu.value, goals[2], lower_is_better=True),
    ]


def _stream(
    log: Log, output: str = "json", converter: Properties | None = None, goals: Goals = _NO_GOALS
) -> list[Figure]:
    ours = capture.into_kcat(log.config(output), log.topic, log.records, "", "", log.bucket)
    properties = from_gtids(log.start) | (converter or {})
    figures = _throughput(ours, lambda: Debezium(log.database, properties), log.records, goals)
    return [*figures, Figure("Records/s into a bare socket", log.records / _bare_socket_seconds(log))]


def _bare_socket_seconds(log: Log) -> float:
    """How long MySQL takes to send its whole log to a socket that decodes nothing."""
    with log.database.connect() as session:
        session.execute("SET @source_binlog_checksum = 'CRC32'")
        began, buffer = time.monotonic(), bytearray(1 << 20)
        request = struct.pack("<BIHI", _COM_BINLOG_DUMP, 4, _NON_BLOCKING, 5401)
        raw = session.connection._sock  # type: ignore[attr-defined]
        raw.sendall(struct.pack("<I", len(request)) + request)
        while raw.recv_into(buffer):
            pass
        return time.monotonic() - began


def versus_backlog(data: Datasets) -> list[Figure]:
    """the backlog, beside Debezium"""
    return _stream(data.backlog, goals=_backlog_goals("MySQL", 10))


def versus_connect_json(data: Datasets) -> list[Figure]:
    """the backlog as JSON with schemas, beside Debezium"""
    return _stream(data.backlog, "connect-json", {"converter.schemas.enable": "true"})


def versus_avro(data: Datasets) -> list[Figure]:
    """the backlog as Avro, beside Debezium"""
    with Gateway({}).start() as registry:
        return _stream(data.backlog, "avro", {"converter.schema.registry.url": f"http://{registry.admin}"})


def versus_single_rows(data: Datasets) -> list[Figure]:
    """a backlog of single-row transactions, beside Debezium"""
    return _stream(data.single_rows)


def versus_wide(data: Datasets) -> list[Figure]:
    """a backlog of inserts into 50 columns, beside Debezium"""
    return _stream(data.wide)


def versus_children(data: Datasets) -> list[Figure]:
    """the backlog on a table with a cascading foreign key, beside Debezium"""
    return _stream(data.backlog_of_children, goals=_row_store_goals("MySQL: cascading keys"))


def versus_snapshot(data: Datasets) -> list[Figure]:
    """the first snapshot, beside Debezium"""
    log = data.inserts
    return _throughput(
        capture.snapshot(data), lambda: Debezium(log.database, {}), log.records, _snapshot_goals("MySQL")
    )


def versus_latency(data: Datasets) -> list[Figure]:
    """latency at 1,000 commits a second, beside Debezium"""
    readers = "SELECT COUNT(*) FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'"
    ours = capture.latency(data)
    wait_until(lambda: not data.idle.scalar(readers), "the gateway's connection to end")
    return _latency(data, ours, data.idle, NO_SNAPSHOT, readers)


def pg_versus_backlog(data: Datasets) -> list[Figure]:
    """the backlog from PostgreSQL, beside Debezium"""
    log, ours = postgres.backlog_log(data), postgres.pg_backlog(data)
    properties = NO_SNAPSHOT | {"slot.name": log.new_slot()}
    goals = _backlog_goals("PostgreSQL", 4)
    return [*_throughput(ours, lambda: Debezium(log.database, properties), log.records, goals), *ours[3:]]


def pg_versus_large(data: Datasets) -> list[Figure]:
    """a backlog in which one row in 20 has a large value, beside Debezium, which leaves unchanged ones out"""
    return _pg_stream(postgres.large_backlog_log(data, 20, 250_000), {}, _row_store_goals("PostgreSQL: large values"))


def pg_versus_all_large(data: Datasets) -> list[Figure]:
    """the same with a tenth of the rows, which all have one"""
    return _pg_stream(postgres.large_backlog_log(data, 1, 25_000), {}, _NO_GOALS)


def pg_versus_old_rows(data: Datasets) -> list[Figure]:
    """the backlog from PostgreSQL with `before: full`, beside Debezium, which has no old rows"""
    return _pg_stream(postgres.backlog_log(data), {"before": "full"}, _row_store_goals("PostgreSQL: old rows"))


def _pg_stream(log: postgres.Log, keys: dict[str, object], goals: Goals) -> list[Figure]:
    properties = NO_SNAPSHOT | {"slot.name": log.new_slot()}
    return _throughput(log.stream("", keys), lambda: Debezium(log.database, properties), log.records, goals)


def pg_versus_snapshot(data: Datasets) -> list[Figure]:
    """the first snapshot of a PostgreSQL table, beside Debezium"""
    log, ours = postgres.inserts_log(data), postgres.pg_snapshot(data)
    properties: Properties = {"slot.name": postgres.unused_slot_name()}
    return _throughput(ours, lambda: Debezium(log.database, properties), log.records, _snapshot_goals("PostgreSQL"))


def pg_versus_latency(data: Datasets) -> list[Figure]:
    """latency on PostgreSQL at 1,000 commits a second, beside Debezium"""
    ours, log = postgres.pg_latency(data), postgres.empty_log(data)
    readers = "SELECT COUNT(*) FROM pg_replication_slots WHERE active"
    return _latency(data, ours, log.database, NO_SNAPSHOT | {"slot.name": log.new_slot()}, readers)


def mongo_versus_backlog(data: Datasets) -> list[Figure]:
    """the backlog from MongoDB, beside Debezium"""
    log, ours = mongodb.backlog_log(data), mongodb.mongo_backlog(data)
    properties = NO_SNAPSHOT | {"capture.start.op.time": log.start.time << 32 | log.start.inc}
    goals: Goals = (("MongoDB: backlog, records/s", 4), None, None)
    return [*_throughput(ours, lambda: Debezium(log.database, properties), log.records, goals), *ours[3:]]


def mongo_versus_snapshot(data: Datasets) -> list[Figure]:
    """the first snapshot of a MongoDB collection, beside Debezium"""
    log = mongodb.backlog_log(data)
    return _throughput(mongodb.mongo_snapshot(data), lambda: Debezium(log.database, {}), log.documents, _NO_GOALS)


def _latency(
    data: Datasets, ours: list[Figure], database: Database | PostgresDatabase, properties: Properties, readers: str
) -> list[Figure]:
    """`readers` counts the connections that stream the log."""
    rows = data.scaled(10_000, 10)
    sent: list[float] = []
    with Debezium(database, properties) as debezium, ThreadPoolExecutor(1) as pool:
        wait_until(lambda: database.scalar(readers) or not debezium.process.running, "Debezium to stream")
        writer = pool.submit(paced_inserts, database, "t", lambda done: done < 2 * rows, sent)
        arrivals = itertools.chain.from_iterable([at] * count for at, count in debezium.batches())
        arrived = list(itertools.islice(arrivals, 2 * rows))
        writer.result()
    samples = [(end - start) * 1000 for start, end in zip(sent, arrived, strict=True)][rows:]
    engine = "PostgreSQL" if isinstance(database, PostgresDatabase) else "MySQL"
    return [
        *_beside(ours[0], percentile(samples, 50), None, lower_is_better=True),
        *_beside(ours[1], percentile(samples, 99), (f"{engine}: p99 latency", 2), lower_is_better=True),
    ]


WORKLOADS = [
    versus_backlog,
    versus_connect_json,
    versus_avro,
    versus_single_rows,
    versus_wide,
    versus_children,
    versus_snapshot,
    versus_latency,
    pg_versus_backlog,
    pg_versus_large,
    pg_versus_all_large,
    pg_versus_old_rows,
    pg_versus_snapshot,
    pg_versus_latency,
    mongo_versus_backlog,
    mongo_versus_snapshot,
]
