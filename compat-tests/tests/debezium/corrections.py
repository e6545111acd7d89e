"""Where a recording misstates the database, or differs between snapshot and log: the value that logweir must give.

Each correction edits the recorded events, and fails if it changes nothing.
"""

import base64
import copy
import json
from collections.abc import Callable, Iterator
from datetime import date, datetime, timedelta
from typing import Any

from debezium.recording import Event

Correction = Callable[[list[Event]], None]


def events_of(events: list[Event], table: str) -> Iterator[Event]:
    return (event for event in events if event.topic.rsplit(".", 1)[-1] in (table, f"{table}_late"))


def rows_of(events: list[Event], table: str) -> Iterator[dict[str, Any]]:
    return (row for event in events_of(events, table) for row in event.rows())


def values(table: str, ids: list[int], **columns: object) -> Correction:
    """The values of the rows that have one of `ids`, from the snapshot, from the log and in the late table.

    Without `ids`, of all rows.
    """

    def correct(events: list[Event]) -> None:
        for row in rows_of(events, table):
            if not ids or row["id"] % 100 in ids:
                assert columns.keys() <= row.keys()
                row |= columns

    return correct


def nulls(table: str, ids: list[int], *columns: str) -> Correction:
    """`NULL`, which Connect's converter replaced with the column's default."""
    return values(table, ids, **dict.fromkeys(columns))


def default(table: str, column: str, value: object) -> Correction:
    def correct(events: list[Event]) -> None:
        for schema in (schema for event in events_of(events, table) for schema in event.columns()):
            if schema["field"] == column:
                schema["default"] = value

    return correct


def late_as_snapshot(table: str, *columns: str) -> Correction:
    """A table that is created while streaming has the schemas and values of the one that the snapshot saw."""

    def correct(events: list[Event]) -> None:
        early = [event for event in events_of(events, table) if not event.topic.endswith("_late")]
        schemas = {schema["field"]: schema for schema in early[0].columns()}
        logged = {row["id"]: row for event in early for row in event.rows()}
        for event in (event for event in events if event.topic.endswith(f"{table}_late")):
            for schema in (schema for schema in event.columns() if schema["field"] in columns):
                wanted = schemas[schema["field"]]
                schema.clear()
                schema |= wanted
            for row in event.rows():
                row |= {column: logged[row["id"] - 100][column] for column in columns}

    return correct


def snapshot_as_log(table: str, *columns: str) -> Correction:
    """The snapshot gives the values that the log gave for the same row."""

    def correct(events: list[Event]) -> None:
        rows = list(rows_of(events, table))
        logged = {row["id"] - 100: row for row in rows}
        for row in (row for row in rows if row["id"] < 100):
            row |= {column: logged[row["id"]][column] for column in columns}

    return correct


def json_as_select(events: list[Event]) -> None:
    """The log gives the text that `SELECT` gave the snapshot. The rows that it never saw hold plain JSON."""
    read = [event for event in events if event.payload.get("op") == "r"]
    selected = {row["id"]: row for row in rows_of(read, "docs")}
    for row in rows_of(events[len(read) :], "docs"):
        for column in row.keys() - {"id"}:
            is_updated = row["id"] == 101 and '"Bo"' in row[column]
            if is_updated or row["id"] % 100 not in selected:
                row[column] = row[column] and json.dumps(json.loads(row[column]))
            else:
                row[column] = selected[row["id"] % 100][column]


def payloads(*texts: str) -> Correction:
    """The text that `SELECT` gives for an outbox's payloads."""

    def correct(events: list[Event]) -> None:
        for value in (event.value for event in events if event.topic.startswith("outbox.") and event.value["payload"]):
            value["payload"] = next(text for text in texts if json.loads(text) == json.loads(value["payload"]))

    return correct


def excluded_key(events: list[Event]) -> None:
    """A key column that is not in the value has its value in the snapshot too, where Debezium gives 0."""
    first = events[0]
    first.key["payload"]["id"] = 1
    first.key_text = first.key_text and first.key_text.replace('{"id":0,', '{"id":1,')


def masked_labels(events: list[Event]) -> None:
    """A masked `ENUM` is a plain string, where Debezium lists its labels."""
    for schema in (schema for event in events for schema in event.columns() if schema["field"] == "mood"):
        del schema["name"], schema["version"], schema["parameters"]["allowed"]


def days(*day: int) -> int:
    return (date(*day) - date(1970, 1, 1)).days


def _millis(instant: str) -> int:
    return (datetime.fromisoformat(instant) - datetime(1970, 1, 1)) // timedelta(milliseconds=1)


def base64_of(digits: str) -> str:
    return base64.b64encode(bytes.fromhex(digits)).decode()


_TIMESTAMP_DIGITS = snapshot_as_log("vals", "ts")

CORRECTIONS: dict[str, list[Correction]] = {
    "binary_bit": [
        nulls("bins", [5], "d_bit12", "d_var", "d_fixed"),
        default("bins", "d_fixed", base64_of("0A0B0C")),
        late_as_snapshot("bins", "text_binary"),
    ],
    "charsets": [nulls("texts", [4], "d_l1"), values("texts", [3], l1="A\x81\x8d\x8f\x90\x9dZ")],
    "column_masks": [excluded_key, masked_labels],
    "decimal_float": [
        nulls("nums", [6], "def_dec", "def_d"),
        snapshot_as_log("nums", "f", "f_small"),
        late_as_snapshot("nums", "r"),
    ],
    "defaults_extremes": [default("t", "path", "a\\b"), values("t", [1], label="x\ny")],
    "enum_set": [
        nulls("choices", [6], "d_set"),
        values("choices", [1], odd="a,b"),
        values("choices", [4], odd="back\\slash"),
        late_as_snapshot("choices", "unicode"),
    ],
    "extract_new_record_state": [nulls("products", [2, 3, 20], "stock")],
    "integers": [nulls("ints", [5], "d_int", "d_u32", "d_quoted"), late_as_snapshot("ints", "flag", "d_flag")],
    "json": [json_as_select],
    "modes_double": [_TIMESTAMP_DIGITS],
    "modes_isostring": [_TIMESTAMP_DIGITS],
    "modes_string": [_TIMESTAMP_DIGITS],
    "outbox": [
        payloads('{"id": 1, "total": 10}', '{"id": 2, "lines": [{"sku": "A"}], "total": 20}', '{"name": "Zoë"}')
    ],
    "strings": [
        nulls("texts", [5], "d_text", "d_char"),
        default("texts", "d_text", "it's é"),
        default("texts", "d_char", "ab"),
    ],
    "temporal": [
        nulls("defaults", [2], "d", "t", "dt6", "ts", "y"),
        nulls("stamps", [2], "changed"),
        values("times", [1], dt_old=_millis("1582-10-10 12:00")),
        values("times", [2], dt_old=_millis("0001-01-01")),
        values("times", [3], dt_old=_millis("0099-06-15")),
        values("times", [6], d=days(1, 1, 1), y=0),
        snapshot_as_log("times", "ts3", "ts6"),
        snapshot_as_log("defaults", "ts"),
    ],
    "zero_dates": [
        values("zeros", [1, 2], y=0),
        values("zeros", [1, 2, 3], dt_other=0),
        snapshot_as_log("zeros", "ts_required"),
    ],
}


def corrected(corrections: list[Correction], events: list[Event]) -> list[Event]:
    for number, correct in enumerate(corrections):
        before = copy.deepcopy(events)
        correct(events)
        assert repr(events) != repr(before), f"correction {number} changes nothing"
    return events
