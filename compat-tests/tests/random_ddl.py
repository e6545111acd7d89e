"""Seeded DDL for a real server to judge. It aims at variety and not at validity: what the server rejects is dropped."""

import json
import random
from collections.abc import Callable, Sequence
from typing import Any

import pymysql

from harness import Record, Session
from harness.session import quote

TABLES = ["t1", "t2", "T 3", "4th"]
COLUMNS = ["a", "b", "c", "d", "e", "B2", "größe", "1st", "tick`", "period", "comment", "a_2", "system"]
CHARSETS = ["latin1", "utf8mb4", "utf8mb4", "utf8", "ucs2", "utf16", "cp1250", "gbk", "ascii", "binary"]
COLLATIONS = ["latin1_bin", "utf8mb4_unicode_ci", "utf8_bin", "utf32_general_ci", "'latin2_general_ci'"]
SQL_MODES = ["", "", "STRICT_ALL_TABLES", "ANSI_QUOTES", "NO_BACKSLASH_ESCAPES", "REAL_AS_FLOAT", "ANSI"]
ZONES = ["+00:00", "+05:30", "-08:00", "SYSTEM"]

# MariaDB logs the columns of CREATE ... SELECT in a form that only means the same under this setting.
EXPLICIT = "SET explicit_defaults_for_timestamp = 1"

NUMBERS = ["0", "1", "-7", "'12'", "+3", "2.5", "'3.5'", "1e1", "2.5e0", "TRUE", "0x1F", "b'101'", ".125", "1.23456"]
NUMBERS += ["'007'", "99.995", "-0.001", "(1 + 2)", "(4)", "' 5'", "'1e1'"]
TEXTS = ["''", "'x'", "'it''s'", "'ab  '", "'é'", "'é?'", r"'a\nb\\'", r"'\%\0'", "_latin1 x'65'", "N'ñ'", "'a' 'b'"]
TEXTS += ["x'41'", "0x4142", "007", "1.50", "1e3", "FALSE", "('hi')", '"q"', "_utf8mb4'u'", "x'ff00'", "(uuid())"]
MOMENTS = ["'2020-05-06'", "'2020-5-6 7:8:9'", "'1999-12-31 23:59:59.9995'", "20200506", "20200506070809.5", "0"]
MOMENTS += ["'0000-00-00'", "'2021-00-09'", "'700102'", "'20/05/06 07.08.09'", "'2020-05-06T07:08:09'", "10203"]
MOMENTS += ["TIMESTAMP'2030-07-01 12:00:00'", "CURRENT_TIMESTAMP", "NOW(3)", "(now())", "'2020-01-01 10:00:00+02:00'"]
TIMES = ["'1:2:3'", "'-838:59:59'", "'26:07:08.555'", "10203", "'1 02:03'", "'-00:00:00.25'", "'12:30'", "5", "-1.5"]
LABELS = ["'a'", "'B'", "'c '", "' d'", "'it''s'", r"'x\\y'", "'é'", "'2'", "''", "x'7a'", "'why?'"]
SIGNS = ["", "", "", " UNSIGNED", " ZEROFILL", " SIGNED"]

INTEGERS = ["TINYINT", "TINYINT(1)", "INT1", "SMALLINT(4)", "MEDIUMINT", "MIDDLEINT", "INT", "INTEGER(7)", "INT8"]
FRACTIONS = ["DECIMAL", "DEC(6,2)", "NUMERIC(40,12)", "FIXED(5)", "FLOAT", "FLOAT(7,3)", "FLOAT(24)", "FLOAT(25)"]
FRACTIONS += ["DOUBLE PRECISION", "DOUBLE(12,2)", "REAL", "FLOAT8", "FLOAT4"]
STRINGS = ["CHAR", "CHAR(8)", "CHARACTER VARYING(20)", "VARCHAR(12)", "VARCHAR(300)", "VARCHAR(1000)", "VARCHAR(17000)"]
STRINGS += [
    "TINYTEXT",
    "TEXT",
    "TEXT(63)",
    "TEXT(100)",
    "TEXT(20000)",
    "MEDIUMTEXT",
    "LONG",
    "LONG VARCHAR",
    "LONGTEXT",
]
OTHER_STRINGS = ["NCHAR(5)", "NATIONAL VARCHAR(9)", "NCHAR VARYING(9)", "NVARCHAR(9)", "BINARY(4)", "VARBINARY(9)"]
OTHER_STRINGS += ["BLOB", "BLOB(255)", "BLOB(70000)", "LONG VARBINARY", "TINYBLOB", "CHAR(4) BYTE", "CHAR(4) ASCII"]
KINDS: list[tuple[Sequence[str], Sequence[str]]] = [
    (["BOOL", "BOOLEAN", "BIT", "BIT(12)", "BIT(64)", "SERIAL"], NUMBERS),
    (OTHER_STRINGS, TEXTS),
    (["DATE", "DATETIME", "DATETIME(3)", "TIMESTAMP", "TIMESTAMP", "TIMESTAMP(3)"], MOMENTS),
    (["DATETIME(6)", "TIMESTAMP"], MOMENTS),
    (["TIME", "TIME(2)"], TIMES),
    (["YEAR", "YEAR(4)"], ["0", "'0'", "'0000'", "69", "'70'", "1999"]),
    (["JSON", "POINT", "GEOMETRY", "GEOMETRYCOLLECTION"], ["NULL"]),
]
MARIADB_KINDS: list[tuple[Sequence[str], Sequence[str]]] = [
    (["UUID"], ["'123E4567e89b12d3a456426655440000'", "uuid()"]),
    (["INET6", "INET4"], ["'::0:1'", "'10.0.0.1'", "'::ffff:1.2.3.4'"]),
    (["VARCHAR(30) COMPRESSED", "TEXT COMPRESSED=zlib"], TEXTS),
]
IDLE_CLAUSES = ["ENGINE=InnoDB", "ROW_FORMAT=DYNAMIC", "COMMENT='a, (b'", "ALGORITHM=COPY", "FORCE", "AUTO_INCREMENT 5"]
IDLE_CLAUSES += ["STATS_PERSISTENT=0 MAX_ROWS=9", "/*!40000 DISABLE KEYS */", "ADD CHECK (1 < 2)", "LOCK=DEFAULT"]


def fields_of(record: Record) -> Any:
    """The Connect schemas of a record's columns."""
    return json.loads(record.raw_value or b"")["schema"]["fields"][1]["fields"]


class RandomDdl:
    def __init__(self, session: Session, is_mariadb: bool, seed: int) -> None:
        self.session, self.is_mariadb = session, is_mariadb
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.table = ""
        self.columns: list[str] = []
        self.indexes: list[str] = []
        session.execute("CREATE TABLE parent (id INT PRIMARY KEY)")

    def run_one(self) -> tuple[str, str]:
        """Runs statements until one is accepted. Gives it with its settings, and the table that it most concerns."""
        while True:
            settings, statement = self._settings(), self._statement()
            try:
                self.session.execute(f"{settings}; {statement}")
            except pymysql.MySQLError:
                continue
            finally:
                self.session.execute("SET sql_mode = '', time_zone = '+00:00', explicit_defaults_for_timestamp = 1")
            return f"{settings}; {statement}", self.table

    def tables(self) -> list[str]:
        names = {next(iter(row.values())) for row in self.session.query("SHOW TABLES")}
        return [name for name in TABLES if name in names]

    def _maybe(self, chance: float, text: str) -> str:
        return text if self.random.random() < chance else ""

    def _maria(self, chance: float, text: str) -> str:
        return self._maybe(chance * self.is_mariadb, text)

    def _several(self, make: Callable[[], str], most: int) -> str:
        return ", ".join(make() for _ in range(self.random.randint(1, most)))

    def _settings(self) -> str:
        modes = [*SQL_MODES, "TIME_ROUND_FRACTIONAL" if self.is_mariadb else "TIME_TRUNCATE_FRACTIONAL"]
        own = "system_versioning_alter_history = KEEP"
        if not self.is_mariadb:
            own = f"sql_generate_invisible_primary_key = {self.pick('0001')}"
        zone, explicit = self.pick(ZONES), self.pick("0111")
        shared = f"sql_mode = '{self.pick(modes)}', time_zone = '{zone}', explicit_defaults_for_timestamp = {explicit}"
        return f"SET {shared}, {own}"

    def _statement(self) -> str:
        tables = self.tables()
        self.table, self.columns, self.indexes = self.pick(TABLES), [], []
        table, other = quote(self.table), quote(self.pick(tables or TABLES))
        if self.table not in tables:
            copies = [
                f"CREATE TABLE {table} LIKE {other}",
                f"{EXPLICIT}; CREATE TABLE {table} AS SELECT * FROM {other}",
            ]
            moves = [f"RENAME TABLE {other} TO {table}", f"ALTER TABLE {other} ENGINE=InnoDB, RENAME AS {table}"]
            return self.pick(copies + moves) if self.random.random() < 0.25 else self._create()
        roll = self.random.random()
        if roll < 0.03:
            return f"ALTER DATABASE {self._charset('DEFAULT ')}"
        if roll < 0.10:
            return f"DROP TABLE IF EXISTS {table}, absent"
        if roll < 0.12:
            return f"RENAME TABLE {table} TO spare, {other} TO {table}, spare TO {other}"
        if roll < 0.15:
            return self._create()
        self.columns = [row["Field"] for row in self.session.query(f"SHOW COLUMNS FROM {table}")]
        self.indexes = [row["Key_name"] for row in self.session.query(f"SHOW INDEX FROM {table}")]
        if roll < 0.19:
            unique = self._maybe(0.6, "UNIQUE ")
            return f"CREATE {self._maria(0.3, 'OR REPLACE ')}{unique}INDEX {self._index()} ON {table} {self._parts()}"
        if roll < 0.21:
            return f"DROP INDEX {self._index()} ON {table}"
        opening = self._maria(0.1, "SET STATEMENT lock_wait_timeout=3 FOR ") + self._maybe(0.1, "/* a; 'b */ ")
        return f"{opening}ALTER TABLE {table} {self._several(self._clause, 3)}"

    def _create(self) -> str:
        self.columns = self.random.sample(COLUMNS, self.random.randint(1, 5))
        elements = [f"{quote(name)} {self._definition()}" for name in self.columns]
        elements += [self._key() for _ in range(self.pick([0, 0, 1, 2]))]
        versioned = self._maria(0.15, " WITH SYSTEM VERSIONING")
        if versioned and self.random.random() < 0.4:
            elements += [
                "s TIMESTAMP(6) AS ROW START, z TIMESTAMP(6) AS ROW END INVISIBLE, PERIOD FOR SYSTEM_TIME(s, z)"
            ]
        options = self._maybe(0.3, self._charset(" DEFAULT ")) + self._maybe(0.1, " /*!50100 ENGINE=MyISAM */")
        opening = self.pick(["TABLE", "TABLE IF NOT EXISTS", f"{self._maria(1, 'OR REPLACE ')}TABLE"])
        return f"CREATE {opening} {quote(self.table)} ({', '.join(elements)}){options}{versioned}"

    def _charset(self, opening: str) -> str:
        spelling = self.pick(["CHARACTER SET", "CHARSET", "COLLATE"])
        return f"{opening}{spelling} {self.pick(COLLATIONS if spelling == 'COLLATE' else CHARSETS)}"

    def _type(self) -> tuple[str, Sequence[str]]:
        roll = self.random.random()
        if roll < 0.3:
            return "INT" if roll < 0.08 else self.pick(INTEGERS if roll < 0.2 else FRACTIONS) + self.pick(
                SIGNS
            ), NUMBERS
        charset = self._maybe(0.4, self._charset(" ")) or self._maybe(0.1, " BINARY")
        if roll < 0.5:
            return self.pick(STRINGS) + charset, TEXTS
        if roll < 0.6:
            labels = self.random.sample(LABELS, self.random.randint(1, 4))
            return f"{self.pick(['ENUM', 'SET'])}({', '.join(labels)}){charset}", [*labels, "'b'", "'b,a'", "1", "'1'"]
        names, defaults = self.pick(KINDS + MARIADB_KINDS * self.is_mariadb)
        return self.pick(names), defaults

    def _definition(self) -> str:
        name, defaults = self._type()
        if self.random.random() < 0.05:
            return f"{name} {self._maybe(0.5, 'GENERATED ALWAYS ')}AS (NULL) {self.pick(['', 'VIRTUAL', 'STORED'])}"
        attributes = [
            self.pick(["", "", "NULL", "NOT NULL", "NOT NULL"]),
            self._maybe(0.5, f"DEFAULT {self.pick(defaults)}"),
            self._maybe(0.15, self.pick(["UNIQUE", "UNIQUE KEY", "PRIMARY KEY", "AUTO_INCREMENT UNIQUE"])),
            self._maybe(0.1, self.pick(["INVISIBLE", "COMMENT 'not null, (x'", "-- default 1\n", "/*!99999 junk */"])),
            self._maybe(0.3 * (name == "TIMESTAMP"), "ON UPDATE CURRENT_TIMESTAMP"),
        ]
        self.random.shuffle(attributes)
        return " ".join([name, *filter(None, attributes)])

    def _column(self) -> str:
        name = self.pick(self.columns if self.random.random() < 0.9 else COLUMNS)
        return quote(name.upper() if name.isascii() and self.random.random() < 0.1 else name)

    def _index(self) -> str:
        return quote(self.pick([*self.indexes, "k", "a"]))

    def _parts(self) -> str:
        def part() -> str:
            return self._column() + self.pick(["", "", "", "", "(4)", "(12)", " DESC"])

        return f"({self._several(part, 2)}{self._maybe(0.1 * (not self.is_mariadb), f', (({self._column()} + 1))')})"

    def _key(self) -> str:
        constraint = self._maybe(0.2, f"CONSTRAINT {self.pick(['', 'k', 'c1'])} ")
        if self.random.random() < 0.4:
            action = self.pick(["", "ON DELETE CASCADE", "ON UPDATE SET NULL ON DELETE RESTRICT"])
            return f"{constraint}FOREIGN KEY ({self._column()}) REFERENCES parent (id) {action}"
        kind = self.pick([f"{constraint}PRIMARY KEY", f"{constraint}UNIQUE", f"{constraint}UNIQUE INDEX", "KEY"])
        name = self._maria(0.1, " IF NOT EXISTS") + self._maybe(0.3, f" {self._index()}")
        option = self._maybe(0.2, self.pick([" USING HASH", " COMMENT 'x'", " INVISIBLE", " IGNORED"]))
        return f"{kind}{name} {self._parts()}{option}"

    def _clause(self) -> str:
        old, new = self._column(), quote(self.pick(COLUMNS))
        place = self.pick(["", "", " FIRST", f" AFTER {self._column()}"])
        word, exists = self._maybe(0.5, "COLUMN "), self._maria(0.3, "IF EXISTS ")
        other = self._column()
        clauses = [
            *[f"ADD {word}{self._maria(0.3, 'IF NOT EXISTS ')}{new} {self._definition()}{place}"] * 4,
            *[f"MODIFY {word}{exists}{old} {self._definition()}{place}"] * 3,
            *[f"CHANGE {word}{exists}{old} {new} {self._definition()}{place}"] * 2,
            *[f"ADD {self._key()}"] * 3,
            f"ADD {word}({new} {self._definition()}, {quote(self.pick(COLUMNS))} {self._definition()})",
            f"DROP {word}{exists}{old}",
            f"DROP {old}, ADD {old} {self._definition()}",
            f"RENAME COLUMN {exists}{old} TO {new}",
            f"RENAME COLUMN {old} TO {other}, RENAME COLUMN {other} TO {old}",
            f"ALTER {word}{exists}{old} SET DEFAULT {self.pick(NUMBERS + TEXTS + MOMENTS)}",
            f"ALTER {word}{old} {self.pick(['DROP DEFAULT', 'SET INVISIBLE'])}",
            f"DROP {self.pick(['INDEX', 'KEY', 'CONSTRAINT'])} {exists}{self._index()}",
            self.pick(["DROP PRIMARY KEY", f"RENAME INDEX {self._index()} TO {self._index()}", "DROP FOREIGN KEY c1"]),
            self.pick([f"CONVERT TO CHARACTER SET {self.pick(CHARSETS)}", self._charset("DEFAULT ")]),
            self.pick(IDLE_CLAUSES + ["ADD SYSTEM VERSIONING", "DROP SYSTEM VERSIONING"] * self.is_mariadb),
        ]
        return self.pick(clauses)
