"""Where a recording from PostgreSQL misstates the database: the value that logweir must give."""

import base64
import copy
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from debezium.corrections import Correction, days, default, events_of, nulls, rows_of, values
from debezium.recording import Event
from harness.postgres import series

_INT32_MAX = 2**31 - 1


def _schemas(events: list[Event], table: str, *columns: str) -> Iterator[dict[str, Any]]:
    return (schema for event in events_of(events, table) for schema in event.columns() if schema["field"] in columns)


def negative_scale(events: list[Event]) -> None:
    """`numeric(5,-2)` has the scale -2, and the same values."""
    for schema in _schemas(events, "nums", "rounded"):
        schema["parameters"]["scale"] = "-2"
    for row in (row for row in rows_of(events, "nums") if row["rounded"]):
        hundreds = int(Decimal(int.from_bytes(base64.b64decode(row["rounded"]), signed=True)).scaleb(-2048))
        row["rounded"] = base64.b64encode(hundreds.to_bytes(hundreds.bit_length() // 8 + 1, signed=True)).decode()


def true_labels(events: list[Event]) -> None:
    """A comma in a label is escaped, and a label that is added is there once a row has it."""
    labels = r"sad,it's ok,a\,b,é"
    for event in events_of(events, "vals"):
        added = "glad," if any(row["m"] == "glad" for row in event.rows()) else ""
        for schema in _schemas([event], "vals", "m", "moods", "d_mood"):
            schema.get("items", schema)["parameters"]["allowed"] = added + labels


def names_in_the_log(events: list[Event]) -> None:
    values("vals", [1], nm="ident")(events)
    values("vals", [2], nm="é")(events)


def published_columns(events: list[Event]) -> None:
    """Both paths have the generated columns that the server can publish: from version 18 on, the stored ones."""
    unpublished = {"total_virtual"} if series() >= 18 else {"total_virtual", "total_stored"}
    schema = copy.deepcopy(events[0].value["schema"])
    for image in schema["fields"][:2]:
        image["fields"] = [column for column in image["fields"] if column["field"] not in unpublished]
    for event in (event for event in events if event.value):
        event.value["schema"] = schema
        for row in event.rows():
            whole = row | {"total_stored": row["qty"] and row["price"] * row["qty"]}
            row.clear()
            row |= {column["field"]: whole[column["field"]] for column in schema["fields"][0]["fields"]}


def keyed_by_identity(events: list[Event]) -> None:
    """`with_key` has the keys of `without_key`, which has the same rows and the same identity but no primary key."""
    for event, twin in zip(events_of(events, "with_key"), events_of(events, "without_key"), strict=True):
        event.key, event.headers = copy.deepcopy(twin.key), twin.headers
        event.key["schema"]["name"] = "shop.public.with_key.Key"
        event.key_text = twin.key_text and twin.key_text.replace("without_key", "with_key")


def read_once(*others: str) -> Correction:
    """A snapshot reads a partitioned table's two rows once, and not for the `others` as well."""

    def correct(events: list[Event]) -> None:
        events[:4] = [event for event in events[:4] if event.payload["source"]["table"] not in others]
        events[0].payload["source"]["snapshot"], events[1].payload["source"]["snapshot"] = "first", "last"

    return correct


CORRECTIONS: dict[str, list[Correction]] = {
    "arrays": [values("lists", [1], grid=[1, 2, 3, 4]), values("lists", [1], t=[47_655_123_456])],
    "defaults": [
        nulls("vals", [2], "i2", "f4", "f8", "fixed", "flag", "t", "c", "u", "jb", "bits", "d", "tm", "ts", "span"),
        nulls("vals", [2], "called"),
        nulls("stamps", [], "seen", "day"),
        default("vals", "c", "ab  "),
    ],
    "enum_domain_range": [true_labels],
    "generated_columns": [published_columns],
    "numerics": [nulls("nums", [9], "d_int"), negative_scale],
    "partitioned": [read_once("sales")],
    "partitioned_via_root": [read_once("sales_2023", "sales_2024")],
    "replica_identity_index": [keyed_by_identity],
    "temporal": [
        nulls("times", [9], "d_date"),
        values("times", [4], d=-735_160),
        values("times", [5], d=_INT32_MAX),
        values("times", [6], d=-_INT32_MAX - 1),
        values("times", [7], d=days(1582, 10, 10)),
        values("times", [8], span=31_557_600_000_000_001),
    ],
    "text_binary": [nulls("vals", [5], "d_text"), names_in_the_log],
}
