"""What a view's records are: its filter, its columns and masks, and its format."""

import hashlib
import json

import pytest
from confluent_kafka import KafkaError, Producer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness import DEADLINE_SECONDS, Gateway, Reader, by_key, fold
from harness.http import request
from viewing import bounds, changes, places, read_all, with_views

PASSWORD = "the-analysts-password"
SECRETS = [b"email", b"ada@example.com", b"bob@example.com", b"born", b"0000-00-00", b"nobody@example.com"]
MASKED = ["platinum", "4111222233334444", "555-0100", "Byron Road"]


@pytest.fixture(scope="module")
def db(mysql):
    db = mysql.create_database()
    db.execute("""
        CREATE TABLE orders (id INT PRIMARY KEY, total DECIMAL(8,2), country CHAR(2), note TEXT);
        INSERT INTO orders VALUES (1, 100, 'DE', 'a'), (2, 99.99, 'DE', 'b');
        CREATE TABLE people (
            email VARCHAR(40) PRIMARY KEY DEFAULT 'nobody@example.com', name VARCHAR(9), born DATE,
            tier ENUM('basic', 'platinum') NOT NULL DEFAULT 'platinum', card CHAR(16), phone TEXT, street TEXT, pay INT)
    """)
    yield db
    db.drop()


def declared(db):
    orders, people = {"from": db.topic("orders")}, {"from": db.topic("people")}
    masks = {"tier": "redact", "card": {"first": 4}, "phone": {"hash": {"salt": "pepper"}}, "street": "blank"}
    private = people | {"columns": ["name", *masks, "pay"], "masks": masks | {"pay": "redact"}, "where": "name <> ''"}
    return {
        "ids-in-france": {"from": "large", "where": "country = 'FR'", "columns": ["id"]},
        "large": orders | {"where": "total >= 100 AND country IN ('DE', 'FR')", "columns": ["id", "total", "country"]},
        "deletes": orders | {"where": "op = 'd'"},
        "nothing": orders | {"where": "total < 0 AND op <> 't'"},
        "clone": orders,
        "flat": {"from": "large", "flatten": True},
        "rewritten": {"from": "large", "flatten": {"deletes": "rewrite", "fields": ["op"]}},
        "enveloped": {"from": "flat", "flatten": False, "format": "connect-json"},
        "flat-avro": {"from": "large", "flatten": True, "format": {"type": "avro", "decimals": "double"}},
        "private-json": private,
        "private-connect": private | {"format": "connect-json"},
        "private-avro": private | {"format": "avro"},
        "masked-key": people | {"masks": {"email": "redact"}},
    }


@pytest.fixture(scope="module")
def gateway(db):
    analyst = {"password": PASSWORD, "acls": [{"allow": "read", "topics": "private-*", "groups": "*"}]}
    config = with_views(db, declared(db), skip_operations=[], include_query=True, format="json")
    with Gateway(config).secure({"analyst": analyst}).start() as gateway:
        gateway.wait_for_state()
        db.execute("""
            SET binlog_rows_query_log_events = ON, sql_mode = '';
            UPDATE orders SET total = 150 WHERE id = 2;
            UPDATE orders SET country = 'FR' WHERE id = 2;
            UPDATE orders SET country = 'US' WHERE id = 1;
            UPDATE orders SET note = 'c' WHERE id = 1;
            DELETE FROM orders WHERE id = 1;
            UPDATE orders SET id = 3 WHERE id = 2;
            UPDATE orders SET total = NULL;
            TRUNCATE orders;
            INSERT INTO orders VALUES (4, 200, 'FR', 'd'), (5, 1, 'FR', 'e');
            INSERT INTO people VALUES
                ('ada@example.com', 'Ada', '0000-00-00', 'platinum', '4111222233334444', '555-0100', 'Byron Road', 7),
                ('eve@example.com', 'Eve', NULL, 'basic', NULL, NULL, NULL, NULL);
            UPDATE people SET email = 'bob@example.com' WHERE name = 'Ada';
            DELETE FROM people WHERE name = 'Eve'
        """)
        gateway.catch_up(db.server)
        yield gateway


def test_an_update_that_enters_the_filter_is_a_create_and_one_that_leaves_it_a_delete(db, gateway):
    base, view = gateway.read(db.topic("orders")), gateway.read("large")
    key_change = [("d", 2), (None, 2), ("c", 3)]
    assert changes(view) == [("r", 1), ("c", 2), ("u", 2), ("d", 1), *key_change, ("d", 3), ("t", None), ("c", 4)]
    entered, left = view[1], view[3]
    assert (entered.before, entered.after) == (None, {"id": 2, "total": "150.00", "country": "DE"})
    assert (left.before, left.after) == ({"id": 1, "total": "100.00", "country": "DE"}, None)
    assert [record.offset for record in view] == [0, 2, 3, 4, 8, 9, 10, 11, 14, 15]
    assert all((base[r.offset].raw_key, base[r.offset].timestamp_ms) == (r.raw_key, r.timestamp_ms) for r in view)


def test_a_view_ends_where_its_base_does(db, gateway):
    ends = [bounds(gateway, topic) for topic in (db.topic("orders"), "large", "deletes", "nothing")]
    assert ends == [(0, 17)] * 4
    assert gateway.read("nothing") == []


def test_a_filter_on_the_operation_keeps_deletes_with_their_tombstones(gateway):
    assert changes(gateway.read("deletes")) == [(op, id_) for id_ in (1, 2, 3) for op in ("d", None)]


def test_a_view_without_options_is_a_clone(db, gateway):
    assert places(gateway.read("clone")) == places(gateway.read(db.topic("orders")))


def test_a_view_of_a_view_filters_what_that_shows(gateway):
    records = gateway.read("ids-in-france")
    assert changes(records) == [("c", 2), ("d", 2), (None, 2), ("c", 3), ("d", 3), ("t", None), ("c", 4)]
    assert fold(records) == by_key([{"id": 4}])


def test_a_view_is_flattened_or_not_whatever_its_base_is(gateway):
    views = read_all(gateway, ["flat", "rewritten", "enveloped"])
    totals = [(record.key["id"], record.value and record.value["total"]) for record in views["flat"]]
    assert totals[:4] == [(1, "100.00"), (2, "150.00"), (2, "150.00"), (1, None)]
    assert totals[4:] == [(2, None), (3, "150.00"), (3, None), (4, "200.00")]
    assert views["rewritten"][3].value == {
        "id": 1,
        "total": "100.00",
        "country": "DE",
        "__deleted": "true",
        "__op": "d",
    }
    assert [record.op for record in views["enveloped"]] == list("rcuddcdc")
    assert json.loads(views["enveloped"][0].raw_value)["schema"]["name"].endswith(".orders.Envelope")


def test_an_avro_view_of_a_json_topic_has_subjects_of_its_own(db, gateway):
    login = f"{gateway.sasl_ssl.user}:{gateway.sasl_ssl.password}"
    registry = SchemaRegistryClient({"url": f"http://{gateway.admin}", "basic.auth.user.info": login})
    last, decode = gateway.read("flat-avro")[-1], AvroDeserializer(registry)
    assert decode(last.raw_key, SerializationContext(last.topic, MessageField.KEY)) == {"id": 4}
    value = decode(last.raw_value, SerializationContext(last.topic, MessageField.VALUE))
    assert value == {"id": 4, "total": 200.0, "country": "FR"}
    assert registry.get_latest_version("flat-avro-value").schema_id == int.from_bytes(last.raw_value[1:5])
    assert not any(subject.startswith(db.topic("")) for subject in registry.get_subjects())


def test_masks_replace_values_and_a_hidden_key_becomes_a_token_that_still_folds(gateway):
    records = gateway.read("private-json")
    phone = hashlib.sha256(b"pepper555-0100").hexdigest()
    ada = {"name": "Ada", "tier": "****", "card": "4111", "phone": phone, "street": None, "pay": None}
    assert list(fold(records).values()) == [ada]
    assert [list(record.key) for record in records] == [["__key"]] * 7
    assert len({record.raw_key for record in records}) == 3
    assert {record.raw_key for record in records}.isdisjoint(each.raw_key for each in gateway.read("masked-key"))


@pytest.mark.parametrize("view", ["private-json", "private-connect", "private-avro"])
def test_what_a_view_hides_is_in_no_key_value_header_or_schema(db, gateway, view):
    def everything(topic):
        records = gateway.read(topic)
        parts = [part for r in records for part in (r.raw_key, r.raw_value, *(value for _, value in r.headers))]
        schemas = [gateway.http(f"/subjects/{topic}-{role}/versions/latest").text for role in ("key", "value")]
        return b" ".join([*filter(None, parts), *map(str.encode, schemas)])

    shown, base = everything(view), everything(db.topic("people"))
    assert b"Ada" in shown and b"UPDATE people" in base
    assert [secret for secret in (*SECRETS, *map(str.encode, MASKED), b"UPDATE") if secret in shown] == []


def test_a_masked_column_is_not_in_the_key_either(gateway):
    records = gateway.read("masked-key")
    assert records[0].after["email"] == "****"
    assert b"example.com" not in repr(places(records)).encode()


def test_an_acl_grants_a_view_and_its_schemas_without_its_base(db, gateway):
    secure, base = gateway.sasl_ssl, db.topic("people")
    options = secure.librdkafka("PLAIN", ("analyst", PASSWORD))
    with Reader(secure.broker, "private-avro", options=options) as reader:
        schema_id = int.from_bytes(reader.to_count(7)[0].raw_value[1:5])
    listed = Producer(options | {"bootstrap.servers": secure.broker}).list_topics
    assert sorted(listed(timeout=DEADLINE_SECONDS).topics) == ["private-avro", "private-connect", "private-json"]
    assert listed(base, DEADLINE_SECONDS).topics[base].error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED

    def status(path):
        return request(gateway.admin_port, path, "GET", None, ("analyst", PASSWORD)).status

    granted = [f"/schemas/ids/{schema_id}", "/v1/topics/private-json/partitions/0/offsets/0"]
    denied = ["/subjects/flat-avro-value/versions", f"/v1/topics/{base}/partitions/0/offsets/0", "/v1/views"]
    assert [status(path) for path in granted + denied] == [200, 200, 403, 403, 403]


def test_clients_cannot_write_to_a_view(gateway):
    errors = []
    producer = Producer({"bootstrap.servers": gateway.broker, "log_level": 2})
    producer.produce("clone", b"forged", on_delivery=lambda error, _: errors.append(error))
    assert producer.flush(DEADLINE_SECONDS) == 0
    assert errors[0] is not None
    assert len(gateway.read("clone")) == 17
