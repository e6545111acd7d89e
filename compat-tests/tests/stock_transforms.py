"""Passes a source's events through the real transforms and converters, to compare them with imported ones."""

import json
import re
import subprocess

from harness import Gateway
from harness.connect import DEBEZIUM
from harness.java import compiled, jars, java_command
from harness.process import scratch_folder
from harness.tools import CHECKOUT
from switching import connector, imported

MONGODB = ["debezium-connector-mongodb-*", "bson-*", "mongodb-driver-*"]
CONNECT = "org.apache.kafka.connect.transforms."
PREDICATES = {
    "predicates": "gone,marked,orders",
    "predicates.gone.type": CONNECT + "predicates.RecordIsTombstone",
    "predicates.marked.type": CONNECT + "predicates.HasHeaderKey",
    "predicates.marked.name": "mark",
    "predicates.orders.type": CONNECT + "predicates.TopicNameMatches",
    "predicates.orders.pattern": ".*orders",
}
CONVERTERS = {
    f"{side}.converter{setting}": value
    for side in ("key", "value")
    for setting, value in [("", "org.apache.kafka.connect.json.JsonConverter"), (".replace.null.with.default", "false")]
}
# When a source has read a row, and when it has made its event.
OWN_TIME = re.compile(r'((?:"|_)ts_[mun]s\\?":|"iodebeziumts[mun]s":"?|"time":"|ts_ms:)\d[-\d:.TZ]*')


def stock(name, /, **settings):
    return name if "." in name else CONNECT + name, {key.replace("_", "."): value for key, value in settings.items()}


def properties(db, name, chain):
    all_settings = connector(db, name) | CONVERTERS | PREDICATES | {"transforms": ""}
    all_settings |= {"topic.creation.default.partitions": 5 if name in ("partition", "murmur") else 1}
    for number, step in enumerate(chain):
        if isinstance(step, dict):
            all_settings |= step
            continue
        kind, settings = step
        all_settings["transforms"] = f"{all_settings['transforms']},t{number}".strip(",")
        all_settings |= {f"transforms.t{number}.{key}": value for key, value in (settings | {"type": kind}).items()}
    return all_settings


def text(raw):
    return None if raw is None else raw.decode()


def compare(db, chains, change, table):
    """Each chain's records from the real classes, and from logweir."""
    connectors = {name: properties(db, name, chain) for name, chain in ({"plain": []} | chains).items()}
    with Gateway(imported(*connectors.values())).start() as gateway:
        for name in connectors:
            gateway.wait_for_state("streaming", name)
        change()
        served = {}
        for name in connectors:
            gateway.catch_up(db.server, name)
            served[name] = gateway.read(name + table.removeprefix("shop"))
    jobs = {}
    for name in chains:
        records = [{"topic": it.topic, "key": text(it.raw_key), "value": text(it.raw_value)} for it in served["plain"]]
        jobs[name] = {"properties": connectors[name], "records": json.loads(json.dumps(records).replace("plain", name))}
    given, results = (scratch_folder("transforms") / name for name in ("given", "results"))
    given.write_text(json.dumps(jobs))
    libraries = jars("kafka-clients-*", "connect-*", "slf4j-api-*", "jackson-*", "commons-lang3-*", *DEBEZIUM, *MONGODB)
    classes = compiled(CHECKOUT / "compat-tests" / "pipelines" / "Transform.java", libraries)
    subprocess.run([*java_command(classes, *libraries), "Transform", given, results], check=True)
    return json.loads(results.read_text()), served


def leaves(value, path=""):
    if not value or not isinstance(value, dict | list):
        return {path: value}
    inner = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf: it for name, part in inner for leaf, it in leaves(part, f"{path}/{name}").items()}


def parsed(payload):
    """By path, so that a failure names what differs."""
    found = leaves(None if payload is None else json.loads(OWN_TIME.sub(r"\g<1>1", payload)))
    # Some classes give a null its default, as the manual says. Each slot has its own first `sequence`.
    found |= {path: "false" for path, value in found.items() if path.endswith("snapshot") and value is None}
    return {path: value for path, value in found.items() if not path.endswith("/source/sequence")}


def assert_equal(real, served):
    assert not isinstance(real, str), real
    assert real and len(real) == len(served)
    # The real class leaves a tombstone to the producer, which may part it from its delete.
    is_routed = any(record["partition"] is not None for record in real)
    if is_routed:
        real = sorted((it for it in real if it["partition"] is not None), key=lambda it: it["partition"])
        wanted = [parsed(it["value"]) for it in real]
        served = sorted((it for it in served if parsed(text(it.raw_value)) in wanted), key=lambda it: it.partition)
    for theirs, ours in zip(real, served, strict=True):
        assert (ours.topic, ours.partition) == (theirs["topic"], theirs["partition"] or 0)
        assert parsed(text(ours.raw_key)) == parsed(theirs["key"])
        assert parsed(text(ours.raw_value)) == parsed(theirs["value"])
        assert [[name, text(content)] for name, content in ours.headers] == theirs["headers"]
