"""Random schemas, statements and kills. Every fold must equal `SELECT`, and a replay must give the same records."""

import os
import random

import pytest

from harness.random_tables import RandomTables
from true_tables import audit, settle, wait_for_table

SEEDS = range(int(os.environ.get("LOGWEIR_SEEDS", "2")))
ROUNDS = 5
STATEMENTS = 120


def steady(record):
    """Without the time at which it was read."""
    value = record.value and {name: field for name, field in record.value.items() if not name.startswith("ts_")}
    return record.offset, record.raw_key, value


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("fixture", ["db", "maria_db", "pg_db"])
def test_every_fold_equals_its_table_and_a_replay_gives_the_same_records(
    request, start_gateway, cleanup, fixture, seed
):
    db, choices = request.getfixturevalue(fixture), random.Random(seed)
    work = RandomTables(seed, fixture == "pg_db")
    work.create(db)
    captured = [table for table in work.tables if table.name != f"r_{seed % 5}"]
    keys = {"before": "full"} if fixture == "pg_db" and seed % 2 else {}
    names = [rf".*\.{table.name}" for table in captured] + [r".*\.look_.*"]
    gateway = start_gateway(
        db, tables={"include": names}, repairs={"delay": "200ms"}, snapshots={"chunk_rows": 5}, **keys
    )
    readers = [cleanup.enter_context(gateway.reader(db.topic(table.name))) for table in captured]
    for _ in range(ROUNDS):
        killed_at = choices.randrange(STATEMENTS)
        for number in range(STATEMENTS):
            work.step(db)
            if number == killed_at:
                for reader in readers:
                    reader.poll()
                gateway.kill()
        gateway.start()
        if choices.random() < 0.5:
            gateway.settle(db.server)
    settle(gateway, db)

    for table, reader in zip(captured, readers, strict=True):
        replayed = wait_for_table(gateway, db, table.name, *table.key)
        assert [steady(each) for each in reader.to_count(len(replayed))] == [steady(each) for each in replayed]
    assert (audit(gateway)[0], gateway.status()["jumps"]) == (0, 0)
