"""Debezium's signals, in its table and on its topic, steer backfills."""

import json

import pytest

from capturing import TABLE, Gate, interventions, numbers
from harness import wait_until
from producing import produce
from switching import connector, imported

SIGNALS = "CREATE TABLE signals (id VARCHAR(42) PRIMARY KEY, type VARCHAR(32) NOT NULL, data VARCHAR(2048))"


def name_of(db, table):
    return db.topic(table).removeprefix("shop.")


def obeyed(gateway, id_):
    return wait_until(lambda: [it for it in interventions(gateway).splitlines() if f"signal {id_}:" in it], id_)[0]


def signal(gateway, db, id_, kind, data=None):
    db.execute("INSERT INTO signals VALUES (%s, %s, %s)", id_, kind, data and json.dumps(data))
    return obeyed(gateway, id_)


@pytest.mark.parametrize("database", ["db", "maria_db", "pg_db"])
def test_a_row_starts_a_backfill_once_and_a_bad_one_holds_up_nothing(database, request, start_gateway):
    db = request.getfixturevalue(database)
    db.execute(f"{TABLE}; {SIGNALS}; INSERT INTO t VALUES (1, 0), (2, 5), (3, 5)")
    settings = {"snapshot.mode": "no_data", "signal.data.collection": name_of(db, "signals")}
    gateway = start_gateway(imported(connector(db) | settings))
    table = name_of(db, "t")

    assert "refused" in signal(gateway, db, "a", "execute-snapshot", {"data-collections": ["no.such"]})
    assert "refused" in signal(gateway, db, "b", "make-tea")
    conditions = [{"data-collection": table, "filter": "n = 5"}]
    signal(gateway, db, "c", "execute-snapshot", {"data-collections": [table], "additional-conditions": conditions})
    gateway.read(db.topic("t"), 2)
    gateway.restart()
    signal(gateway, db, "d", "log", {"message": "done"})
    gateway.settle(db.server)

    assert [(it.op, it.after["id"]) for it in gateway.read(db.topic("t"))] == [("r", 2), ("r", 3)]


def test_messages_pause_resume_and_stop_a_backfill(db, start_gateway):
    db.execute(f"{TABLE}; INSERT INTO t (id) SELECT i FROM {numbers(500)}")
    gate, topic = Gate(db, 250), db.topic("t")
    gateway = start_gateway(db, snapshot="never", snapshots={"chunk_rows": 100}, signals={"topic": "steer"})

    def send(id_, kind, key="shop", **data):
        assert produce(
            gateway, "steer", [{"key": key, "value": json.dumps({"id": id_, "type": kind, "data": data})}]
        ) == [0]
        return key == "shop" and obeyed(gateway, id_)

    every = {"data-collections": [name_of(db, "t")]}
    send("other", "execute-snapshot", key="another-connector", **every)
    send("pause", "pause-snapshot")
    send("start", "execute-snapshot", **every)
    gateway.kill()
    gateway.start()
    db.execute("INSERT INTO t (id) VALUES (-1)")
    assert [record.op for record in gateway.read(topic, 1)] == ["c"]

    send("resume", "resume-snapshot")
    gateway.read(topic, 501)
    gateway.settle(db.server)
    send("again", "execute-snapshot", **every, **{"additional-condition": gate.condition})
    gate.await_arrival()
    send("stop", "stop-snapshot")
    gate.open()
    gateway.settle(db.server)

    assert 501 <= len(gateway.read(topic)) < 501 + 300
    assert "other" not in interventions(gateway)
