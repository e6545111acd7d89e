"""What the tests of MongoDB share."""

import json
import random
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import bson
from bson import DatetimeConversion, json_util

from harness import Gateway, MongoDatabase, Record

_EXTENDED = json_util.JSONOptions(datetime_conversion=DatetimeConversion.DATETIME_AUTO)


def parsed(text: str) -> Any:
    return json_util.loads(text, json_options=_EXTENDED)


def folded(records: Iterable[Record]) -> list[bytes]:
    """The documents that are left, as sorted BSON, so that types and the order of fields count."""
    last = {record.raw_key: record.after for record in records}
    return sorted(bson.encode(parsed(text)) for text in last.values() if text is not None)


def await_equal(gateway: Gateway, database: MongoDatabase, collection: str) -> list[Record]:
    """Reads until the topic, folded by key, equals the collection."""
    expected = sorted(map(bson.encode, database[collection].find()))
    gateway.catch_up(database.server)
    with gateway.reader(database.topic(collection)) as reader:
        reader.to_end()
        return reader.until(lambda records: folded(records) == expected, f"the {len(expected)} documents")


def audit(gateway: Gateway) -> dict[str, str]:
    """The outcome for each collection, by its own name."""
    tables = json.loads(gateway.cli("audit", "shop", "--json", check=False).stdout)["tables"]
    return {table["table"].partition(".")[2]: table["outcome"] for table in tables}


class Counting:
    """Inside a `with` block a thread raises `n` in the documents with these ids, some of them in transactions."""

    def __init__(self, database: MongoDatabase, collection: str, ids: list[Any]) -> None:
        self.count = 0
        self._database, self._collection, self._ids = database, database[collection], ids
        self._random, self._stopping = random.Random(1), threading.Event()

    def __enter__(self) -> Self:
        self._stopping.clear()
        self._pool = ThreadPoolExecutor(1)
        self._writer = self._pool.submit(self._write)
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._pool.shutdown()
        self._writer.result()

    def _write(self) -> None:
        with self._database.server.client.start_session() as session:
            while not self._stopping.wait(0.002):
                ids = self._random.choices(self._ids, k=self._random.choice([1, 1, 4]))

                def raise_all(session: Any, ids: list[Any] = ids) -> None:
                    for id_ in ids:
                        self._collection.update_one({"_id": id_}, {"$inc": {"n": 1}}, session=session)

                raise_all(session) if len(ids) == 1 else session.with_transaction(raise_all)
                self.count += len(ids)


def assert_counted(records: Iterable[Record]) -> None:
    """Each update has the document that it made, none is missing, and no read is out of date."""
    counts: dict[bytes | None, int] = {}
    for record in records:
        count = json.loads(record.after)["n"]
        if record.op == "u":
            assert json.loads(record.value["updateDescription"]["updatedFields"]) == {"n": count}
        assert counts.get(record.raw_key, count - (record.op == "u")) == count - (record.op == "u"), record
        counts[record.raw_key] = count
