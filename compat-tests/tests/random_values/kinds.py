"""Column types. Each knows how to make a value, and what an event must hold for what SELECT then gives."""

import base64
import datetime
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from harness import Database
from random_values import literals

EPOCH = datetime.datetime(1970, 1, 1)
INTEGER_BITS = {"TINYINT": 8, "SMALLINT": 16, "MEDIUMINT": 24, "INT": 32, "BIGINT": 64}
AS_TEXT = "CAST({} AS CHAR)"
AS_UTF8 = "CONVERT({} USING utf8mb4)"


@dataclass(frozen=True)
class Kind:
    declaration: str
    literal: Callable[[Random], str]
    select: str = "{}"
    expected: Callable[[Any], Any] = lambda selected: selected
    """From the result of `select`. `None` stands for a date that is in no calendar."""
    epoch: Any = None
    """What such a date becomes in a NOT NULL column."""
    observed: Callable[[Any], Any] = lambda value: value
    """From an event's value, where JSON has several spellings for it."""
    is_keyable: bool = True


def base64_of(data: bytes) -> str:
    return base64.b64encode(data).decode()


def single(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])


def integer(name: str, modifier: str = "") -> Kind:
    size = 2 ** INTEGER_BITS[name]
    low = 0 if modifier else -size // 2
    return Kind(f"{name} {modifier}", lambda rng: str(literals.between(rng, low, low + size - 1)))


def decimal(precision: int, scale: int, modifier: str = "") -> Kind:
    declaration = f"DECIMAL({precision},{scale}) {modifier}"
    return Kind(declaration, lambda rng: literals.decimal(rng, precision, scale), expected=lambda value: f"{value:f}")


def floating(declaration: str) -> Kind:
    """Adding a double shows the digits that SELECT would round away."""
    if declaration.startswith("FLOAT"):
        return Kind(declaration, lambda rng: literals.double(rng, "f"), "{} + 0e0", observed=single)
    return Kind(declaration, literals.double, "{} + 0e0")


def bit(count: int) -> Kind:
    def expected(number: int) -> Any:
        return bool(number) if count == 1 else base64_of(number.to_bytes((count + 7) // 8, "little"))

    return Kind(f"BIT({count})", lambda rng: str(literals.between(rng, 0, 2**count - 1)), "{} | 0", expected)


def text(declaration: str, length: int, charset: str = "utf8mb4") -> Kind:
    def literal(rng: Random) -> str:
        return f"CONVERT({literals.quoted(literals.text(rng, length))} USING {charset})"

    return Kind(f"{declaration} CHARSET {charset}", literal, AS_UTF8, is_keyable="CHAR" in declaration and length < 99)


def binary(declaration: str, length: int) -> Kind:
    is_keyable = "BINARY" in declaration and "COMPRESSED" not in declaration
    return Kind(declaration, lambda rng: literals.binary(rng, length), expected=base64_of, is_keyable=is_keyable)


def labels(count: int) -> list[str]:
    return [*["z", "é", "it's", "back\\slash", " lead", "2"][:count], *(f"v{n}" for n in range(6, count))]


def choice(name: str, count: int, charset: str = "utf8mb4") -> Kind:
    declaration = f"{name}({', '.join(map(literals.quoted, labels(count)))}) CHARSET {charset}"
    last = count if name == "ENUM" else 2**count - 1
    return Kind(declaration, lambda rng: str(literals.between(rng, 0, last)), AS_UTF8)


def since_epoch(selected: str, unit: datetime.timedelta) -> int | None:
    try:
        return (datetime.datetime.fromisoformat(selected) - EPOCH) // unit
    except ValueError:
        return None


def date() -> Kind:
    day = datetime.timedelta(days=1)
    return Kind("DATE", lambda rng: f"'{literals.date(rng)}'", AS_TEXT, lambda value: since_epoch(value, day), 0)


def date_time(digits: int) -> Kind:
    def literal(rng: Random) -> str:
        return f"'{literals.date(rng)} {literals.clock(rng, digits)}'"

    unit = datetime.timedelta(microseconds=1000 if digits <= 3 else 1)
    return Kind(f"DATETIME({digits})", literal, AS_TEXT, lambda value: since_epoch(value, unit), 0)


def time(digits: int) -> Kind:
    def expected(selected: str) -> int:
        hours, minutes, seconds, fraction = [*re.split("[:.]", selected.lstrip("-")), ""][:4]
        micros = ((int(hours) * 60 + int(minutes)) * 60 + int(seconds)) * 10**6 + int(fraction.ljust(6, "0"))
        return -micros if selected.startswith("-") else micros

    def literal(rng: Random) -> str:
        return f"'{rng.choice(['', '-'])}{literals.clock(rng, digits, rng.choice([0, 838]))}'"

    return Kind(f"TIME({digits})", literal, AS_TEXT, expected)


def timestamp(digits: int) -> Kind:
    def literal(rng: Random) -> str:
        return "0" if rng.random() < 0.1 else f"'{literals.real_date(rng, 1971, 2037)} {literals.clock(rng, digits)}'"

    def expected(selected: str) -> datetime.datetime | None:
        return None if selected.startswith("0000") else datetime.datetime.fromisoformat(f"{selected}Z")

    select = AS_TEXT.format("IF({0} = 0, {0}, CONVERT_TZ({0}, @@time_zone, '+00:00'))")
    epoch = EPOCH.replace(tzinfo=datetime.UTC)
    return Kind(f"TIMESTAMP({digits})", literal, select, expected, epoch, datetime.datetime.fromisoformat)


def year() -> Kind:
    return Kind("YEAR", lambda rng: str(literals.between(rng, 1900, 2155)), "{} | 0")


def geometry(shape: str) -> Kind:
    def observed(value: dict[str, Any]) -> bytes:
        return struct.pack("<I", value["srid"] or 0) + base64.b64decode(value["wkb"])

    return Kind(shape, lambda rng: literals.geometry(rng, shape), observed=observed, is_keyable=False)


def vector(dimensions: int) -> Kind:
    def literal(rng: Random) -> str:
        numbers = [rng.uniform(-9, 9) for _ in range(rng.randint(1, dimensions))]
        return f"X'{struct.pack(f'<{len(numbers)}f', *numbers).hex()}'"

    def observed(numbers: list[float]) -> bytes:
        return struct.pack(f"<{len(numbers)}f", *numbers)

    return Kind(f"VECTOR({dimensions})", literal, "UNHEX(HEX({}))", observed=observed, is_keyable=False)


def mariadb_kinds(rng: Random) -> list[Kind]:
    length = rng.choice([5, 254, 255, 600])
    return [
        Kind("UUID", lambda rng: f"X'{literals.address(rng, 16)}'"),
        Kind("INET4", lambda rng: f"X'{literals.address(rng, 4)}'"),
        Kind("INET6", lambda rng: f"X'{literals.address(rng, 16)}'"),
        Kind("JSON", lambda rng: f"JSON_ARRAY({literals.double(rng)}, 'é')", is_keyable=False),
        replace(text(f"VARCHAR({length}) COMPRESSED", length, rng.choice(["latin1", "utf8mb4"])), is_keyable=False),
        text("TEXT COMPRESSED", 600),
        binary(f"VARBINARY({length}) COMPRESSED", length),
        binary(f"{rng.choice(['TINY', '', 'MEDIUM', 'LONG'])}BLOB COMPRESSED", 250),
    ]


def charsets(db: Database) -> dict[str, int]:
    """The server's character sets for text, with the most bytes that a character takes."""
    rows = db.query("SHOW CHARACTER SET WHERE Charset <> 'binary'")
    return dict(sorted((row["Charset"], row["Maxlen"]) for row in rows))


def every_kind(rng: Random, db: Database) -> list[Kind]:
    """Each type that the server has, with random sizes and character sets."""
    names, precision = list(charsets(db)), rng.randint(1, 65)
    label_charsets = ["utf8mb4", "latin1", "utf16", "cp850"]
    kinds = [
        *(integer(name, modifier) for name in INTEGER_BITS for modifier in ("", rng.choice(["UNSIGNED", "ZEROFILL"]))),
        decimal(precision, rng.randint(0, min(precision, 30)), rng.choice(["", "", "ZEROFILL"])),
        decimal(*rng.choice([(65, 30), (65, 0), (38, 9), (39, 18), (9, 9), (1, 0)])),
        *map(floating, ["FLOAT", "FLOAT(9,3)", "DOUBLE", "DOUBLE(20,4)"]),
        *map(bit, [1, rng.randint(2, 63), 64]),
        *(text(f"CHAR({n})", n, rng.choice(names)) for n in (rng.randint(1, 9), rng.choice([0, 63, 64, 128, 255]))),
        *(text(f"VARCHAR({n})", n, rng.choice(names)) for n in (rng.randint(1, 9), rng.choice([63, 64, 255, 256]))),
        text("CHAR(8)", 8),
        text("VARCHAR(20)", 20),
        *(text(f"{size}TEXT", 60, rng.choice(names)) for size in ("TINY", "", "MEDIUM", "LONG")),
        *(binary(f"BINARY({n})", n) for n in (rng.randint(1, 9), rng.choice([16, 255]))),
        *(binary(f"VARBINARY({n})", n) for n in (rng.randint(1, 9), rng.choice([255, 256]))),
        *(binary(f"{size}BLOB", 255) for size in ("TINY", "", "MEDIUM", "LONG")),
        *(choice("ENUM", n, rng.choice(label_charsets)) for n in (6, rng.choice([1, 255, 256]))),
        *(choice("SET", n, rng.choice(label_charsets)) for n in (6, rng.choice([8, 9, 17, 32, 33, 64]))),
        *(kind(digits) for kind in (time, date_time, timestamp) for digits in range(7)),
        date(),
        year(),
        *map(geometry, ["GEOMETRY", rng.choice(list(literals.SHAPES))]),
    ]
    if db.server.is_mariadb:
        return kinds + mariadb_kinds(rng)
    if not db.scalar("SELECT VERSION()").startswith("8."):
        kinds.append(vector(rng.randint(1, 70)))
    return kinds + [Kind("JSON", literals.json_value, is_keyable=False)] * 3
