"""A short run of `scripts/chaos`, and for each rule of its checker a history that breaks it."""

import pytest

from chaos import checker
from chaos.checker import RULES, check
from chaos.history import COLD, History
from chaos.run import run

TOPIC = "db.bank.accounts"
RESERVE = 10_000
LEDGER = ["debits", "credits"]


@pytest.mark.timeout(900)
def test_a_cluster_under_random_faults_keeps_every_rule(tmp_path):
    run(seed=1, minutes=0.5, rate=5, folder=tmp_path)
    history = History.load(tmp_path)
    assert check(history) == {}
    assert all(vars(history)[kind] for kind in vars(history).keys() - {"refusals"})
    assert {restore["source"] for restore in history.restores} == {"mysql", "postgres", "mongodb"}
    assert {each["outcome"] for each in history.kafka_transactions} >= {"committed", "aborted"}


def row(stamp):
    return {"id": 1, "amount": 10 * stamp, "stamp": stamp}


def change(observer, offset, stamp):
    """Stamp 0 is the snapshot's row."""
    rows = {"op": "u" if stamp else "r", "before": row(stamp - 1) if stamp else None, "after": row(stamp)}
    place = {"topic": TOPIC, "partition": 0, "offset": offset}
    times = {"at": stamp + 1, "made_at": stamp, "is_logged": stamp > 0}
    return {"observer": observer, "assignment": 0, "digest": stamp, "id": 1} | times | place | rows


def event(observer, offset):
    return change(observer, offset, offset) | {"topic": "events", "id": offset, "op": None, "after": None}


def entry(observer, number, index):
    """Each Kafka transaction has a record in both topics of the ledger, and then a marker."""
    place = {"topic": LEDGER[index], "partition": 0, "offset": 2 * number}
    return {"observer": observer, "assignment": 0, "producer": "p", "number": number, "index": index} | place


@pytest.fixture
def history():
    """Changes 1 to 4 are committed and 9 is not. `live` has had change 2 before a jump, and has it again after.

    Of the Kafka transactions with an unknown outcome, 2 has committed and 3 has not.
    """
    kept = [(0, 0), (1, 1), (RESERVE + 2, 2), (RESERVE + 3, 3), (RESERVE + 4, 4)]
    records = [change("live", *each) for each in sorted([*kept, (2, 2)])] + [change(COLD, *each) for each in kept]
    end = {"node": 1, "topic": TOPIC, "partition": 0}
    return History(
        transactions=[{"at": n, "is_committed": n != 9, "changes": [[TOPIC, "u", row(n)]]} for n in (1, 2, 9, 3, 4)],
        tables=[{"topic": TOPIC, "rows": [row(4)]}],
        random_tables=[{"topic": "r", "rows": [row(1)]}],
        folds=[{"topic": "r", "rows": [row(1) | {"dropped": 1}]}],
        audits=[{"source": "db", "tables": [{"outcome": "equal"}]}],
        records=records + [event(observer, offset) for observer in ("live", COLD) for offset in (0, 1)],
        ends=[end | {"asked_at": 2.1, "at": 2.2, "offset": 3}, end | {"asked_at": 2.3, "at": 2.4, "offset": 3}],
        starts=[end | {"at": 8, "offset": 3, "max_age": 6}, end | {"at": 8.4, "offset": 4, "max_age": 6}],
        expiries=[{"max_age": 6, "seconds": 7, "kept": []}],
        views=[{"topic": TOPIC, "ids": [1]}],
        shown=[change("viewer", offset, 0) for offset in (0, 1, *range(RESERVE + 2, RESERVE + 9))],
        jumps=[{"source": "db", "count": 1}],
        produced=[
            {"at": 1, "topic": "events", "partition": 0, "offset": offset, "id": n}
            for n, offset in enumerate([None, 1])
        ],
        kafka_transactions=[
            {"producer": "p", "number": number, "outcome": outcome, "places": [[topic, 0] for topic in LEDGER]}
            for number, outcome in enumerate(["committed", "aborted", "unknown", "unknown", "committed"])
        ],
        entries=[entry(each, number, index) for each in ("live", COLD) for number in (0, 2, 4) for index in (0, 1)],
        commits=[
            {"group": "g", "offset": offset, "outcome": outcome}
            for offset, outcome in [(1, "acknowledged"), (2, "unknown"), (3, "acknowledged"), (3, "fetched")]
        ],
        calms=[{"seconds": 2, "behind": []}],
        usage=[{"node": 1, "pid": 7, "memory_bytes": mib << 20, "open_files": 50} for mib in (30, 40)],
    )


def edit(history, offset, observers=("live", COLD), topic=TOPIC, **fields):
    for record in history.records:
        if (record["topic"], record["offset"]) == (topic, offset) and record["observer"] in observers:
            record.update(fields)


def drop(history, offset, observers=("live", COLD), topic=TOPIC):
    gone = [(observer, topic, offset) for observer in observers]
    history.records = [
        each for each in history.records if (each["observer"], each["topic"], each["offset"]) not in gone
    ]


def unread(history, number, indexes=(0, 1), observers=("live", COLD)):
    gone = [entry(observer, number, index) for observer in observers for index in indexes]
    history.entries = [each for each in history.entries if each not in gone]


def read_too(history, number, indexes=(0, 1), observers=("live", COLD)):
    history.entries += [entry(observer, number, index) for observer in observers for index in indexes]
    history.entries.sort(key=lambda each: each["offset"])


def swap_transactions(history, first, second):
    for each in history.entries:
        each["number"] = {first: second, second: first}.get(each["number"], each["number"])


def restore(history):
    """Change 5 inserts a second row. A restore undoes it and change 4; the new snapshot carries 6, and 8 follows."""
    ghost = row(5) | {"id": 2}
    history.restores.append({"source": "db", "restored_at": 5.5, "ordered_at": 6.5, "at": 7.5, "has_stopped": True})
    history.transactions += [
        {"at": each["stamp"], "is_committed": True, "changes": [[TOPIC, op, each]]}
        for op, each in [("c", ghost), ("u", row(6)), ("u", row(8))]
    ]
    history.tables[0]["rows"] = [row(8)]
    snapshot = {"made_at": 7, "is_logged": False}
    for observer in ("live", COLD):
        history.records += [
            change(observer, RESERVE + 5, 5) | {"id": 2, "op": "c", "before": None, "after": ghost},
            change(observer, RESERVE + 6, 6) | snapshot | {"op": "r", "before": None},
            change(observer, RESERVE + 7, 7) | snapshot | {"id": 2, "op": "d", "before": ghost, "after": None},
            change(observer, RESERVE + 8, 8) | {"before": row(6)},
        ]


def restored(fault):
    def inflict(history):
        restore(history)
        fault(history)

    return inflict


FAULTS = {
    checker.observers_agree: {
        "cold differs from hot": lambda h: edit(h, 1, [COLD], digest="other"),
        "a probe differs": lambda h: h.records.append(change("probe-1", 1, 3)),
        "served and not stored": lambda h: drop(h, RESERVE + 4, [COLD]),
        "a hole before a jump": lambda h: drop(h, 0, [COLD]),
    },
    checker.committed_changes_appear_once_in_order: {
        "one is lost": lambda h: drop(h, RESERVE + 3),
        "the last is lost": lambda h: drop(h, RESERVE + 4),
        "all are lost": lambda h: h.records.clear(),
        "lost in a jump": lambda h: drop(h, RESERVE + 2, [COLD]),
        "out of order": lambda h: h.transactions.reverse(),
        "rolled back": lambda h: h.records.append(change(COLD, RESERVE + 5, 9)),
        "another value": lambda h: edit(h, 1, after=row(1) | {"amount": 0}),
        "twice": lambda h: h.records.append(change(COLD, RESERVE + 5, 4)),
        "twice in an unreported jump": lambda h: h.jumps.clear(),
        "lost before a restore": restored(lambda h: drop(h, RESERVE + 5)),
        "lost after the new snapshot": restored(lambda h: drop(h, RESERVE + 8)),
        "a delete that is made up with no restore": restored(lambda h: edit(h, RESERVE + 7, made_at=8)),
    },
    checker.a_restore_is_never_silent: {
        "the source goes on": restored(lambda h: h.restores[0].update(has_stopped=False)),
        "the new history is served": restored(lambda h: edit(h, RESERVE + 6, op="u", is_logged=True)),
    },
    checker.consumers_never_skip_or_step_back: {
        "a skip": lambda h: drop(h, 1, ["live"]),
        "a late start": lambda h: drop(h, 0, ["live"]),
        "a skip after a jump": lambda h: drop(h, RESERVE + 2, ["live"]),
        "an unreported jump": lambda h: h.jumps.clear(),
        "a step back": lambda h: h.records.append(change("live", 1, 1)),
        "out of range": lambda h: h.refusals.append({"observer": "live", "error": "out of range"}),
    },
    checker.end_offsets_never_fall: {
        "below an end": lambda h: h.ends[1].update(node=2, offset=2),
        "below a record": lambda h: h.ends[0].update(offset=1),
    },
    checker.records_stay_for_their_age: {"dropped early": lambda h: h.starts[0].update(offset=4)},
    checker.records_go_in_time: {
        "late": lambda h: h.expiries[0].update(seconds=60),
        "never": lambda h: h.expiries[0].update(kept=[TOPIC]),
    },
    checker.views_show_all_their_records_and_no_others: {
        "one is passed over": lambda h: h.shown.pop(1),
        "one too many": lambda h: h.shown[0].update(id=2),
    },
    checker.each_before_is_the_last_after: {
        "another before": lambda h: edit(h, RESERVE + 3, before=row(1)),
        "no before": lambda h: edit(h, 1, before=None),
        "a stale backfill": lambda h: h.records.append(change(COLD, RESERVE + 5, 0)),
        "an undone row after the new snapshot": restored(lambda h: edit(h, RESERVE + 8, before=row(4))),
    },
    checker.folded_topics_equal_their_tables: {
        "another value": lambda h: h.tables[0].update(rows=[row(5)]),
        "a row too few": lambda h: h.tables[0]["rows"].append(row(0) | {"id": 2}),
        "a row too many": lambda h: h.tables[0].update(rows=[]),
        "a row that a restore undid": restored(lambda h: drop(h, RESERVE + 7)),
    },
    checker.topics_make_up_for_what_the_log_lacks: {
        "a stale value": lambda h: h.folds[0].update(rows=[row(0)]),
        "a row under two keys": lambda h: h.folds[0]["rows"].append(row(1)),
        "a row in an empty table": lambda h: h.random_tables[0]["rows"].clear(),
        "a topic that was not read": lambda h: h.folds.clear(),
        "a false alarm": lambda h: h.audits[0]["tables"][0].update(outcome="different"),
    },
    checker.acknowledged_records_survive: {
        "lost": lambda h: drop(h, 1, topic="events"),
        "lost, and acknowledged without an offset": lambda h: drop(h, 0, topic="events"),
        "replaced": lambda h: edit(h, 1, topic="events", id=5),
        "twice": lambda h: h.records.append(event(COLD, 2) | {"id": 1}),
    },
    checker.aborted_transactions_are_never_read: {
        "by all": lambda h: read_too(h, 1),
        "only from the bucket": lambda h: read_too(h, 1, observers=[COLD]),
        "one record, by a probe": lambda h: read_too(h, 1, [0], ["probe-calm-1"]),
        "one that never began": lambda h: read_too(h, 5),
        "in another partition": lambda h: h.entries[0].update(partition=1),
    },
    checker.committed_transactions_are_never_lost: {
        "a whole one": lambda h: unread(h, 0),
        "one record": lambda h: unread(h, 4, [1]),
        "passed over by a consumer": lambda h: unread(h, 0, observers=["live"]),
        "served and not stored": lambda h: unread(h, 4, observers=[COLD]),
        "all": lambda h: h.entries.clear(),
    },
    checker.transactions_are_never_torn: {
        "a committed one": lambda h: unread(h, 0, [1]),
        "an aborted one": lambda h: read_too(h, 1, [0]),
        "an unknown one": lambda h: read_too(h, 3, [0]),
        "only in the bucket": lambda h: unread(h, 2, [0], [COLD]),
        "an unknown one with both outcomes": lambda h: unread(h, 2, observers=[COLD]),
    },
    checker.transactional_records_appear_once_in_order: {
        "read twice": lambda h: read_too(h, 2, [0], ["live"]),
        "stored twice": lambda h: h.entries.append(entry(COLD, 4, 0) | {"offset": 9}),
        "moved": lambda h: h.entries[-1].update(offset=9),
        "two at one offset": lambda h: h.entries.append(entry("probe-calm-1", 3, 0) | {"offset": 4}),
        "out of order": lambda h: swap_transactions(h, 0, 2),
    },
    checker.acknowledged_commits_survive: {
        "an earlier one is back": lambda h: h.commits[-1].update(offset=1),
        "none is left": lambda h: h.commits[-1].update(offset=-1),
    },
    checker.lag_drains_after_healing: {
        "still behind": lambda h: h.calms[0].update(behind=["live"]),
        "cut short": lambda h: h.tables.clear(),
    },
    checker.memory_and_open_files_stay_flat: {
        "memory": lambda h: h.usage[1].update(memory_bytes=200 << 20),
        "files": lambda h: h.usage[1].update(open_files=200),
    },
}


def test_a_history_with_a_reported_jump_and_a_rollback_keeps_every_rule(history):
    assert check(history) == {}


def test_a_history_with_a_restore_and_a_new_snapshot_keeps_every_rule(history):
    restore(history)
    assert check(history) == {}


def test_a_transaction_may_be_read_again_after_a_new_assignment_and_in_part_by_a_probe(history):
    history.entries += [entry("live", 2, 0) | {"assignment": 1}, entry("probe-calm-1", 0, 0)]
    assert check(history) == {}


@pytest.mark.parametrize(
    ("rule", "fault"),
    [
        pytest.param(rule, fault, id=f"{rule.__name__}: {name}")
        for rule in RULES
        for name, fault in FAULTS[rule].items()
    ],
)
def test_each_rule_finds_the_histories_that_break_it(history, rule, fault):
    fault(history)
    assert rule.__name__ in check(history)
