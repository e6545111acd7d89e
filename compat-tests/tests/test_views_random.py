"""For seeded random filters and writes, a folded view is what the database's own SELECT gives, from every tier."""

import os
import random
from dataclasses import dataclass

import pytest

from harness import by_key, fold
from harness.tiers import QUICK, wait_for_parquet
from viewing import places, read_all, with_views

SEEDS = range(int(os.environ.get("LOGWEIR_SEEDS", "1")))
FILTERS, WRITES, IDS, PARTITIONS = 120, 400, 60, 2


@dataclass(frozen=True)
class Kind:
    """A column's type, the values that it takes, and others that filters compare it with."""

    sql: str
    values: str
    others: str = ""
    family: str = ""
    is_ordered: bool = True

    def value(self, rng):
        return rng.choice([*self.values.split("|"), "NULL"])

    def literal(self, rng):
        return rng.choice([each for each in f"{self.values}|{self.others}".split("|") if each])


TEXTS = "''|'a'|'A'|'ab'|'a b'|'abc'|'b'|'é'|'a%'|'a_c'|'it''s'|'日本'|'a '"
PATTERNS = ["'%'", "'a%'", "'%b%'", "'_'", "'a_c'", "'%c'", "'_%_'", "'a!%' ESCAPE '!'", "'%!_%' ESCAPE '!'", "'日_'"]
WIDE = "9" * 50
SHARED = {
    "i": Kind("INT", "-2147483648|-1|0|1|7|2147483647", "0.5|-0.5|6.999|7.0|3000000000", "number"),
    "big": Kind("BIGINT", "-9223372036854775807|0|9007199254740992|9007199254740993", "9007199254740992.5", "number"),
    "price": Kind("DECIMAL(10,2)", "-0.01|0|9.99|10.00|100|99999999.99", "9.995|9.990|10|.5|-0.005", "number"),
    "wide": Kind("DECIMAL(60,5)", f"-{WIDE}|0|0.00001|{WIDE}|{WIDE}.00001", f"{WIDE}.000005|1", "number"),
    "d": Kind("DOUBLE PRECISION", "-1e300|0|0.1|0.30000000000000004|7", "0.3|1e-320|7.0", "float"),
    "flag": Kind("BOOLEAN", "TRUE|FALSE"),
}
DAYS = "'1000-01-01'|'1969-12-31'|'2024-02-29'|'2024-03-01'|'9999-12-31'"
TIMES = "'1969-12-31 23:59:59.999999'|'2024-02-29 00:00:00'|'2024-02-29 13:14:15.5'|'2024-03-01 00:00:00.000001'"
MYSQL = SHARED | {
    "u": Kind("BIGINT UNSIGNED", "0|9223372036854775808|18446744073709551615", "-1|18446744073709551614", "number"),
    "tiny": Kind("TINYINT", "-128|0|127", "128|-129", "number"),
    "f": Kind("FLOAT", "0|0.5|0.1|-3", "0.25"),
    "s": Kind("VARCHAR(10)", TEXTS, "'aa'|'B'", "text"),
    "t": Kind("TEXT", TEXTS, "", "text"),
    "e": Kind("ENUM('new','paid','gone')", "'new'|'paid'|'gone'", "'other'"),
    "tags": Kind("SET('x','y')", "''|'x'|'x,y'", "'y'"),
    "raw": Kind("VARBINARY(4)", "x''|x'00'|x'6162'|x'ff'", "'ab'|x'0000'"),
    "bits": Kind("BIT(9)", "b'0'|b'101'|b'111111111'", "5|6"),
    "y": Kind("YEAR", "1901|2024|2155", "2000"),
    "day": Kind("DATE", f"{DAYS}|'0000-00-00'|'2024-02-00'|'2024-02-31'", "'2024-02-01'", "date"),
    "at": Kind("DATETIME(6)", f"{TIMES}|'0000-00-00 00:00:00'", "'2024-02-29'|'2024-03-01'", "date"),
    "ts": Kind("TIMESTAMP(3) NULL", "'1971-01-01 00:00:00'|'2024-02-29 13:14:15.5'", "'2024-02-29 13:14:15.501'"),
    "span": Kind("TIME(6)", "'-838:59:59'|'-00:00:00.5'|'00:00:00'|'13:14:15'|'100:00:00'", "'13:14:15.000001'"),
}
WORDS = "''|'a'|'A'|'a '|'á'|'Ab'|'aB'|'a_c'|'a-c'|'A1'|'é'|'E'|'Z'|'Straße'|'STRASSE'|'it''s'|'Ünal'|'[x]'"
WORD = Kind("VARCHAR(10)", WORDS, "'b'|'unal'|'strase'", "text")
ASCII_WORD = Kind("VARCHAR(10)", "|".join(filter(str.isascii, WORDS.split("|"))), "'b'", "text")
POSTGRES = SHARED | {
    "n": Kind("numeric", "'-Infinity'|-1.50|0|0.000000000000000000001|1e40|'NaN'", "-1.5|'Infinity'", "number"),
    "odd": Kind("numeric(5,1)", "'NaN'|-1.5|0|2", "1.55", "number"),
    "f": Kind("real", "'0'|'-0'|'0.1'|'NaN'|'Infinity'|'-3'", "'0.25'"),
    "cash": Kind("money", "'-1.50'|'0'|'1234.56'", "'1234.55'"),
    "s": Kind("varchar(10)", TEXTS, "'aa'|'B'", "text"),
    "t": Kind("text", TEXTS, "", "text"),
    "code": Kind("char(3)", "'a'|'ab'|'abc'|''", "'ab '"),
    "e": Kind("mood", "'new'|'paid'|'gone'"),
    "raw": Kind("bytea", r"''|'\x00'|'ab'|'\xff'", r"'\x6162'"),
    "bits": Kind("varbit", "b'0'|b'101'|b'1010'", "b'1'"),
    "uid": Kind("uuid", "'00000000-0000-0000-0000-000000000001'|'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'"),
    "host": Kind("inet", "'10.0.0.1'|'9.0.0.1'", "'::1'", is_ordered=False),
    "day": Kind("date", f"{DAYS}|'infinity'|'-infinity'|'0044-03-15 BC'", "'2024-02-01'", "date"),
    "at": Kind("timestamp", f"{TIMES}|'infinity'", "'2024-02-29'|'2024-03-01T00:00'", "date"),
    "ts": Kind("timestamptz", "'2024-02-29 13:00+01'|'2024-02-29 12:00:01'|'-infinity'", "'2024-02-29T12:00Z'", "date"),
    "clock": Kind("time", "'00:00'|'13:14:15.5'|'24:00:00'", "'13:14:15.500001'"),
    "zoned": Kind("timetz", "'12:00:00+00'|'13:00:00+01'|'23:00:00-08:00'", "'12:00:00-0530'"),
    "span": Kind("interval", "'1 mon'|'30 days'|'-1 days +02:00:00'|'1 year'|'00:00:00.5'", "'720 hours'|'360 days'"),
}


def predicate(rng, columns):
    name, kind = rng.choice(list(columns.items()))
    comparison = rng.choice(["=", "<>", "!=", *(["<", "<=", ">", ">="] if kind.is_ordered else [])])
    no, literal = rng.choice(["", "NOT "]), lambda: kind.literal(rng) if rng.random() < 0.95 else "NULL"
    relatives = [other for other, each in columns.items() if kind.family and each.family == kind.family]
    choices = [
        f"{name} {comparison} {literal()}",
        f"{literal()} {comparison} {name.upper()}",
        f"{name} {no}IN ({', '.join(literal() for _ in range(rng.randint(1, 4)))})",
        f"{name} IS {no}NULL",
        f"({name} = {literal()}) IS {no}{rng.choice(['TRUE', 'FALSE'])}",
        *([f"{name} {no}BETWEEN {literal()} AND {literal()}"] if kind.is_ordered else []),
        *([f"{name} {no}LIKE {rng.choice(PATTERNS)}"] * 4 if kind.family == "text" else []),
        *([f"{name} {comparison} {rng.choice(relatives)}"] if relatives else []),
        *([name] if name == "flag" else []),
    ]
    return rng.choice(choices)


def condition(rng, columns, depth):
    if depth == 0:
        return predicate(rng, columns)
    terms = [condition(rng, columns, rng.randrange(depth)) for _ in range(rng.randint(2, 3))]
    joined = "".join(f" {rng.choice(['AND', 'OR', 'or'])} {term}" for term in terms[1:])
    return f"{rng.choice(['', 'NOT '])}({terms[0]}{joined})"


def write(db, rng, columns, alive, version):
    """One statement. `version` goes into each row that it writes, so that a stale row shows."""
    id_, other = rng.randrange(IDS), rng.randrange(IDS)
    if id_ not in alive:
        db.execute(f"INSERT INTO t VALUES ({id_}, {version}, {', '.join(k.value(rng) for k in columns.values())})")
        alive.add(id_)
    elif rng.random() < 0.15:
        db.execute(f"DELETE FROM t WHERE id = {id_}")
        alive.remove(id_)
    else:
        sets = [f"{name} = {kind.value(rng)}" for name, kind in columns.items() if rng.random() < 0.4]
        moves = other not in alive and rng.random() < 0.4
        rows = f"id = {id_}" if moves else f"id BETWEEN {id_} AND {id_ + rng.choice([0, 0, 3])}"
        db.execute(f"UPDATE t SET {', '.join([f'id = {other}'] * moves + sets + [f'v = {version}'])} WHERE {rows}")
        alive ^= {id_, other} if moves else set()


def assert_consistent(records, where):
    """Every create is of a row that the view lacks, and every update or delete of one that it has."""
    rows = set()
    for record in records:
        if record.op == "t":
            rows -= {row for row in rows if row[0] == record.partition}
        elif record.op is not None:
            row = record.partition, record.key["id"]
            assert (row in rows) == (record.op in "ud"), (where, record)
            (rows.discard if record.op == "d" else rows.add)(row)


def compare(db, start_gateway, columns, seed):
    rng, alive = random.Random(seed), set()
    filters = {f"v{number}": condition(rng, columns, number % 3) for number in range(FILTERS)}
    views = {name: {"from": db.topic("t"), "where": where, "columns": ["id", "v"]} for name, where in filters.items()}
    for version in range(20):
        write(db, rng, columns, alive, version)
    config = with_views(db, views, QUICK | {"parquet_after": "1h"}, partitions=PARTITIONS, skip_operations=[])
    gateway = start_gateway(config)
    for version in range(20, WRITES):
        write(db, rng, columns, alive, version)
        if version == WRITES // 4:
            db.execute("TRUNCATE t")
            alive.clear()
    gateway.catch_up(db.server)

    from_the_tail = read_all(gateway, filters, PARTITIONS)
    for name, where in filters.items():
        records = from_the_tail[name]
        folded = [fold(record for record in records if record.partition == each) for each in range(PARTITIONS)]
        selected = {row["id"]: row for row in db.query(f"SELECT id, v FROM t WHERE {where}")}
        assert {row["id"]: row for rows in folded for row in rows.values()} == selected, where
        assert_consistent(records, where)

    gateway.config["storage"] |= QUICK
    wait_for_parquet(gateway.restart())
    for name, records in read_all(gateway.restart(), filters, PARTITIONS).items():
        assert places(records) == places(from_the_tail[name]), filters[name]


def definitions(columns):
    return ", ".join(["id INT PRIMARY KEY", "v INT", *(f"{name} {kind.sql}" for name, kind in columns.items())])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_folded_view_equals_mysqls_select(db, start_gateway, seed):
    db.execute("SET sql_mode = 'ALLOW_INVALID_DATES', collation_connection = 'utf8mb4_0900_bin'")
    db.execute(f"CREATE TABLE t ({definitions(MYSQL)}) COLLATE utf8mb4_0900_bin")
    compare(db, start_gateway, MYSQL, seed)


def test_text_is_compared_by_the_collation_that_its_column_has_by_any_ddl(any_db, start_gateway):
    db, rng = any_db, random.Random(1)
    declared = {
        "inherited": (WORD, ""),
        "general": (WORD, "COLLATE utf8mb4_general_ci"),
        "uca": (WORD, "CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_520_ci"),
        "exact": (WORD, "BINARY"),
        "own_default": (WORD, "CHARACTER SET utf8mb4"),
        "latin": (ASCII_WORD, "CHARACTER SET latin1"),
    }
    body = ", ".join(["id INT PRIMARY KEY", *(f"{name} {kind.sql} {how}" for name, (kind, how) in declared.items())])
    tables = ["loaded", "created", "defaulted", "converted"]
    wheres = {}
    for number in range(200):
        name, (kind, _) = rng.choice(list(declared.items()))
        wheres[f"v{number}"] = rng.choice(tables), predicate(rng, {name: kind})
    db.execute(f"CREATE TABLE loaded ({body}) COLLATE utf8mb4_bin")
    views = {name: {"from": db.topic(table), "where": where} for name, (table, where) in wheres.items()}
    gateway = start_gateway(with_views(db, views))
    db.execute(f"""
        CREATE TABLE created ({body}); ALTER DATABASE COLLATE utf8mb4_bin; CREATE TABLE defaulted ({body});
        CREATE TABLE converted ({body}); ALTER TABLE converted CONVERT TO CHARSET utf8mb4 COLLATE utf8mb4_unicode_ci
    """)
    for table in tables:
        rows = (f"({id_}, {', '.join(kind.value(rng) for kind, _ in declared.values())})" for id_ in range(50))
        db.execute(f"INSERT INTO {table} VALUES {', '.join(rows)}")
    gateway.catch_up(db.server)
    for name, records in read_all(gateway, views).items():
        table, where = wheres[name]
        assert fold(records) == by_key(db.query(f"SELECT * FROM {table} WHERE {where}")), (table, where)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_folded_view_equals_postgresqls_select(pg_db, start_gateway, seed):
    pg_db.execute("CREATE TYPE mood AS ENUM ('new', 'paid', 'gone')")
    pg_db.execute(f"CREATE TABLE t ({definitions(POSTGRES)}); ALTER TABLE t REPLICA IDENTITY FULL")
    compare(pg_db, start_gateway, POSTGRES, seed)
