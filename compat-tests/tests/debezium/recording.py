"""The cases in `debezium-cases/`, and records in a form in which recorded and served ones can be compared."""

import copy
import json
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from bson import DatetimeConversion, json_util
from bson.raw_bson import RawBSONDocument

from harness import Database, MongoDatabase, PostgresDatabase, Record

FOLDER = Path(__file__).parents[2] / "debezium-cases"
NAMES = {
    engine: sorted(case.name for case in (FOLDER / engine).iterdir()) for engine in ("mysql", "postgres", "mongodb")
}

_TIMES = ("ts_ms", "ts_us", "ts_ns")
_VOLATILE_IN_SOURCE = (*_TIMES, "version", "file", "pos", "gtid", "server_id", "lsn", "txId", "sequence")
_VOLATILE_IN_OPLOG = ("wallTime", "lsid", "txnNumber")


@dataclass
class Event:
    """A record. Its key and value have a `schema` and a `payload`, or else are plain text or null."""

    topic: str
    key: Any
    value: Any
    headers: list[tuple[str, str | None]]
    # The bytes that the partitioner hashes.
    key_text: str | None

    @classmethod
    def served(cls, record: Record) -> Self:
        key, value = _text(record.raw_key), _text(record.raw_value)
        headers = [(name, _text(raw)) for name, raw in record.headers]
        return cls(record.topic, _parsed(key), _parsed(value), headers, key)

    @property
    def payload(self) -> dict[str, Any]:
        """The value's fields, if it has any."""
        payload = self.value["payload"] if isinstance(self.value, dict) else None
        return payload if isinstance(payload, dict) else {}

    def rows(self) -> Iterator[dict[str, Any]]:
        """The rows in the value: `before` and `after`, or the whole of a flat one."""
        payload = self.payload
        images = [payload["before"], payload["after"]] if "after" in payload else [payload]
        yield from (image for image in images if image and isinstance(image, dict))

    def columns(self) -> Iterator[dict[str, Any]]:
        """The schemas of those rows' columns."""
        fields = self.value["schema"].get("fields", []) if self.payload else []
        images = [field.get("fields", []) for field in fields if field["field"] in ("before", "after")]
        for image in images or [fields]:
            yield from image

    def steady(self) -> Self:
        """A copy with only the type left of whatever differs from run to run."""
        event = copy.deepcopy(self)
        payload = event.payload
        _blur(payload, _TIMES)
        _blur(payload.get("source"), _VOLATILE_IN_SOURCE)
        if "ord" in payload.get("source", {}):
            _blur(payload["source"], _VOLATILE_IN_OPLOG)
            payload["source"]["ord"] = min(payload["source"]["ord"], 0)
        elif "thread" in payload.get("source", {}):
            # Debezium has no thread for a DDL statement, although the log does.
            payload["source"]["thread"] = None
        elif "source" in payload and payload["op"] == "r":
            # Debezium's snapshot takes a transaction number, and logweir's only reads.
            payload["source"]["txId"] = None
        _blur(payload.get("transaction"), ("id",))
        if event.topic == "shop.transaction":
            _blur(payload, ("id",))
            event.key_text = None
            _blur(event.key["payload"], ("id",))
            (payload["data_collections"] or []).sort(key=str)
        # Java 17 does not always give a float its shortest digits.
        floats = {column["field"] for column in event.columns() if column["type"] == "float"}
        for row in event.rows():
            row |= {name: struct.pack("f", float(row[name])).hex() for name in floats if row[name] is not None}
        return event


def _text(raw: bytes | None) -> str | None:
    return None if raw is None else raw.decode()


def _parsed(text: str | None) -> Any:
    return json.loads(text) if text and text.startswith('{"schema":') else text


def _key_text(line: str, key: Any) -> str | None:
    """The key as the line spells it."""
    if not isinstance(key, dict):
        return key and str(key)
    rest = line.partition(',"key":')[2]
    spelt = rest[: json.JSONDecoder().raw_decode(rest)[1]]
    schema = json.dumps(key["schema"], separators=(",", ":"), ensure_ascii=False)
    return spelt.replace('{"schema":"same"', '{"schema":' + schema, 1)


def _extended(fields: dict[str, Any]) -> Any:
    if "$bson" in fields:
        return RawBSONDocument(bytes.fromhex(fields["$bson"]))
    return json_util.object_hook(fields, json_util.JSONOptions(datetime_conversion=DatetimeConversion.DATETIME_AUTO))


def _blur(fields: dict[str, Any] | None, names: tuple[str, ...]) -> None:
    if fields:
        fields |= {name: type(fields[name]).__name__ for name in names if name in fields}


class Case:
    def __init__(self, engine: str, name: str) -> None:
        self.folder = FOLDER / engine / name
        self.database = f"c_{name}"
        connector = self.folder / "connector.json"
        self.properties: dict[str, str] = json.loads(connector.read_bytes()) if connector.exists() else {}

    def run(
        self, script: str, database: Database | PostgresDatabase, before_ddl: Callable[[], None] = lambda: None
    ) -> None:
        lines = (self.folder / script).read_text(encoding="utf-8").split("\n")
        sql = "\n".join(line for line in lines if not line.startswith("--"))
        with database.connect() as session:
            for statement in filter(str.strip, re.split(r";$", sql, flags=re.MULTILINE)):
                if statement.split()[0] in ("CREATE", "ALTER", "DROP"):
                    before_ddl()
                session.execute(statement.strip())

    def run_commands(self, script: str, database: MongoDatabase, after_each: Callable[[], None] = lambda: None) -> None:
        """`after_each` is not called inside a transaction."""
        lines = (self.folder / script).read_text(encoding="utf-8").split("\n")
        client = database.server.client
        with client.start_session() as session:
            controls: dict[str, Callable[[], object]] = {
                "BEGIN": session.start_transaction,
                "COMMIT": session.commit_transaction,
                "ABORT": session.abort_transaction,
            }
            for line in (line for line in lines if line and not line.startswith("//")):
                command = json.loads(line, object_hook=_extended)
                if isinstance(command, str):
                    controls[command]()
                else:
                    client[command.pop("$db", database.name)].command(command, session=session)
                if not session.in_transaction:
                    after_each()

    def recorded(self) -> list[Event]:
        events = []
        schemas: dict[tuple[str, str], Any] = {}
        for line in (self.folder / "expected.jsonl").read_bytes().splitlines():
            record = json.loads(line)
            for side in (side for side in ("key", "value") if isinstance(record[side], dict)):
                if record[side]["schema"] != "same":
                    schemas[record["topic"], side] = record[side]["schema"]
                record[side]["schema"] = copy.deepcopy(schemas[record["topic"], side])
            headers = [(name, text) for name, text in record["headers"] if not name.startswith("__debezium.context.")]
            key_text = _key_text(line.decode(), record["key"])
            events.append(Event(record["topic"], record["key"], record["value"], headers, key_text))
        return events
