"""A MongoDB source on a replica set: documents, snapshots, views and hidden fields."""

import datetime
import io
import json
import random
import uuid
from functools import partial

import bson
import fastavro
import pytest
from bson import Binary, Decimal128, Int64, MaxKey, MinKey, ObjectId, Timestamp, json_util
from pymongo.errors import WriteError

from capturing import await_warning
from documents import Counting, assert_counted, audit, await_equal, folded, parsed
from harness import config_for, logweir, wait_until
from harness.tiers import QUICK
from hiding import SECRET, all_served, all_stored
from viewing import with_views

IMAGES = {"changeStreamPreAndPostImages": {"enabled": True}}
NAMES = ["a", "b", "c", "0", "1", "é"]


def random_value(choose, depth=0):
    match choose.randrange(8 if depth < 2 else 5):
        case 5 | 6:
            return {name: random_value(choose, depth + 1) for name in choose.sample(NAMES, choose.randrange(4))}
        case 7:
            return [random_value(choose, depth + 1) for _ in range(choose.randrange(5))]
    return choose.choice(
        [0, 1, 2.5, Int64(2), "x", '"{', None, True, "long " * 9, Decimal128("1.0"), ObjectId(b"1" * 12)]
    )


def random_update(choose, may_reorder):
    def path():
        return ".".join(choose.choices(NAMES, k=choose.choice([1, 1, 2, 3])))

    name, other = choose.sample(NAMES, 2)
    operators = [
        {"$set": {path(): random_value(choose) for _ in range(choose.randint(1, 3))}},
        {"$unset": {path(): 1}},
        {"$inc": {path(): 1}},
        {"$push": {path(): {"$each": [random_value(choose)], "$position": choose.randrange(3)}}},
        {"$pop": {path(): choose.choice([1, -1])}},
        {"$rename": {path(): path()}},
    ]
    pipelines = [
        [{"$set": {name: {"$cond": [{"$isArray": f"${name}"}, {"$slice": [f"${name}", 1]}, [1, 2, 3]]}}}],
        [{"$unset": name}, {"$set": {name: {"$literal": random_value(choose)}}}],
        [{"$set": {"t": f"${name}"}}, {"$unset": name}, {"$set": {name: "$t", other: 7}}, {"$unset": "t"}],
        [{"$replaceWith": {"$setField": {"field": f"{name}.{other}", "input": "$$ROOT", "value": choose.random()}}}],
    ]
    both = [operators[0] | operators[1], operators[0] | operators[5]]
    return choose.choice([*operators, *operators, *both, *(pipelines if may_reorder else [])])


@pytest.mark.parametrize("options", [{}, IMAGES], ids=["row store", "images"])
def test_each_random_update_has_the_document_before_it_and_the_one_that_it_made(mongo_db, start_gateway, options):
    choose, collection = random.Random(1), mongo_db.handle.create_collection("t", **options)
    states = [{"_id": id_, "padding": "p" * 500, "a": {"b": [1, {"c": 2}]}} for id_ in range(20)]
    collection.insert_many(states)
    gateway = start_gateway(mongo_db, before="full")
    gateway.cli("source", "pause", "shop")
    expected = []
    while len(expected) < 1500:
        id_ = choose.randrange(len(states))
        update = random_update(choose, may_reorder=id_ % 2)
        try:
            is_changed = collection.update_one({"_id": id_}, update).modified_count
        except WriteError:
            continue
        if is_changed:
            old, states[id_] = states[id_], collection.find_one({"_id": id_})
            expected.append((update, old, states[id_]))
    gateway.cli("source", "resume", "shop")

    records = gateway.read(mongo_db.topic("t"), len(states) + len(expected))[len(states) :]

    for record, (update, old, new) in zip(records, expected, strict=True):
        # The stream does not always tell that a pipeline has moved a field.
        spelt = partial(json_util.dumps, sort_keys=new["_id"] % 2, json_options=json_util.CANONICAL_JSON_OPTIONS)
        assert spelt([parsed(record.before), parsed(record.after)]) == spelt([old, new]), update


def mixed_ids():
    kinds = [
        lambda n: n,
        lambda n: n + 0.5,
        lambda n: Int64(2**40 + n),
        lambda n: Decimal128(f"{n}.25"),
        lambda n: f"text {n}",
        lambda n: ObjectId(n.to_bytes(12)),
        lambda n: {"region": "eu", "n": n},
        lambda n: Binary.from_uuid(uuid.UUID(int=n)),
        lambda n: datetime.datetime(1960 + n, 1, 1),
        lambda n: Timestamp(n + 1, 1),
    ]
    return [kind(n) for kind in kinds for n in range(60)] + [None, True, False, MinKey(), MaxKey()]


def test_a_snapshot_over_mixed_ids_resumes_after_kills_while_its_documents_change(mongo_db, make_gateway):
    ids = mixed_ids()
    mongo_db["t"].insert_many({"_id": id_, "n": 0} for id_ in ids)
    slow = [{"tables": ".*", "where": '{"$where": "sleep(5) || true"}'}]
    gateway = make_gateway(mongo_db, storage={"commit_interval": "50ms"}, snapshots={"chunk_rows": 7, "filters": slow})

    with gateway.start().reader(mongo_db.topic("t")) as reader, Counting(mongo_db, "t", ids[1::3]):
        for reads in (50, 150):
            reader.until(lambda records, reads=reads: sum(record.op == "r" for record in records) >= reads)
            assert gateway.status()["snapshot"]
            gateway.kill()
            gateway.start()
        gateway.wait_for_state()
        live = list(reader.records)

    records = await_equal(gateway, mongo_db, "t")
    reads = [record.raw_key for record in records if record.op == "r"]
    assert len(reads) == len(set(reads))
    assert [(it.offset, it.raw_key, it.after) for it in live] == [(it.offset, it.raw_key, it.after) for it in records][
        : len(live)
    ]
    assert_counted(records)


def test_the_stream_goes_on_after_a_change_of_an_id_of_any_type(mongo_db, start_gateway):
    gateway, ids = start_gateway(mongo_db), [Decimal128("1.50"), 2.0, Int64(3), {"n": [Decimal128("4"), 5.0]}]
    for count, id_ in enumerate(ids, 1):
        mongo_db["t"].insert_one({"_id": id_})
        gateway.read(mongo_db.topic("t"), count)
        gateway.restart().wait_for_state()

    assert len(await_equal(gateway, mongo_db, "t")) == len(ids)


def test_offsets_and_transactions_stay_as_they_were_served_through_kills(mongo_db, start_gateway):
    mongo_db["t"].insert_many({"_id": id_, "n": 0} for id_ in range(10))
    gateway = start_gateway(mongo_db, transaction_topic=True)

    with gateway.reader(mongo_db.topic("t")) as reader:
        with Counting(mongo_db, "t", list(range(10))) as writes:
            for _ in range(3):
                reader.to_count(len(reader.records) + 100)
                gateway.kill()
                gateway.start()
        live = reader.to_count(10 + writes.count)

    stored = await_equal(gateway, mongo_db, "t")
    assert [(it.offset, it.after, it.value["source"]) for it in live] == [
        (it.offset, it.after, it.value["source"]) for it in stored
    ]
    assert [record.offset for record in stored] == list(range(10 + writes.count))
    assert_counted(stored)
    ids = list(dict.fromkeys(it.value["transaction"]["id"] for it in stored if it.value["transaction"]))
    marks = [
        (it.value["status"], it.value["id"], it.value["event_count"])
        for it in gateway.read("shop.transaction", 2 * len(ids))
    ]
    assert ids and marks == [mark for id_ in ids for mark in [("BEGIN", id_, None), ("END", id_, 4)]]


@pytest.mark.parametrize("options", [{}, IMAGES], ids=["row store", "images"])
def test_documents_of_16_mb_pass_through_snapshot_and_stream(mongo_db, start_gateway, options):
    collection, size = mongo_db.handle.create_collection("t", **options), (16 << 20) - 100
    collection.insert_many({"_id": id_, "text": "a" * size} for id_ in (1, 2))
    gateway = start_gateway(mongo_db, before="full")

    collection.update_one({"_id": 1}, {"$set": {"text": "b" * size}})
    collection.update_one({"_id": 1}, {"$set": {"n": 1}})

    texts = [
        [side and parsed(side)["text"] for side in (it.before, it.after)] for it in gateway.read(mongo_db.topic("t"), 4)
    ]
    a, b = "a" * size, "b" * size
    assert [sides == wanted for sides, wanted in zip(texts, [[None, a], [None, a], [a, b], [b, b]], strict=True)] == [
        True
    ] * 4


def test_without_a_snapshot_an_update_still_has_its_own_document(mongo_db, start_gateway):
    mongo_db["t"].insert_many({"_id": id_, "n": 0, "kept": True} for id_ in range(50))
    start = mongo_db.server.time()
    with Counting(mongo_db, "t", list(range(50))) as writes:
        wait_until(lambda: writes.count > 200, "some updates")

    gateway = start_gateway(mongo_db, snapshot="never", start=f"{start.time}:{start.inc + 1}")

    records = gateway.read(mongo_db.topic("t"), writes.count)
    assert len(records) == writes.count and all(json.loads(record.after)["kept"] for record in records)
    assert_counted(records)


def test_images_that_are_turned_on_and_off_in_mid_stream_change_no_event(mongo_db, start_gateway):
    mongo_db["t"].insert_many({"_id": id_, "n": 0} for id_ in range(20))
    gateway = start_gateway(mongo_db)

    with Counting(mongo_db, "t", list(range(20))) as writes:
        for is_on in (True, False, True, False):
            wait_until(lambda goal=writes.count + 50: writes.count > goal, "some updates")
            mongo_db.handle.command("collMod", "t", changeStreamPreAndPostImages={"enabled": is_on})

    records = await_equal(gateway, mongo_db, "t")
    assert len(records) == 20 + writes.count
    assert_counted(records)


def test_a_position_leads_to_its_offsets_and_back(mongo_db, start_gateway):
    gateway, topic = start_gateway(mongo_db), mongo_db.topic("t")
    with mongo_db.server.client.start_session() as session:
        times = [mongo_db["t"].insert_one({"_id": id_}, session=session) and session.operation_time for id_ in range(3)]
    gateway.read(topic, 3)

    for offset, position in enumerate(f"{time.time}:{time.inc}" for time in times):
        assert gateway.http(f"/v1/topics/{topic}/partitions/0/offsets/{offset}").json()["position"] == position
        assert gateway.http(f"/v1/topics/{topic}/offsets?position={position}").json()["offsets"] == {"0": offset}


def test_an_audit_finds_what_a_skip_has_lost_and_a_backfill_with_a_filter_brings_it(mongo_db, start_gateway):
    mongo_db["t"].insert_one({"_id": 1})
    gateway = start_gateway(mongo_db, skip_operations=["create"])
    mongo_db["t"].insert_many([{"_id": 2}, {"_id": "3"}])
    gateway.catch_up(mongo_db.server)
    del gateway.source["skip_operations"]
    gateway.restart().wait_for_state()
    assert audit(gateway) == {"t": "different"}

    assert "Extended JSON" in gateway.cli("snapshot", "shop", "t", "--where", "_id > 1", check=False).stderr
    gateway.cli("snapshot", "shop", "t", "--where", '{"_id": {"$ne": 1}}')

    assert [record.key["id"] for record in await_equal(gateway, mongo_db, "t")] == ["1", "2", '"3"']
    assert audit(gateway) == {"t": "equal"}


def test_a_view_filters_on_paths_and_shows_only_its_fields(mongo_db, start_gateway):
    people = mongo_db["people"]
    people.insert_many(
        {"_id": id_, "to": {"city": city, "street": SECRET}, "age": age, "card": SECRET}
        for id_, (city, age) in enumerate([("Oslo", 30), ("Rome", 40), ("Oslo", Int64(9)), ("Oslo", "old")])
    )
    view = {
        "from": mongo_db.topic("people"),
        "where": "to.city = 'Oslo' AND age > 10",
        "columns": ["_id", "to.city", "card"],
    }
    gateway = start_gateway(with_views(mongo_db, {"oslo": view | {"masks": {"card": "redact"}}}))

    people.update_one({"_id": 1}, {"$set": {"to": {"city": "Oslo", "street": SECRET}}})
    people.update_one({"_id": 0}, {"$set": {"to.city": "Rome", "card": SECRET * 2}})

    records = gateway.read("oslo", 3)
    assert [(record.op, record.key["id"]) for record in records] == [("r", "0"), ("c", "1"), ("d", "0")]
    assert json.loads(records[1].after) == {"_id": 1, "to": {"city": "Oslo"}, "card": "****"}
    assert SECRET not in repr([record.raw_value for record in records])


def test_a_hidden_field_is_nowhere_through_updates_arrays_and_a_rename_of_its_collection(mongo_db, start_gateway):
    mongo_db["t"].insert_one({"_id": f"{SECRET}1", "card": {"number": SECRET, "kind": "a"}, "phones": [{"n": SECRET}]})
    rules = {
        "exclude": [r".*\.t\.card\.number", r".*\.t\.misspelt"],
        "mask": [{"columns": [r".*\.t\.(phones\.n|_id)"], "length": 3}],
    }
    gateway = start_gateway(mongo_db, storage=QUICK, columns=rules, before="full")
    await_warning(gateway, "misspelt")

    mongo_db["t"].update_many({}, {"$set": {"card.number": SECRET * 2, "phones.1": {"n": SECRET}}})
    mongo_db["t"].update_many({}, {"$set": {"card": {"kind": "b", "number": SECRET}, "phones.0.n": SECRET * 2}})
    mongo_db["t"].rename("u")
    mongo_db["u"].update_many({}, {"$set": {"card.number": SECRET * 3, "seen": True}})

    shown = {"_id": "***", "card": {"kind": "b"}, "phones": [{"n": "***"}] * 2, "seen": True}
    gateway.read_until(mongo_db.topic("u"), lambda records: folded(records) == [bson.encode(shown)])
    assert audit(gateway) == {"t": "equal", "u": "equal"}
    assert SECRET not in all_served(gateway) + all_stored(gateway) + gateway.log


def test_a_signal_in_a_collection_starts_a_backfill(mongo_db, start_gateway):
    mongo_db["t"].insert_one({"_id": 1})
    gateway = start_gateway(mongo_db, snapshot="never", signals={"table": f"{mongo_db.name}.signals"})

    mongo_db["signals"].insert_one({"type": "execute-snapshot", "data": {"data-collections": [f"{mongo_db.name}.t"]}})

    assert [record.op for record in await_equal(gateway, mongo_db, "t")] == ["r"]


def test_a_collection_that_is_selected_later_is_backfilled_and_one_that_is_left_out_has_no_topic(
    mongo_db, start_gateway
):
    for name in "tu":
        mongo_db[name].insert_one({"_id": 1})
    gateway = start_gateway(mongo_db, tables={"include": [r".*\.t"]})
    mongo_db["u"].insert_one({"_id": 2})
    gateway.catch_up(mongo_db.server)
    assert [topic["name"] for topic in gateway.http("/v1/topics").json()["topics"]] == [mongo_db.topic("t")]

    del gateway.source["tables"]
    gateway.cli("apply", gateway.write_config(), "--yes")
    mongo_db["u"].update_many({}, {"$set": {"n": 1}})

    await_equal(gateway, mongo_db, "u")


def test_check_passes_a_replica_set_and_names_what_a_stream_cannot_follow(mongo_db):
    mongo_db.handle.create_collection("t")
    mongo_db.handle.create_collection("series", timeseries={"timeField": "at"})

    assert f"no topic: {mongo_db.name}.series" in logweir("check", mongo_db.url).stdout


@pytest.mark.parametrize("kind", ["avro", "protobuf", "json-schema"])
def test_a_registered_format_has_one_schema_for_documents_of_any_shape(mongo_db, start_gateway, kind):
    mongo_db["t"].insert_many([{"_id": 1, "n": [1, 2]}, {"_id": "2", "n": "text"}])
    gateway = start_gateway(config_for(mongo_db, format=kind))
    mongo_db["t"].update_one({"_id": 1}, {"$unset": {"n": 1}, "$set": {"m": 1}})

    update = gateway.read(mongo_db.topic("t"), 3)[-1].raw_value

    assert rb'{"_id": 1,"m": 1}' in update.replace(b"\\", b"")
    assert gateway.http(f"/subjects/{mongo_db.topic('t')}-value/versions").json() == [1]
    if kind == "avro":
        schema = json.loads(gateway.http(f"/schemas/ids/{int.from_bytes(update[1:5])}").json()["schema"])
        description = fastavro.schemaless_reader(io.BytesIO(update[5:]), schema)["updateDescription"]
        assert description == {"removedFields": ["n"], "updatedFields": '{"m": 1}', "truncatedArrays": None}
