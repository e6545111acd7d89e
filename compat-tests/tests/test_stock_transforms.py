"""Imported transforms and converters give what the real classes make of the same events."""

import io
import json

import fastavro

from harness import config_for, wait_until
from producing import stored
from stock_transforms import assert_equal, compare, properties, stock
from switching import imported

DBZ = "io.debezium.transforms."
UNWRAP = (DBZ + "ExtractNewRecordState", {"delete.tombstone.handling.mode": "rewrite-with-tombstone"})
CLOUD_EVENTS = {
    "value.converter": "io.debezium.converters.CloudEventsConverter",
    "value.converter.serializer.type": "json",
    "value.converter.data.serializer.type": "json",
}


def timestamp(field, target, **more):
    return stock("TimestampConverter$Value", field=field, target_type=target, **more)


LIVE = {"predicate": "gone", "negate": "true"}
CHANGED = stock(DBZ + "ExtractChangedRecordState", header_changed_name="changed", header_unchanged_name="same")
PARTITION = DBZ + "partitions.PartitionRouting"
# Each is a list of transforms, among which a dictionary has further properties.
CHAINS = {
    "extract": [stock("ExtractField$Key", field="id"), stock("ExtractField$Value", field="after")],
    "extract-path": [stock("ExtractField$Value", field="source.table", field_syntax_version="V2")],
    "value-to-key": [UNWRAP, stock("ValueToKey", fields="region,id", **LIVE), stock("ExtractField$Key", field="id")],
    "replace": [UNWRAP, stock("ReplaceField$Value", exclude="note,price", renames="region:area")],
    "replace-envelope": [stock("ReplaceField$Value", include="op,after"), stock("ReplaceField$Key", renames="id:n")],
    "insert": [UNWRAP, stock("InsertField$Value", static_field="site!", static_value="a", topic_field="from")],
    "hoist": [stock("HoistField$Key", field="k"), UNWRAP, stock("HoistField$Value", field="row", **LIVE)],
    "flatten": [stock("Flatten$Value", delimiter="_")],
    "cast": [UNWRAP, stock("Cast$Value", spec="id:string,qty:float64,weight:int32,price:string,sold:boolean")],
    "cast-key": [stock("ExtractField$Key", field="id"), stock("Cast$Key", spec="string")],
    "mask": [
        UNWRAP,
        stock("MaskField$Value", fields="note,qty", **LIVE),
        stock("MaskField$Value", fields="region", replacement="*", **LIVE),
    ],
    "time-text": [UNWRAP, timestamp("made", "string", format="yyyy-MM-dd'T'HH:mm:ss.SSS'Z'")],
    "time-kinds": [UNWRAP, timestamp("made", "Date"), timestamp("seen", "Timestamp", unix_precision="microseconds")],
    "time-parse": [UNWRAP, timestamp("paid", "unix", format="yyyy-MM-dd'T'HH:mm:ssX", unix_precision="seconds")],
    "schema": [UNWRAP, stock("SetSchemaMetadata$Value", schema_name="a.Order", schema_version="3")],
    "headers": [
        stock("InsertHeader", header="site", value_literal="a"),
        stock("InsertHeader", header="extra", value_literal="12"),
        UNWRAP,
        stock("HeaderFrom$Value", fields="region,qty", headers="area,n", operation="move", **LIVE),
        stock("HeaderFrom$Key", fields="id", headers="id", operation="copy"),
        stock("DropHeaders", headers="site"),
    ],
    "filter": [stock("Filter", predicate="gone")],
    "filter-header": [
        stock("InsertHeader", header="mark", value_literal="x", predicate="gone"),
        stock("Filter", predicate="marked", negate="true"),
        stock("HoistField$Key", field="k", predicate="orders"),
    ],
    "changed": [CHANGED],
    "header-to-value": [
        stock("InsertHeader", header="site", value_literal="a"),
        stock(DBZ + "HeaderToValue", headers="site", fields="source.site", operation="move"),
    ],
    "changed-to-value": [
        CHANGED,
        UNWRAP,
        stock(DBZ + "HeaderToValue", headers="changed", fields="what", operation="copy"),
    ],
    "partition": [stock(PARTITION, partition_payload_fields="change.region,change.qty", partition_topic_num="5")],
    "murmur": [
        stock(
            PARTITION, partition_payload_fields="change.note", partition_topic_num="5", partition_hash_function="murmur"
        )
    ],
    "zone": [stock(DBZ + "TimezoneConverter", converted_timezone="Europe/Paris")],
    "zone-field": [
        stock(DBZ + "TimezoneConverter", converted_timezone="+05:30", include_list="source:orders:paid"),
        UNWRAP,
    ],
    "reads": [stock("io.debezium.connector.mysql.transforms.ReadToInsertEvent")],
    "cloud": [CLOUD_EVENTS],
    "cloud-bare": [CLOUD_EVENTS | {"value.converter.json.schemas.enable": "false"}],
}
DECODE = "io.debezium.connector.postgresql.transforms.DecodeLogicalDecodingMessageContent"
TABLE = """CREATE TABLE orders (id INT PRIMARY KEY, region VARCHAR(9) NOT NULL, qty INT, weight DOUBLE,
    price DECIMAL(6,2), sold TINYINT, note TEXT, made DATETIME(3), seen DATETIME(6), paid TIMESTAMP NULL)"""
ROW = "'2024-03-31 01:30:00.250', '2024-07-01 12:00:00.123456', '2024-10-27 00:30:00'"


def test_each_chain_gives_the_real_classes_records(db, subtests):
    db.execute(f"{TABLE}; INSERT INTO orders VALUES (1, 'north', 2, 1.75, 12.50, 1, 'é \"q\"', {ROW})")
    changes = f"""INSERT INTO orders VALUES (2, 'south', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
        (3, 'east', -4, -1e3, -0.05, 0, '', {ROW}); UPDATE orders SET qty = 9, note = 'n' WHERE id < 3;
        DELETE FROM orders WHERE id = 1"""

    real, served = compare(db, CHAINS, lambda: db.execute(changes), db.topic("orders"))

    for name in CHAINS:
        with subtests.test(name):
            assert_equal(real[name], served[name])


def test_a_logical_message_is_decoded_as_by_the_real_class(pg_db):
    pg_db.execute("CREATE TABLE orders (id INT PRIMARY KEY)")
    content = json.dumps({"id": 5, "big": 2**40, "price": 1.5, "tags": ["a"], "to": {"city": "é"}, "none": None})

    def emit():
        pg_db.execute("SELECT pg_logical_emit_message(true, 'events', %s)", content)

    real, served = compare(pg_db, {"decode": [stock(DECODE)]}, emit, "shop.message")

    assert_equal(real["decode"], served["decode"])


def test_a_null_becomes_its_default_where_the_converter_says_so(db):
    db.execute("CREATE TABLE orders (id INT PRIMARY KEY, qty INT DEFAULT 7, note VARCHAR(9) DEFAULT 'none')")
    chains = {"defaults": [{"value.converter.replace.null.with.default": "true"}]}

    real, served = compare(
        db, chains, lambda: db.execute("INSERT INTO orders VALUES (1, NULL, NULL)"), db.topic("orders")
    )

    assert served["defaults"][0].after == {"id": 1, "qty": 7, "note": "none"}
    assert_equal(real["defaults"], served["defaults"])


def test_extract_topic_and_apicurios_framings_whose_classes_the_jars_lack(db, start_gateway):
    db.execute("CREATE TABLE orders (id INT PRIMARY KEY, region TEXT); INSERT INTO orders VALUES (1, 'north')")
    avro = {"value.converter": "io.apicurio.registry.utils.converter.AvroConverter"}
    avro["value.converter.apicurio.registry.url"] = "http://old:8080/apis/registry/v2"
    chains = {
        "topic": [UNWRAP, stock("io.confluent.connect.transforms.ExtractTopic$Value", field="region")],
        "header": [avro],
        "long": [avro | {"value.converter.apicurio.registry.headers.enabled": "false"}],
        "short": [avro | {"value.converter.apicurio.registry.as-confluent": "true"}],
    }
    gateway = start_gateway(imported(*(properties(db, name, chain) for name, chain in chains.items())))

    assert gateway.read("north", 1)[0].value["id"] == 1
    header, long, short = (gateway.read(f"{name}.{db.name}.orders", 1)[0] for name in ("header", "long", "short"))
    for record, id_, datum in [
        (header, dict(header.headers)["apicurio.value.globalId"], header.raw_value),
        (long, long.raw_value[:9], long.raw_value[9:]),
        (short, short.raw_value[:5], short.raw_value[5:]),
    ]:
        schema = json.loads(gateway.http(f"/schemas/ids/{int.from_bytes(id_)}").json()["schema"])
        assert schema["namespace"] == record.topic
        assert fastavro.schemaless_reader(io.BytesIO(datum), schema)["after"] == {"id": 1, "region": "north"}


def test_a_route_written_by_hand_keeps_a_removed_column_out_of_the_bucket_and_of_views(db, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, card TEXT, n INT); INSERT INTO t VALUES (1, 'a-card-number', 2)")
    routes = [{"flatten": {}}, {"value": {"exclude": ["card"]}}, {"key": {"extract": "id"}}]
    config = config_for(db, {"parquet_after": "100ms"}, routes=routes)
    gateway = start_gateway(config | {"views": {"v": {"from": db.topic("t"), "where": "n = 2"}}})

    for topic in (db.topic("t"), "v"):
        assert [(it.key, it.value) for it in gateway.read(topic, 1)] == [(1, {"id": 1, "n": 2})]
    assert "a-card-number" not in str(wait_until(lambda: stored(gateway, db.topic("t"), "*"), "Parquet"))
