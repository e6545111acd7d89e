"""Debezium's recordings, replayed on the binary. debezium-cases/README.md describes them."""

import json
from collections import Counter, defaultdict

import pytest

from debezium.connector import imported, read_topics
from debezium.corrections import corrected
from debezium.recording import NAMES, Case, Event
from harness import config_for


@pytest.fixture
def replay(mysql, create_database, start_gateway):
    """Runs a case with the configuration that `configure(database)` gives, and returns the topics that have records."""

    def run(case, configure):
        database = create_database(mysql, case.database)
        case.run("setup.sql", database)
        gateway = start_gateway(configure(database))
        case.run("changes.sql", database)
        topics = read_topics(gateway, database, Counter(event.topic for event in case.recorded()))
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
        assert json.dumps(ours, indent=1) == json.dumps(theirs, indent=1), f"offset {offset} of {ours['topic']}"
    assert len(served) == len(expected)


@pytest.mark.parametrize("name", NAMES)
def test_an_imported_connector_gives_the_recorded_events(name, replay):
    case = Case(name)
    recorded = corrected(name, case.recorded())
    expected = by_topic(recorded)

    topics = replay(case, lambda database: imported(database, case.properties))

    if "include.schema.changes" not in case.properties:
        assert topics.pop("shop"), "Debezium has the schema-change topic by default"
    assert sorted(topics) == sorted(expected)
    for topic, records in topics.items():
        assert_same([Event.served(record) for record in records], expected[topic])

    unread = {topic: iter(records) for topic, records in topics.items()}
    values = [Event.served(next(unread[event.topic])).payload for event in recorded]
    sources = [value["source"] for value in values if "source" in value]
    positions = [(source["file"], source["pos"], source["row"]) for source in sources if source["gtid"]]
    assert positions == sorted(positions), "the order across topics is not the recorded one"


@pytest.mark.parametrize("name", ["crud", "composite_key", "key_update", "no_key"])
def test_the_json_format_gives_the_recorded_payloads_without_schemas(name, replay):
    case = Case(name)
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
