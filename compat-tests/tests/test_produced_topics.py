"""Topics that clients create and write to, on a gateway with no database."""

import contextlib
import itertools
import json
import subprocess
import time

import kafka
import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import ConfigResource, NewPartitions
from kafka.record.default_records import DefaultRecordBatchBuilder

from administering import admin_of
from harness import DEADLINE_SECONDS, logweir, wait_until
from harness.tools import tool
from kafka_requests import EARLIEST, LATEST, commit, list_offset, produce_batch, produce_in_sequence
from producing import create, edit, produce, result, stored

OUT_OF_ORDER_SEQUENCE_NUMBER = 45


@pytest.fixture
def gateway(make_gateway):
    return make_gateway({"storage": {"parquet_after": "100ms"}, "sources": {}}).start()


@pytest.fixture
def admin(gateway):
    return admin_of(gateway)


def refusal(futures):
    with pytest.raises(KafkaException) as refused:
        result(futures)
    return refused.value.args[0].code()


def settings_of(admin, name, kind="topic"):
    return {key: entry.value for key, entry in result(admin.describe_configs([ConfigResource(kind, name)])).items()}


def partition_counts(admin):
    return {name: len(topic.partitions) for name, topic in admin.list_topics(timeout=DEADLINE_SECONDS).topics.items()}


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_records_come_back_as_they_were_sent_from_memory_and_from_parquet(gateway, codec):
    now = int(time.time() * 1000)
    headers = [(), (("a", b"1"), ("é", None), ("a", b""))]
    shapes = itertools.product([None, b"", b"\xff\0"], [None, b"", b"value" * 2000], headers)
    sent = [(key, value, header, now - 7 * at) for at, (key, value, header) in enumerate(shapes)]
    records = [{"key": k, "value": v, "headers": list(h), "timestamp": t} for k, v, h, t in sent]
    assert not any(produce(gateway, "events", records, {"compression.type": codec, "enable.idempotence": True}))

    def served():
        return [(r.offset, (r.raw_key, r.raw_value, r.headers, r.timestamp_ms)) for r in gateway.read("events")]

    assert served() == list(enumerate(sent))
    wait_until(lambda: stored(gateway, "events") == [(at, *r[:2]) for at, r in enumerate(sent)], "the Parquet rows")
    gateway.restart()
    assert served() == list(enumerate(sent))


def test_kafka_python_and_kcat_write_with_every_level_of_acks(gateway):
    for acks in (1, "all"):
        with contextlib.closing(kafka.KafkaProducer(bootstrap_servers=gateway.broker, acks=acks)) as producer:
            producer.send("events", b"python").get(DEADLINE_SECONDS)
    command = [tool("kcat"), "-P", "-b", gateway.broker, "-t", "events", "-Xacks=0"]
    subprocess.run(command, input=b"kcat\n", timeout=DEADLINE_SECONDS, check=True)
    assert [record.raw_value for record in gateway.read("events", 3)] == [b"python", b"python", b"kcat"]


def test_an_idempotent_producer_stores_each_record_once_at_its_acknowledged_offset_across_kills(gateway):
    acknowledged = []
    options = {"enable.idempotence": True, "batch.num.messages": 20, "reconnect.backoff.max.ms": 100, "log_level": 0}
    producer = Producer({"bootstrap.servers": gateway.broker, **options})
    for number in range(600):
        producer.produce("events", b"%d" % number, on_delivery=lambda e, m: acknowledged.append(e or m.offset()))
        if number % 200 == 199:
            wait_until(lambda sent=number: producer.poll(0.01) >= 0 and len(acknowledged) > sent - 190, "some acks")
            gateway.kill()
            gateway.start()
    assert producer.flush(DEADLINE_SECONDS) == 0
    assert acknowledged == list(range(600))
    assert [(record.offset, record.value) for record in gateway.read("events")] == [(n, n) for n in range(600)]


def test_a_batch_that_is_sent_again_after_a_kill_keeps_its_offset_and_a_gap_is_refused(gateway, admin):
    def send(sequence):
        return produce_in_sequence(gateway, "events", sequence)

    result(create(admin, "events"))
    assert [send(0), send(1)] == [(0, 0), (0, 1)]
    gateway.kill()
    gateway.start()
    assert [send(0), send(1), send(3), send(2)] == [(0, 0), (0, 1), (OUT_OF_ORDER_SEQUENCE_NUMBER, -1), (0, 2)]
    assert [record.value for record in gateway.read("events")] == [0, 1, 2]


def test_topics_are_created_grown_and_configured_and_stay_so_after_a_kill(gateway, admin):
    result(create(admin, "dry-run", validate_only=True))
    result(create(admin, "state", 2, {"cleanup.policy": "compact", "segment.bytes": "52428800"}))
    result(admin.create_partitions([NewPartitions("state", 4)]))
    result(edit(admin, "state", "cleanup.policy", "APPEND", "delete"))
    result(edit(admin, "state", "segment.bytes", "DELETE", None))
    assert produce(gateway, "state", [{"key": b"k", "partition": 3}]) == [0]
    gateway.kill()
    gateway.start()

    admin = admin_of(gateway)
    assert partition_counts(admin) == {"state": 4}
    assert [record.partition for record in gateway.read("state")] == [3]
    expected = {"cleanup.policy": "compact,delete", "segment.bytes": "1073741824"}
    assert settings_of(admin, "state").items() >= expected.items()
    result(admin.alter_configs([ConfigResource("topic", "state", set_config={"retention.ms": "-1"})]))
    assert settings_of(admin, "state").items() >= {"cleanup.policy": "delete", "retention.ms": "-1"}.items()
    assert settings_of(admin, "1", "broker")["auto.create.topics.enable"] == "true"


def test_mistaken_admin_calls_and_writes_are_refused_with_kafkas_errors(gateway, admin):
    result(create(admin, "state", 2, {"cleanup.policy": "compact", "max.message.bytes": "1000"}))
    assert refusal(create(admin, "state")) == KafkaError.TOPIC_ALREADY_EXISTS
    assert refusal(create(admin, "../up")) == KafkaError.TOPIC_EXCEPTION
    assert refusal(create(admin, "wide", 10_001)) == KafkaError.INVALID_PARTITIONS
    assert refusal(create(admin, "typo", 1, {"retention": "1"})) == KafkaError.INVALID_CONFIG
    assert refusal(edit(admin, "state", "retention.ms", "SET", "1d")) == KafkaError.INVALID_CONFIG
    assert refusal(admin.create_partitions([NewPartitions("state", 2)])) == KafkaError.INVALID_PARTITIONS
    assert refusal(admin.delete_topics(["absent"])) == KafkaError.UNKNOWN_TOPIC_OR_PART
    assert produce(gateway, "state", [{"value": b"no key"}]) == [KafkaError.INVALID_RECORD]
    assert produce(gateway, "state", [{"key": b"k", "value": bytes(1000)}]) == [KafkaError.MSG_SIZE_TOO_LARGE]
    assert partition_counts(admin) == {"state": 2}


def test_a_deleted_topic_takes_its_files_and_committed_offsets_and_its_name_starts_again(gateway, admin):
    produce(gateway, "events", [{"value": b"old"}] * 3)
    assert commit(gateway, "events", 3) == 0
    wait_until(lambda: stored(gateway, "events"), "a Parquet file")
    result(admin.delete_topics(["events"]))
    assert partition_counts(admin) == {}
    wait_until(lambda: not list(gateway.storage.rglob("*.parquet")), "the files to go")

    produce(gateway, "events", [{"value": b"new"}])
    assert result(admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions("raw")])).topic_partitions == []
    gateway.restart()
    assert [(record.offset, record.raw_value) for record in gateway.read("events")] == [(0, b"new")]


def test_deleted_records_stay_deleted_after_a_kill(gateway, admin):
    produce(gateway, "events", [{"value": b"%d" % number} for number in range(10)])
    assert refusal(admin.delete_records([TopicPartition("events", 0, 11)])) == KafkaError.OFFSET_OUT_OF_RANGE
    assert result(admin.delete_records([TopicPartition("events", 0, 4)])).low_watermark == 4
    gateway.kill()
    gateway.start()
    assert [record.value for record in gateway.read("events")] == list(range(4, 10))
    assert list_offset(gateway, "events", 1).offset == 4
    gateway.stop()
    logweir("verify", "--storage", gateway.storage)


def test_compaction_keeps_the_last_value_of_each_key_at_its_offset_unless_it_is_too_young(gateway, admin):
    compacted = {"cleanup.policy": "compact", "delete.retention.ms": "0"}
    result(create(admin, "young", 1, compacted | {"min.compaction.lag.ms": "360000"}))
    result(create(admin, "state", 1, compacted))
    records = [{"key": b"%d" % (number % 3), "value": b"%d" % number} for number in range(30)] + [{"key": b"1"}]
    produce(gateway, "young", records)
    produce(gateway, "state", records)
    wait_until(lambda: stored(gateway, "state") == [(27, b"0", b"27"), (29, b"2", b"29")], "compaction")
    assert [(record.offset, record.value) for record in gateway.read("state")] == [(27, 27), (29, 29)]
    assert len(gateway.read("young")) == 31


def test_a_shorter_retention_applies_without_a_restart_and_offsets_go_on(gateway, admin):
    produce(gateway, "events", [{"value": b"old"}] * 5)
    wait_until(lambda: len(stored(gateway, "events")) == 5, "a Parquet file")
    result(edit(admin, "events", "retention.ms", "SET", "1"))
    wait_until(lambda: list_offset(gateway, "events", EARLIEST).offset == 5, "retention")
    result(edit(admin, "events", "retention.ms", "SET", "360000"))
    produce(gateway, "events", [{"value": b"new"}])
    assert [record.offset for record in gateway.read("events")] == [5]
    assert list_offset(gateway, "events", LATEST).offset == 6


def ask_as_producer(gateway, topic):
    """The partitions that a producer is told of."""
    producer = Producer({"bootstrap.servers": gateway.broker})
    return len(producer.list_topics(topic, DEADLINE_SECONDS).topics[topic].partitions)


def test_a_topic_is_created_on_request_only_if_the_client_and_the_configuration_allow_it(gateway):
    gateway.config["produced_topics"] = {"partitions": 3}
    gateway.restart()
    assert admin_of(gateway).list_topics("quiet", DEADLINE_SECONDS).topics["quiet"].partitions == {}
    assert ask_as_producer(gateway, "events") == 3
    gateway.config["produced_topics"] = {"auto_create": False}
    gateway.restart()
    assert ask_as_producer(gateway, "more") == 0


def test_captured_topics_are_described_but_never_changed_and_their_names_are_kept_for_them(db, start_gateway):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    gateway, topic = start_gateway(db, retention={"compact": True}), db.topic("t")
    gateway.read(topic, 1)
    admin = admin_of(gateway)
    assert settings_of(admin, topic).items() >= {"cleanup.policy": "compact", "retention.ms": "-1"}.items()
    assert refusal(create(admin, topic)) == KafkaError.TOPIC_ALREADY_EXISTS
    assert refusal(admin.delete_topics([topic])) == KafkaError.POLICY_VIOLATION
    assert refusal(admin.create_partitions([NewPartitions(topic, 2)])) == KafkaError.POLICY_VIOLATION
    assert refusal(admin.delete_records([TopicPartition(topic, 0, 1)])) == KafkaError.POLICY_VIOLATION
    assert refusal(edit(admin, topic, "retention.ms", "SET", "1")) == KafkaError.POLICY_VIOLATION

    assert ask_as_producer(gateway, db.topic("later")) == 0
    result(create(admin, db.topic("later")))
    db.execute("CREATE TABLE later (id INT PRIMARY KEY); INSERT INTO later VALUES (7)")
    gateway.catch_up(db.server)
    assert json.loads(gateway.read(db.topic("later"), 1)[0].raw_key) == {"id": 7}
    assert produce(gateway, db.topic("later"), [{"value": b"forged"}]) == [KafkaError.TOPIC_EXCEPTION]


def test_metadata_says_why_a_topic_is_not_created(make_gateway):
    writer = {"password": "a-writers-password", "acls": [{"allow": "write", "topics": "*"}]}
    gateway = make_gateway({"sources": {}}).secure({"writer": writer}).start()
    limited = gateway.sasl_ssl.librdkafka(login=("writer", writer["password"]))

    assert produce(gateway, "bad name!", [{"value": b"x"}]) == [KafkaError.TOPIC_EXCEPTION]
    assert produce(gateway, "new", [{"value": b"x"}], limited) == [KafkaError.TOPIC_AUTHORIZATION_FAILED]
    admin = admin_of(gateway)
    for name, code in [("bad name!", KafkaError.TOPIC_EXCEPTION), ("absent", KafkaError.UNKNOWN_TOPIC_OR_PART)]:
        assert admin.list_topics(name, DEADLINE_SECONDS).topics[name].error.code() == code


def test_a_refused_batch_names_only_the_record_without_a_key(gateway, admin):
    result(create(admin, "state", settings={"cleanup.policy": "compact"}))
    batch = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1 << 20)
    for place, key in enumerate([b"a", None, b"b"]):
        batch.append(place, None, key, b"x", [])

    answer = produce_batch(gateway, "state", batch)

    assert (answer.error_code, [it.batch_index for it in answer.record_errors]) == (KafkaError.INVALID_RECORD, [1])
    # librdkafka tells the records apart only if several are at fault.
    records = [{"key": key, "value": b"x", "partition": 0} for key in (None, b"a", None)]
    codes = produce(gateway, "state", records, {"linger.ms": 60_000, "batch.num.messages": 3})
    assert codes == [KafkaError.INVALID_RECORD, KafkaError._INVALID_DIFFERENT_RECORD, KafkaError.INVALID_RECORD]


def test_each_record_says_who_set_its_time_also_from_parquet(gateway, admin):
    result(create(admin, "t"))
    produce(gateway, "t", [{"value": b"0", "timestamp": 5}])
    result(edit(admin, "t", "message.timestamp.type", "SET", "LogAppendTime"))
    for value in (b"1", b"2"):
        produce(gateway, "t", [{"value": value, "timestamp": 5}])
    wait_until(lambda: len(stored(gateway, "t")) == 3, "Parquet")
    stamps = [stamp for (stamp,) in stored(gateway, "t", "epoch_ms(timestamp)")]

    for restarts in (False, True):
        broker = (gateway.restart() if restarts else gateway).broker
        with contextlib.closing(
            kafka.KafkaConsumer("t", bootstrap_servers=broker, auto_offset_reset="earliest")
        ) as consumer:
            times = [(it.timestamp_type, it.timestamp) for it in itertools.islice(consumer, 3)]
        assert times == list(zip([0, 1, 1], stamps, strict=True))
    assert stamps[0] == 5 < stamps[1] < stamps[2]
