"""The workloads on MongoDB."""

import os
import sys
import time
from dataclasses import dataclass
from functools import cache

from bson import Timestamp
from bson.raw_bson import DEFAULT_RAW_BSON_OPTIONS

from bench.capture import MEMORY_GOAL, into_kcat
from bench.datasets import STATEMENT_ROWS, Datasets
from bench.figures import Figure
from harness import MongoDatabase, ReplicaSet, config_for


@dataclass(frozen=True)
class Log:
    """Collection `t`, whose `changes` from `start` on make `records` records, and leave `documents`."""

    database: MongoDatabase
    start: Timestamp
    changes: int
    records: int
    documents: int


@cache
def backlog_log(data: Datasets) -> Log:
    """The mix of the other databases' backlogs, at a quarter of their size."""
    print("loading the backlog into MongoDB", file=sys.stderr)
    database = data.stack.enter_context(ReplicaSet("--oplogSize=2000")).create_database("bench")
    last, deletes = database.server.time(), data.scaled(62_000, STATEMENT_ROWS)
    for first in range(0, 4 * deletes, STATEMENT_ROWS):
        ids = range(first, first + STATEMENT_ROWS)
        database["t"].insert_many(
            {"_id": id_, "k": id_, "c": os.urandom(60).hex(), "pad": os.urandom(30).hex()} for id_ in ids
        )
    for first in range(0, 3 * deletes, STATEMENT_ROWS):
        chosen = {"_id": {"$gte": first, "$lt": first + STATEMENT_ROWS}}
        if first < 2 * deletes:
            database["t"].update_many(chosen, {"$inc": {"k": 1}, "$set": {"c": os.urandom(60).hex()}})
        else:
            database["t"].delete_many(chosen)
    return Log(database, Timestamp(last.time, last.inc + 1), 7 * deletes, 8 * deletes, 3 * deletes)


def _bare_stream_seconds(log: Log) -> float:
    """How long the server takes to send the log as a change stream, in its largest batches, with no look-up."""
    database, began = log.database.handle, time.monotonic()
    with database.client.start_session() as session:
        stream = [{"$changeStream": {"startAtOperationTime": log.start}}]
        cursor = database.command("aggregate", 1, pipeline=stream, cursor={"batchSize": 0}, session=session)["cursor"]
        more, left = {"getMore": cursor["id"], "collection": "$cmd.aggregate", "maxTimeMS": 1}, log.changes
        while left > 0:
            batch = database.command(more, session=session, codec_options=DEFAULT_RAW_BSON_OPTIONS)["cursor"]
            left -= batch.raw.count(b"operationType")
    return time.monotonic() - began


def mongo_backlog(data: Datasets) -> list[Figure]:
    """the backlog from MongoDB into kcat, and into a bare change stream"""
    log = backlog_log(data)
    bare = log.records / _bare_stream_seconds(log)
    config = config_for(log.database, snapshot="never", start=f"{log.start.time}:{log.start.inc}")
    ours = into_kcat(config, log.database.topic("t"), log.records, "", MEMORY_GOAL)
    share = Figure("logweir's, of the bare stream's rate, %", 100 * ours[0].value / bare)
    return [*ours, Figure("Records/s of a bare change stream", bare), share]


def mongo_snapshot(data: Datasets) -> list[Figure]:
    """the first snapshot of a MongoDB collection, into kcat"""
    log = backlog_log(data)
    return into_kcat(config_for(log.database), log.database.topic("t"), log.documents, "", "")
