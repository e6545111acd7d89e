"""Documents give what Debezium's own connector and transforms make of them."""

import datetime
import json

from bson import Binary, Decimal128, Int64, ObjectId, Regex, Timestamp

from stock_transforms import assert_equal, compare, stock

UNWRAP = "io.debezium.connector.mongodb.transforms.ExtractNewDocumentState"
OUTBOX = "io.debezium.connector.mongodb.transforms.outbox.MongoEventRouter"
WHEN = datetime.datetime(2024, 2, 29, 13, 14, 15, 120_000)
DOCUMENTS = [
    {"_id": 1, "name": 'é "q" 😀', "n": Int64(2), "price": Decimal128("1.50"), "at": WHEN, "ok": True, "none": None},
    {
        "_id": ObjectId(b"1" * 12),
        "to": {"city": "Oslo", "geo": {"lat": 1.5}},
        "tags": ["a", "b"],
        "empty": [],
        "nothing": {},
    },
    {
        "_id": "s",
        "lines": [{"sku": "a", "qty": 1}, {"sku": "b", "qty": 2}],
        "bytes": Binary(b"\1\2"),
        "grid": [[1], [2]],
    },
    {"_id": {"region": "eu", "n": 7}, "ts": Timestamp(1709212455, 7), "like": Regex("^a", "i"), "a-b": 1},
]
CHAINS = {
    "unwrap": [stock(UNWRAP)],
    "rewrite": [
        stock(UNWRAP, delete_tombstone_handling_mode="rewrite", add_fields="op,source.ord,collection", add_headers="op")
    ],
    "with-id": [
        (
            UNWRAP,
            {"delete.tombstone.handling.mode": "rewrite", "delete.tombstone.handling.mode.rewrite-with-id": "true"},
        )
    ],
    "arrays": [stock(UNWRAP, array_encoding="document", delete_tombstone_handling_mode="drop")],
    "flat": [stock(UNWRAP, flatten_struct="true", array_encoding="document", flatten_struct_delimiter="-")],
    "edited": [
        stock(UNWRAP),
        stock("ReplaceField$Value", exclude="name", renames="ok:fine"),
        stock("ExtractField$Key", field="id"),
    ],
}


def test_each_chain_gives_the_real_classes_records(mongo_db, subtests):
    def change():
        mongo_db["orders"].insert_many(DOCUMENTS)
        mongo_db["orders"].update_one({"_id": 1}, {"$set": {"n": "text"}})
        mongo_db["orders"].replace_one({"_id": "s"}, {"m": 1})
        mongo_db["orders"].delete_one({"_id": 1})

    real, served = compare(mongo_db, CHAINS, change, mongo_db.topic("orders"))

    for name in CHAINS:
        with subtests.test(name):
            assert_equal(real[name], served[name])


def test_the_outbox_gives_the_real_classes_events(mongo_db, subtests):
    def outbox(name, **settings):
        return [stock(OUTBOX, route_topic_replacement=f"{name}.{mongo_db.name}.${{routedByValue}}", **settings)]

    chains = {
        "usual": outbox("usual"),
        "expanded": outbox("expanded", collection_expand_json_payload="true"),
        "extra": outbox("extra", collection_fields_additional_placement="type:header:kind,n:envelope"),
    }
    payloads = [{"id": 1, "total": 1.5, "at": WHEN, "to": {"city": "é"}, "tags": ["a"]}, json.dumps({"id": 2})]

    def change():
        for number, (key, payload) in enumerate(zip([ObjectId(b"1" * 12), "k"], payloads, strict=True)):
            event = {"aggregatetype": "events", "aggregateid": key, "type": "Placed", "n": number, "payload": payload}
            mongo_db["events"].insert_one({"_id": ObjectId(bytes([number]) * 12), **event})

    real, served = compare(mongo_db, chains, change, mongo_db.topic("events"))

    for name in chains:
        with subtests.test(name):
            assert_equal(real[name], served[name])
