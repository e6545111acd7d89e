"""The rules that a history must keep. Each yields its violations, and knows nothing but the history."""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from chaos.history import COLD, PROBE, Event, History

JUMP_MIN = 1000
"""A jump skips at least 10,000 offsets, of which the first may have been served. A hole this large counts as one."""
MEMORY_GROWTH_MAX_BYTES = 64 << 20
OPEN_FILES_GROWTH_MAX = 48
EXPIRY_SLACK_SECONDS = 20
"""For commits and probes on a loaded machine."""

Row = dict[str, Any]
Change = tuple[str, int, int]
"""The operation, the row's id and its stamp."""


class Committed(NamedTuple):
    change: Change
    row: Row
    is_due: bool
    """False from a restore to the end of the new snapshot, which may carry the change instead."""


class Landings:
    """The first offset after each jump, of those that any observer read."""

    def __init__(self, history: History) -> None:
        self._offsets: dict[tuple[str, int], list[int]] = defaultdict(list)
        last: dict[tuple[str, int], int] = {}
        for topic, partition, offset in sorted(map(_offset_of, history.records)):
            if offset - last.get((topic, partition), 0) >= JUMP_MIN:
                self._offsets[topic, partition].append(offset)
            last[topic, partition] = offset

    def jumps_before(self, topic: str, partition: int, offset: int) -> int:
        return bisect.bisect_right(self._offsets[topic, partition], offset)

    def __contains__(self, place: tuple[str, int, int]) -> bool:
        return place[2] in self._offsets[place[:2]]


def observers_agree(history: History) -> Iterator[str]:
    """An offset holds one record for everyone. The bucket has it in the end, unless a jump dropped it."""
    first: dict[tuple[str, int, int], Event] = {}
    for record in history.records:
        other = first.setdefault(_offset_of(record), record)
        if other["digest"] != record["digest"]:
            yield f"{_where(record)} differs from what {other['observer']} read: {record}, {other}"
    stored = {_offset_of(record) for record in history.records if record["observer"] == COLD}
    landings = Landings(history)
    last_before_jump = {(*place[:2], landings.jumps_before(*place)): place[2] for place in sorted(stored)}
    for (topic, partition, offset), record in first.items():
        jumps_before = landings.jumps_before(topic, partition, offset)
        is_last = offset > last_before_jump.get((topic, partition, jumps_before), -1)
        if (topic, partition, offset) not in stored and not (is_last and jumps_before < _jumps(history, topic)):
            yield f"{_where(record)} is not in the bucket"


def committed_changes_appear_once_in_order(history: History) -> Iterator[str]:
    """And no others do. Only across a reported jump may an observer go back to a change that it has had."""
    partition_of = {(record["topic"], record["id"]): record["partition"] for record in history.records}
    committed: dict[tuple[str, int], list[Committed]] = defaultdict(list)
    for transaction in history.transactions:
        for topic, op, row in transaction["changes"] if transaction["is_committed"] else ():
            is_due = _restore_at(history, topic, transaction["at"]) is None
            entry = Committed((op, row["id"], row["stamp"]), row, is_due)
            committed[topic, partition_of.get((topic, row["id"]), 0)].append(entry)
    streams, captured = history.streams(), {table["topic"] for table in history.tables}
    places = set(committed) | {(topic, partition) for _, topic, partition in streams if topic in captured}
    landings = Landings(history)
    for observer, (topic, partition) in itertools.product({name for name, _, _ in streams} | {COLD}, places):
        records = _by_offset(streams.get((observer, topic, partition), []))
        records = [record for record in records if not _is_swept(history, record)]
        if fault := _departure(records, committed[topic, partition], landings, _jumps(history, topic)):
            yield f"{observer} in {topic}/{partition}: {fault}"


def _departure(records: list[Event], committed: list[Committed], landings: Landings, jumps: int) -> str | None:
    """Where the records first depart from the committed changes."""
    index_of = {entry.change: index for index, entry in enumerate(committed)}
    due, jumps_passed = 0, 0
    for record in (record for record in records if record["op"] not in (None, "r")):
        row = record["after"] or record["before"]
        index = index_of.get(change := (record["op"], row["id"], row["stamp"]))
        if index is None or (record["after"] and row != committed[index].row):
            return f"offset {record['offset']} holds {record['op']} of {row}, which was never committed"
        jumps_before = landings.jumps_before(*_offset_of(record))
        may_repeat = jumps_passed < jumps_before <= jumps
        lacked = _first_due(committed[due:index])
        if lacked or (index < due and not may_repeat):
            fault = f"lacks {lacked} before" if lacked else "repeats"
            return f"offset {record['offset']} {fault} {change}"
        due, jumps_passed = index + 1, jumps_before
    lacked = _first_due(committed[due:])
    return f"{lacked} and all after it are missing" if lacked else None


def _first_due(committed: list[Committed]) -> Change | None:
    return next((entry.change for entry in committed if entry.is_due), None)


def a_restore_is_never_silent(history: History) -> Iterator[str]:
    """The source stops, also after a restart, and serves no change of the new history until an operator's order."""
    for restore in history.restores:
        if not restore["has_stopped"]:
            yield f"the source did not stop, or forgot that it had: {restore}"
    forked = set()
    # A delete that was rolled back can be made again after the order.
    for transaction in (each for each in history.transactions if each["is_committed"]):
        for topic, op, row in transaction["changes"]:
            made = _restore_at(history, topic, transaction["at"])
            if made and transaction["at"] < made["ordered_at"]:
                forked.add((topic, op, row["id"], row["stamp"]))
    for record in history.records:
        row = record["after"] or record["before"]
        if record["is_logged"] and row and (record["topic"], record["op"], row["id"], row["stamp"]) in forked:
            yield f"{_where(record)} holds a change from between a restore and the order of a new snapshot"


def consumers_never_skip_or_step_back(history: History) -> Iterator[str]:
    """Offsets follow one another, but for reported jumps. A new assignment may go back to the group's commit."""
    for refusal in history.refusals:
        yield f"{refusal['observer']} lost its place: {refusal['error']}"
    streams = history.streams()
    landings = Landings(history)
    for (_, topic, partition), records in streams.items():
        for last, record in itertools.pairwise(records):
            if record["offset"] <= last["offset"] and record["assignment"] == last["assignment"]:
                yield f"{_where(record)} came after offset {last['offset']}"
        for previous, record in itertools.pairwise([{"offset": -1}, *_by_offset(records)]):
            jumps_passed = landings.jumps_before(topic, partition, previous["offset"])
            has_jumped = jumps_passed < landings.jumps_before(*_offset_of(record)) <= _jumps(history, topic)
            if not (_offset_of(record) in landings if has_jumped else record["offset"] == previous["offset"] + 1):
                yield f"{_where(record)} skips from offset {previous['offset']}"


def end_offsets_never_fall(history: History) -> Iterator[str]:
    """No node states an end below one that any node has stated, or below a record that was read or acknowledged."""
    floors = [(end, end["offset"]) for end in history.ends]
    floors += [(each, each["offset"] + 1) for each in history.records + history.produced if each["offset"] is not None]
    rises: dict[tuple[str, int], list[tuple[float, int]]] = defaultdict(lambda: [(0.0, 0)])
    for event, floor in sorted(floors, key=lambda pair: pair[0]["at"]):
        if floor > (known := rises[event["topic"], event["partition"]])[-1][1]:
            known.append((event["at"], floor))
    for end in history.ends:
        known = rises[end["topic"], end["partition"]]
        if end["offset"] < (floor := known[bisect.bisect_left(known, (end["asked_at"], 0)) - 1][1]):
            yield f"an end fell below {floor}: {end}"


def records_stay_for_their_age(history: History) -> Iterator[str]:
    """What lies past an end was not readable when that was asked for, so it must stay for `max_age` from then."""
    ends: dict[tuple[str, int], list[Event]] = defaultdict(list)
    for end in sorted(history.ends, key=lambda end: end["asked_at"]):
        ends[end["topic"], end["partition"]].append(end)
    for start in history.starts:
        known = ends[start["topic"], start["partition"]]
        first = bisect.bisect_right(known, start["at"] - start["max_age"], key=lambda end: end["asked_at"])
        if first < len(known) and known[first]["offset"] < start["offset"]:
            yield f"records were dropped early: {start} after the end {known[first]}"


def records_go_in_time(history: History) -> Iterator[str]:
    for expiry in history.expiries:
        if expiry["kept"] or expiry["seconds"] > 1.25 * expiry["max_age"] + EXPIRY_SLACK_SECONDS:
            yield f"records outlived their age: {expiry}"


def views_show_all_their_records_and_no_others(history: History) -> Iterator[str]:
    """So neither a marker nor a carried commit passes one."""
    ids = {view["topic"]: view["ids"] for view in history.views}
    shown = {_offset_of(record) for record in history.shown}
    for record in history.records:
        is_due = record["observer"] == COLD and record["id"] in ids.get(record["topic"], ())
        if is_due and _offset_of(record) not in shown:
            yield f"{_where(record)} did not reach the view's consumer"
    for record in history.shown:
        if record["id"] not in ids[record["topic"]]:
            yield f"the view showed {record}"


def each_before_is_the_last_after(history: History) -> Iterator[str]:
    """A backfill's row is that too. A column that was added in between is null, and one that was dropped is gone.

    The first record of a key in the snapshot after a restore follows nothing.
    """
    for (observer, _, _), records in history.streams().items():
        rows: dict[int, Row | None] = {}
        renewed = set()
        for record in records if observer == COLD else ():
            restore = _restore_at(history, record["topic"], record["made_at"])
            if restore and (restore["at"], record["id"]) not in renewed:
                renewed.add((restore["at"], record["id"]))
                rows[record["id"]] = record["after"]
            elif record["op"] == "r" and record["id"] not in rows:
                rows[record["id"]] = record["after"]
            elif record["op"] is not None:
                last, stated = rows.get(record["id"]), record["after" if record["op"] == "r" else "before"]
                if not _is_same_row(stated, last):
                    yield f"{_where(record)} says that the row was {stated}, and it was {last}"
                rows[record["id"]] = record["after"]


def folded_topics_equal_their_tables(history: History) -> Iterator[str]:
    """Also where a restore has undone changes that they hold."""
    streams = history.streams()
    for observer, table in itertools.product({name for name, _, _ in streams} | {COLD}, history.tables):
        read = (records for (name, topic, _), records in streams.items() if (name, topic) == (observer, table["topic"]))
        folded = {record["id"]: record["after"] for records in read for record in records}
        rows = {row["id"]: row for row in table["rows"]}
        for id_ in rows.keys() | folded.keys():
            if not _is_same_row(rows.get(id_), folded.get(id_)):
                yield f"{observer} has {folded.get(id_)} in {table['topic']}, and the table has {rows.get(id_)}"


def topics_make_up_for_what_the_log_lacks(history: History) -> Iterator[str]:
    """Those of the tables with cascades, large values and DDL. An audit agrees, for all tables."""
    folds = {each["topic"]: each["rows"] for each in history.folds}
    for table in history.random_tables:
        columns = sorted({column for row in table["rows"] for column in row})
        expected, folded = (
            Counter(tuple(row.get(column) for column in columns) for row in rows)
            for rows in (table["rows"], folds.get(table["topic"], []))
        )
        if folded != expected:
            yield f"{table['topic']} lacks {list(expected - folded)!r:.400}, and has {list(folded - expected)!r:.400}"
    for audit in history.audits:
        yield from (f"an audit of {audit['source']}: {each}" for each in audit["tables"] if each["outcome"] != "equal")


def acknowledged_records_survive(history: History) -> Iterator[str]:
    """Each at its offset if the producer was told of one, once, and in the order sent."""
    stored = {_offset_of(record): record["id"] for record in history.records if record["observer"] == COLD}
    ids = {(topic, partition, number) for (topic, partition, _), number in stored.items()}
    for record in history.produced:
        if record["offset"] is None:
            if (record["topic"], record["partition"], record["id"]) not in ids:
                yield f"{record} was acknowledged, and its partition lacks it"
        elif (found := stored.get(_offset_of(record))) != record["id"]:
            yield f"{record} was acknowledged, and its offset holds {found}"
    topics = {record["topic"] for record in history.produced}
    for (observer, topic, _), records in history.streams().items():
        for last, record in itertools.pairwise(records if observer == COLD and topic in topics else ()):
            if record["id"] <= last["id"]:
                yield f"{_where(record)} holds record {record['id']} after {last['id']}"


def aborted_transactions_are_never_read(history: History) -> Iterator[str]:
    """Jepsen's aborted read. Nor is a record read that no transaction wrote to that partition."""
    transactions = {_name_of(each): each for each in history.kafka_transactions}
    for entry in history.entries:
        transaction = transactions.get(_name_of(entry))
        if transaction is None or dict(enumerate(transaction["places"])).get(entry["index"]) != _place_of(entry):
            yield f"{_where(entry)} holds a record that was not sent there: {entry}"
        elif transaction["outcome"] == "aborted":
            yield f"{_where(entry)} holds a record of {transaction}"


def committed_transactions_are_never_lost(history: History) -> Iterator[str]:
    """Jepsen's lost write."""
    for transaction, unread in _unread_records(history):
        for observer, indexes in unread.items():
            if indexes and transaction["outcome"] == "committed":
                yield f"{observer} lacks records {indexes} of {transaction}"


def transactions_are_never_torn(history: History) -> Iterator[str]:
    """Whatever its outcome, once anyone has read one of its records, everyone reads them all."""
    seen = {_name_of(entry) for entry in history.entries}
    for transaction, unread in _unread_records(history):
        for observer, indexes in unread.items():
            if indexes and _name_of(transaction) in seen:
                yield f"{observer} lacks records {indexes} of {transaction}, of which some were read"


def _unread_records(history: History) -> Iterator[tuple[Event, dict[str, list[int]]]]:
    """Each Kafka transaction, and for each observer that reads everything the indexes that it has not read."""
    read = {(entry["observer"], *_name_of(entry), entry["index"]) for entry in history.entries}
    observers = sorted({observer for observer, *_ in read if not observer.startswith(PROBE)} | {COLD})
    for transaction in history.kafka_transactions:
        name, indexes = _name_of(transaction), range(len(transaction["places"]))
        yield transaction, {each: [n for n in indexes if (each, *name, n) not in read] for each in observers}


def transactional_records_appear_once_in_order(history: History) -> Iterator[str]:
    """Each has one offset, and each offset one record. Only a new assignment may go back to the group's commit."""
    offset_of: dict[tuple[str, int, int], tuple[str, int, int]] = {}
    record_at: dict[tuple[str, int, int], tuple[str, int, int]] = {}
    last_offsets: dict[tuple[object, ...], int] = {}
    for entry in history.entries:
        record, offset = (*_name_of(entry), entry["index"]), _offset_of(entry)
        if offset_of.setdefault(record, offset) != offset:
            yield f"{_where(entry)} holds {record}, which is also at {offset_of[record]}"
        if record_at.setdefault(offset, record) != record:
            yield f"{_where(entry)} holds {record}, and also {record_at[offset]}"
        reading = entry["observer"], entry["assignment"], *_place_of(entry)
        if entry["offset"] <= last_offsets.get(reading, -1):
            yield f"{_where(entry)} came after offset {last_offsets[reading]}"
        last_offsets[reading] = entry["offset"]
    last_records: dict[tuple[str, int, str], tuple[str, int, int]] = {}
    for (topic, partition, number), record in sorted(record_at.items()):
        if record < (last := last_records.get((topic, partition, record[0]), record)):
            yield f"{topic}/{partition} at {number} holds {record} after {last}"
        last_records[topic, partition, record[0]] = record


def acknowledged_commits_survive(history: History) -> Iterator[str]:
    """A group's offset is the last that was acknowledged, or one whose request had no answer and may have come late."""
    last: dict[str, int] = defaultdict(lambda: -1)
    unknown = set()
    for commit in history.commits:
        group, offset = commit["group"], commit["offset"]
        if commit["outcome"] == "acknowledged":
            last[group] = offset
        elif commit["outcome"] == "unknown":
            unknown.add((group, offset))
        elif offset != last[group] and (group, offset) not in unknown:
            yield f"{commit} after {last[group]} was acknowledged"


def lag_drains_after_healing(history: History) -> Iterator[str]:
    for calm in history.calms:
        if calm["behind"]:
            yield f"{calm['seconds']:.0f} s after healing, these were still behind: {calm['behind']}"
    if not history.tables:
        yield "the run did not reach its end"


def memory_and_open_files_stay_flat(history: History) -> Iterator[str]:
    """In every calm, against the first calm of the same process.

    Open files count from the most that any had then: they are mostly connections, and any node may come to lead.
    """
    first: dict[int, Event] = {}
    for usage in history.usage:
        first.setdefault(usage["pid"], usage)
    files_max = max((usage["open_files"] for usage in first.values()), default=0) + OPEN_FILES_GROWTH_MAX
    for usage in history.usage:
        start = first[usage["pid"]]
        for name, most in [
            ("memory_bytes", start["memory_bytes"] + MEMORY_GROWTH_MAX_BYTES),
            ("open_files", files_max),
        ]:
            if usage[name] > most:
                yield f"{name} of node {usage['node']} grew from {start[name]} to {usage[name]}"


RULES: list[Callable[[History], Iterator[str]]] = [
    observers_agree,
    committed_changes_appear_once_in_order,
    a_restore_is_never_silent,
    consumers_never_skip_or_step_back,
    end_offsets_never_fall,
    records_stay_for_their_age,
    records_go_in_time,
    views_show_all_their_records_and_no_others,
    each_before_is_the_last_after,
    folded_topics_equal_their_tables,
    topics_make_up_for_what_the_log_lacks,
    acknowledged_records_survive,
    aborted_transactions_are_never_read,
    committed_transactions_are_never_lost,
    transactions_are_never_torn,
    transactional_records_appear_once_in_order,
    acknowledged_commits_survive,
    lag_drains_after_healing,
    memory_and_open_files_stay_flat,
]


def check(history: History) -> dict[str, list[str]]:
    """The violations of each rule that has any."""
    return {rule.__name__: violations for rule in RULES if (violations := list(rule(history)))}


def _offset_of(record: Event) -> tuple[str, int, int]:
    return record["topic"], record["partition"], record["offset"]


def _place_of(entry: Event) -> list[object]:
    return [entry["topic"], entry["partition"]]


def _name_of(event: Event) -> tuple[str, int]:
    """Of a Kafka transaction, or of the one that an entry belongs to."""
    return event["producer"], event["number"]


def _where(record: Event) -> str:
    return "{topic}/{partition} at {offset}, as {observer} read it,".format(**record)


def _by_offset(records: Iterable[Event]) -> list[Event]:
    return [record for _, record in sorted({record["offset"]: record for record in records}.items())]


def _jumps(history: History, topic: str) -> int:
    return max((each["count"] for each in history.jumps if topic.startswith(each["source"] + ".")), default=0)


def _restore_at(history: History, topic: str, at: float) -> Event | None:
    """The restore of the topic's database that had been made by then, and whose new snapshot had not ended."""
    own = (each for each in history.restores if topic.startswith(each["source"] + "."))
    return next((each for each in own if each["restored_at"] <= at <= each["at"]), None)


def _is_swept(history: History, record: Event) -> bool:
    """Whether it is the delete of a key that the snapshot after a restore did not find."""
    is_made_up = record["op"] == "d" and not record["is_logged"]
    return is_made_up and _restore_at(history, record["topic"], record["made_at"]) is not None


def _is_same_row(newer: Row | None, older: Row | None) -> bool:
    if newer is None or older is None:
        return newer is older
    return all(older.get(column) == value for column, value in newer.items())
