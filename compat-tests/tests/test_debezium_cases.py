"""Debezium's recordings, replayed on the binary. debezium-cases/README.md describes them."""

import difflib
import json
from collections import Counter, defaultdict

import pytest

from debezium import corrections, mongodb_corrections, postgres_corrections
from debezium.connector import imported, read_topics
from debezium.corrections import corrected
from debezium.recording import NAMES, Case, Event
from documents import await_equal
from harness import Server, config_for
from harness.mysql import CDC_PASSWORD


@pytest.fixture(scope="module")
def mysql():
    """The recordings are of a server that logs no cascades. From 9.6 on, MySQL has to be told not to."""
    with Server("mysql", {"loose_innodb_native_foreign_keys": "ON"}) as server:
        yield server


@pytest.fixture
def replay(request, create_database, start_gateway):
    """Runs a case with the configuration that `configure(database)` gives, and returns the topics that have records."""

    def run(case, configure, expected=None):
        database = create_database(request.getfixturevalue(case.folder.parent.name), case.database)
        case.run("setup.sql", database)
        config = configure(database)
        config["sources"]["shop"]["exact_tables"] = False
        gateway = start_gateway(config)
        # PostgreSQL's log has no nullability and no defaults, so the catalog is read before it changes again.
        case.run(
            "changes.sql", database, lambda: case.folder.parent.name == "postgres" and gateway.catch_up(database.server)
        )
        topics = read_topics(gateway, database, Counter(event.topic for event in expected or case.recorded()))
        return {topic: records for topic, records in topics.items() if records}

    return run


def by_topic(events):
    topics = defaultdict(list)
    for event in events:
        topics[event.topic].append(event)
    return topics


def assert_same(served, expected):
    for offset, (ours, theirs) in enumerate(zip(served, expected, strict=False)):
        ours, theirs = vars(ours.steady()), vars(theirs.steady())
        # As text, so that the order of fields counts, and `true` is not `1`.
        lines = [json.dumps(event, indent=0).splitlines() for event in (theirs, ours)]
        difference = " ".join(difflib.unified_diff(*lines, "recorded", "served", n=1, lineterm=""))
        assert not difference, f"offset {offset} of {ours['topic']}: {difference}"
    assert len(served) == len(expected)


def sources_of_same_topics(topics, recorded):
    """Asserts that the topics are the recorded ones, and returns their `source` blocks in the recorded order."""
    expected = by_topic(recorded)
    assert sorted(topics) == sorted(expected)
    for topic, records in topics.items():
        assert_same([Event.served(record) for record in records], expected[topic])
    unread = {topic: iter(records) for topic, records in topics.items()}
    values = [Event.served(next(unread[event.topic])).payload for event in recorded]
    return [value["source"] for value in values if "source" in value]


@pytest.mark.parametrize("name", NAMES["mysql"])
def test_an_imported_connector_gives_the_recorded_events(name, replay):
    case = Case("mysql", name)
    recorded = corrected(corrections.CORRECTIONS.get(name, []), case.recorded())

    topics = replay(case, lambda database: imported(database, case.properties))

    if "include.schema.changes" not in case.properties:
        assert topics.pop("shop"), "Debezium has the schema-change topic by default"
    sources = sources_of_same_topics(topics, recorded)
    positions = [(source["file"], source["pos"], source["row"]) for source in sources if source["gtid"]]
    assert positions == sorted(positions), "the order across topics is not the recorded one"


@pytest.fixture(scope="module")
def superuser(postgres):
    """Debezium's default publication is of all tables, which only a superuser can create."""
    postgres.create_user("debezium", CDC_PASSWORD, "SUPERUSER")
    yield "debezium"
    postgres.root.execute("DROP ROLE debezium")


@pytest.mark.parametrize("name", NAMES["postgres"])
def test_an_imported_postgres_connector_gives_the_recorded_events(name, replay, superuser):
    case = Case("postgres", name)
    recorded = corrected(postgres_corrections.CORRECTIONS.get(name, []), case.recorded())

    topics = replay(
        case, lambda database: imported(database, {"database.user": superuser, **case.properties}), recorded
    )

    positions = [source["lsn"] for source in sources_of_same_topics(topics, recorded) if source["snapshot"] == "false"]
    assert positions == sorted(positions), "the order across topics is not the recorded one"


@pytest.mark.parametrize("name", ["crud", "composite_key", "key_update", "no_key"])
def test_the_json_format_gives_the_recorded_payloads_without_schemas(name, replay):
    case = Case("mysql", name)
    expected = by_topic(case.recorded())

    topics = replay(case, lambda database: config_for(database, format={"type": "json", "decimals": "precise"}))

    assert sorted(topics) == sorted(expected)
    for topic, records in topics.items():
        served = [Event.served(record) for record in records]
        for ours, theirs in zip(served, expected[topic], strict=True):
            ours.key = ours.key and {"schema": theirs.key["schema"], "payload": json.loads(ours.key)}
            ours.value = ours.value and {"schema": theirs.value["schema"], "payload": json.loads(ours.value)}
            ours.key_text = theirs.key_text
        assert_same(served, expected[topic])


def with_reads_by_key(events):
    """Debezium reads a collection in the order of its files, so another read is its last."""
    reads = [event for event in events if event.payload.get("op") == "r"]
    marks = sorted(event.payload["source"].pop("snapshot") for event in reads)
    assert marks == ["last", *["true"] * len(reads)][: len(reads)]
    return sorted(events, key=lambda event: (event.topic, event not in reads, event.key_text if event in reads else ""))


@pytest.mark.parametrize("name", sorted(set(NAMES["mongodb"]) - {"drop_rename"}))
def test_an_imported_mongodb_connector_gives_the_recorded_events(name, mongodb, create_database, start_gateway):
    case = Case("mongodb", name)
    recorded = corrected(mongodb_corrections.CORRECTIONS.get(name, []), case.recorded())
    database = create_database(mongodb, case.database)
    case.run_commands("setup.jsonl", database)
    gateway = start_gateway(imported(database, case.properties))

    case.run_commands("changes.jsonl", database)

    topics = read_topics(gateway, database, Counter(event.topic for event in recorded))
    served = [Event.served(record) for topic in sorted(topics) for record in topics[topic]]
    assert_same(with_reads_by_key(served), with_reads_by_key(recorded))


def test_the_recorded_drops_and_renames_leave_each_topic_equal_to_its_collection(
    mongodb, create_database, start_gateway
):
    """Debezium gives no event for any of them."""
    case = Case("mongodb", "drop_rename")
    database = create_database(mongodb, case.database)
    case.run_commands("setup.jsonl", database)
    gateway = start_gateway(config_for(database))
    names = set()

    def compare():
        names.update(database.handle.list_collection_names())
        for name in names:
            await_equal(gateway, database, name)

    case.run_commands("changes.jsonl", database, compare)

    assert sorted(read_topics(gateway, database, {})) == [database.topic(name) for name in ("a", "b", "renamed")]
