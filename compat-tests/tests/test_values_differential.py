"""The same binlog through logweir and through the `mysql_cdc` crate, on the types that the crate reads correctly."""

import datetime
import json
import os
import subprocess
from dataclasses import replace
from random import Random

from harness.tools import CHECKOUT, tool
from random_values import kinds, literals, seeds
from random_values.table import Table


def second_opinion(binlog):
    program = CHECKOUT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug" / "examples" / "binlog_rows"
    if not program.exists():
        tool("openssl-dev")
        build = ["cargo", "build", "--locked", "--package", "logweir-compat-tests", "--examples"]
        subprocess.run(build, cwd=CHECKOUT, check=True)
    result = subprocess.run([program, binlog], capture_output=True, check=False)
    assert result.returncode == 0, result.stderr.decode()
    return [json.loads(line) for line in result.stdout.splitlines()]


def with_literal(kind, make):
    return replace(kind, literal=lambda rng: f"'{make(rng)}'")


def columns(rng):
    """Pairs of a type and a function from the crate's value to an event's."""
    day, milli = datetime.timedelta(days=1), datetime.timedelta(milliseconds=1)
    labels, precision, bits = kinds.labels(20), rng.randint(2, 65), kinds.bit(rng.randint(2, 64))

    def moment(rng):
        return f"{literals.real_date(rng, 1971, 2037)} {literals.clock(rng, 3)}"

    def since_epoch(unit):
        return lambda parts: (datetime.datetime(*parts) - kinds.EPOCH) // unit

    for name, size in kinds.INTEGER_BITS.items():
        yield kinds.integer(name, "UNSIGNED"), int
        yield kinds.integer(name), lambda raw, size=size: raw - (raw >> (size - 1) << size)
    yield kinds.decimal(precision, rng.randint(1, min(precision - 1, 30))), str
    yield kinds.floating("FLOAT"), float
    yield kinds.floating("DOUBLE"), float
    yield kinds.text("CHAR(70)", 70), str
    yield kinds.text("VARCHAR(30)", 30), str
    yield kinds.text("TEXT", 300), lambda raw: bytes(raw).decode()
    yield kinds.binary("MEDIUMBLOB", 300), lambda raw: kinds.base64_of(bytes(raw))
    yield bits, lambda raw: bits.expected(int("".join(str(int(bit)) for bit in raw), 2))
    yield kinds.choice("ENUM", 20), lambda raw: ["", *labels][raw]
    yield kinds.choice("SET", 20), lambda raw: ",".join(label for n, label in enumerate(labels) if raw >> n & 1)
    yield with_literal(kinds.year(), lambda rng: rng.randint(1901, 2155)), int
    yield with_literal(kinds.date(), literals.real_date), since_epoch(day)
    yield with_literal(kinds.date_time(3), moment), since_epoch(milli)
    yield with_literal(kinds.timestamp(3), moment), lambda raw: kinds.EPOCH.replace(tzinfo=datetime.UTC) + raw * milli
    yield (
        with_literal(kinds.time(3), lambda rng: literals.clock(rng, 3, 837)),
        lambda raw: (((raw[0] * 60 + raw[1]) * 60 + raw[2]) * 1000 + raw[3]) * 1000,
    )


def as_event(cells, readers):
    if cells is None:
        return None
    values = [None if cell is None else read(cell) for cell, read in zip(cells[1:], readers, strict=True)]
    return {"id": cells[0]} | {f"c{n}": value for n, value in enumerate(values)}


def test_an_independent_decoder_reads_the_same_rows(flavor, start_server, create_database, start_gateway):
    db = create_database(start_server(flavor))
    gateway = start_gateway(db)
    tables = {}
    for seed in seeds(3):
        rng = Random(seed)
        pairs = list(columns(rng))
        chosen, readers = zip(*rng.sample(pairs, len(pairs)), strict=True)
        table = Table(db, f"t{seed}", rng, chosen)
        table.create()
        table.insert(range(40))
        table.update(range(10))
        table.delete(range(5, 30))
        tables[table] = readers
    gateway.catch_up(db.server)

    theirs = second_opinion(db.server.data / db.query("SHOW BINARY LOGS")[-1]["Log_name"])
    for table, readers in tables.items():
        changes = [change for change in theirs if change["table"] == table.name]
        assert len(changes) == len(table.changes)
        expected = [(as_event(change["before"], readers), as_event(change["after"], readers)) for change in changes]
        assert [(before, after) for _, before, after in table.events(gateway)] == expected
