"""Random SQL literals, which favour the edges of each type."""

import json
import struct
from random import Random
from typing import Any

ALPHABET = "aB z0'\"\\,%\t\n\0\x1f\x7féß€Жΐ中ｶ한\u2028\ufeff😀"
JSON_KEYS = ["", "a", "b", "ab", "a b", "é😀", 'q"\\', "x.y", "[0]", "last", "1", "$", "\n", "*"]
SHAPES = {
    "POINT": "POINT({})",
    "LINESTRING": "LINESTRING({}, 1 1)",
    "POLYGON": "POLYGON((0 0, {}, 4 4, 0 0))",
    "MULTIPOINT": "MULTIPOINT({}, 1 1)",
    "MULTILINESTRING": "MULTILINESTRING((0 0, {}), (2 2, 3 3))",
    "MULTIPOLYGON": "MULTIPOLYGON(((0 0, {}, 1 1, 0 0)))",
    "GEOMETRYCOLLECTION": "GEOMETRYCOLLECTION(POINT({}))",
}


def quoted(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "''").replace("\0", "\\0") + "'"


def between(rng: Random, low: int, high: int) -> int:
    return rng.choice([low, high, max(low, min(high, rng.randint(-1, 1))), *(rng.randint(low, high) for _ in range(3))])


def digits(rng: Random, count: int) -> str:
    return "".join(rng.choices(rng.choice(["0", "9", "0000001", "0123456789", "0123456789"]), k=count))


def decimal(rng: Random, precision: int, scale: int) -> str:
    return f"{rng.choice(['', '-'])}0{digits(rng, rng.randint(0, precision - scale))}.{digits(rng, scale)}"


def double(rng: Random, code: str = "d") -> str:
    """Any finite value of the `struct` type `code`, or one of few digits and everyday size."""
    (number,) = struct.unpack(code, rng.randbytes(struct.calcsize(code)))
    if number - number != 0 or rng.random() < 0.6:
        return f"{rng.choice(['', '-'])}1{digits(rng, rng.randint(0, 17))}e{rng.randint(-35, 18)}"
    return f"{number:.17e}"


def text(rng: Random, length: int, alphabet: str = ALPHABET) -> str:
    return "".join(rng.choices(rng.choice([alphabet, alphabet, "ab "]), k=between(rng, 0, length)))


def binary(rng: Random, length: int) -> str:
    pool = rng.choice([range(256), [0, 0, 0x20, 0xFF]])
    return f"X'{bytes(rng.choices(pool, k=between(rng, 0, length))).hex()}'"


def real_date(rng: Random, first_year: int = 1, last_year: int = 9999) -> str:
    return f"{between(rng, first_year, last_year):04}-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"


def date(rng: Random) -> str:
    odd = ["0000-00-00", "0000-02-03", "2024-00-09", "2024-05-00", "1900-02-29", "2023-04-31"]
    edges = ["2000-02-29", "1582-10-10", "1969-12-31", "1970-01-01", "9999-12-31", "0001-01-01"]
    return rng.choice(odd + edges) if rng.random() < 0.4 else real_date(rng)


def clock(rng: Random, fraction_digits: int, last_hour: int = 23) -> str:
    whole = ":".join(f"{between(rng, 0, last):02}" for last in (last_hour, 59, 59))
    return f"{whole}.{digits(rng, fraction_digits)}0"[: len(whole) + 7]


def geometry(rng: Random, shape: str) -> str:
    template = SHAPES.get(shape) or rng.choice(list(SHAPES.values()))
    point = f"{rng.uniform(-80, 80)} {rng.uniform(-80, 80)}"
    return f"ST_GeomFromText('{template.format(point)}', {rng.choice([0, 3857, 4326])})"


def address(rng: Random, size: int) -> str:
    """The bytes of a UUID or an IP address, with runs of zeros."""
    pairs = [rng.choice([b"\0\0", b"\0\0", b"\xff\xff", b"  ", rng.randbytes(2)]) for _ in range(size // 2)]
    zeros = rng.choice([0, 0, size - 6, size - 4]) // 2
    return (b"\0\0" * zeros + b"".join(pairs))[:size].hex()


def json_value(rng: Random, depth: int = 3) -> str:
    """An expression for MySQL, holding also the types that JSON text cannot spell."""
    if depth and rng.random() < 0.7:
        items = [json_value(rng, depth - 1) for _ in range(rng.randint(0, 4))]
        if rng.random() < 0.5:
            return f"JSON_ARRAY({', '.join(items)})"
        return f"JSON_OBJECT({', '.join(f'{quoted(rng.choice(JSON_KEYS))}, {item}' for item in items)})"
    bits, precision = rng.choice([15, 16, 31, 32, 63]), rng.randint(1, 65)
    scale = rng.randint(0, min(precision, 30))
    scalar = rng.choice(
        [
            f"CAST('{rng.choice(['null', 'true', 'false'])}' AS JSON)",
            str(between(rng, -(2**bits), 2**bits - 1)),
            f"CAST({between(rng, 0, 2 ** (bits + 1) - 1)} AS UNSIGNED)",
            double(rng),
            double(rng),
            f"CAST({decimal(rng, precision, scale)} AS DECIMAL({precision}, {scale}))",
            quoted(text(rng, 150)),
            # Past 64 KB, a container has wider offsets.
            f"REPEAT('x', {rng.choice([127, 128, 200, 200, 16384, 70000])})",
            binary(rng, 130),
            f"DATE '{real_date(rng)}'",
            f"TIME '{rng.choice(['', '-'])}{clock(rng, 6, 837)}'",
            f"TIMESTAMP '{real_date(rng)} {clock(rng, 6)}'",
        ]
    )
    return f"JSON_EXTRACT(JSON_ARRAY({scalar}), '$[0]')"


def json_path(rng: Random, document: Any) -> str:
    """A path to something inside a parsed document, or just beside it."""
    path = "$"
    while path == "$" or (document and isinstance(document, dict | list) and rng.random() < 0.7):
        if isinstance(document, dict):
            key = rng.choice([*document, *document, rng.choice(JSON_KEYS)])
            path, document = f"{path}.{json.dumps(key, ensure_ascii=False)}", document.get(key)
        else:
            items = document if isinstance(document, list) and document else [None]
            index = rng.randrange(len(items))
            path, document = f"{path}[{rng.choice([index, f'last-{len(items) - 1 - index}'])}]", items[index]
    return quoted(path)
