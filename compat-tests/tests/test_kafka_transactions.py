"""Transactions of producers: what each kind of reader sees of them, and how they end."""

import json

import kafka
import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from kafka.protocol import consumer as api
from kafka.protocol import producer as producer_api
from kafka.record import MemoryRecords

from harness import DEADLINE_SECONDS, wait_until
from harness.tiers import QUICK, verify
from kafka_requests import call
from producing import create, produce, result, stored

UNCOMMITTED = {"isolation.level": "read_uncommitted"}
INVALID_TXN_STATE, UNSTABLE_OFFSET_COMMIT = 48, 88


@pytest.fixture
def gateway(start_gateway):
    return with_topic(start_gateway({"sources": {}}))


def with_topic(gateway, **settings):
    admin = AdminClient({"bootstrap.servers": gateway.broker})
    result(create(admin, "t", 1, {name.replace("_", "."): value for name, value in settings.items()}))
    return gateway


def begun(gateway, name, *values, key=None, options=None):
    """A producer whose open transaction has written `values` to `t`."""
    defaults = {"bootstrap.servers": gateway.broker, "log_level": 0, "reconnect.backoff.max.ms": 200}
    producer = Producer(defaults | {"transactional.id": name} | (options or {}))
    producer.init_transactions(DEADLINE_SECONDS)
    producer.begin_transaction()
    for value in values:
        producer.produce("t", json.dumps(value), json.dumps(key or value))
    assert producer.flush(DEADLINE_SECONDS) == 0
    return producer


def values(gateway, count=0, options=None):
    with gateway.reader("t", options=options) as reader:
        reader.to_count(count)
        return [record.value for record in reader.to_end()]


def refusal(act, *arguments):
    with pytest.raises(KafkaException) as raised:
        act(*arguments)
    return raised.value.args[0].code()


def fetch_committed(gateway):
    topic = api.FetchRequest.FetchTopic
    asked = [topic(topic="t", partitions=[topic.FetchPartition(partition=0, partition_max_bytes=1 << 20)])]
    request = api.FetchRequest(version=12, isolation_level=1, topics=asked)
    return call(gateway, request, api.FetchResponse).responses[0].partitions[0]


def test_an_open_transaction_holds_back_committed_readers_and_its_end_is_marked_as_in_kafka(gateway):
    begun(gateway, "first", "kept").commit_transaction(DEADLINE_SECONDS)
    assert values(gateway, 1) == ["kept"]
    undecided = begun(gateway, "second", "undone")
    produce(gateway, "t", [{"value": b'"plain"'}])
    gateway.kill()
    gateway.start()
    answer = fetch_committed(gateway)
    assert (answer.last_stable_offset, answer.high_watermark) == (2, 4)
    assert (values(gateway), values(gateway, options=UNCOMMITTED)) == (["kept"], ["kept", "undone", "plain"])

    undecided.abort_transaction(DEADLINE_SECONDS)
    assert values(gateway, 2) == ["kept", "plain"]
    answer = fetch_committed(gateway)
    batches = list(MemoryRecords(bytes(answer.records)))
    assert [(batch.is_transactional, batch.is_control_batch) for batch in batches] == [
        *[(True, False), (True, True)],
        *[(True, False), (False, False), (True, True)],
    ]
    assert [next(iter(batch)).commit for batch in batches if batch.is_control_batch] == [True, False]
    aborted = [(each.producer_id, each.first_offset) for each in answer.aborted_transactions]
    assert (aborted, answer.last_stable_offset) == ([(batches[2].producer_id, 2)], 5)


def test_a_second_copy_fences_the_first_and_aborts_what_it_left_open(gateway):
    first = begun(gateway, "payments", "of the first")
    begun(gateway, "payments", "of the second").commit_transaction(DEADLINE_SECONDS)
    first.produce("t", b'"too late"')
    assert refusal(first.commit_transaction, DEADLINE_SECONDS) == KafkaError._FENCED
    assert values(gateway, 1) == ["of the second"]
    assert values(gateway, options=UNCOMMITTED) == ["of the first", "of the second"]


def test_a_transaction_is_aborted_at_its_timeout_even_across_a_kill_and_a_timeout_has_a_limit(gateway):
    slow = begun(gateway, "slow", "late", options={"transaction.timeout.ms": 3000})
    produce(gateway, "t", [{"value": b'"behind it"'}])
    gateway.kill()
    gateway.start()
    assert values(gateway, 1) == ["behind it"]
    assert refusal(slow.commit_transaction, DEADLINE_SECONDS) == KafkaError._FENCED
    patient = {"transaction.timeout.ms": 16 * 60_000}
    assert refusal(lambda: begun(gateway, "patient", options=patient)) == KafkaError.INVALID_TRANSACTION_TIMEOUT


def test_offsets_count_only_once_their_transaction_commits(gateway):
    def committed(is_stable):
        topic = api.OffsetFetchRequest.OffsetFetchRequestTopic(name="t", partition_indexes=[0])
        request = api.OffsetFetchRequest(version=7, group_id="g", topics=[topic], require_stable=is_stable)
        answer = call(gateway, request, api.OffsetFetchResponse).topics[0].partitions[0]
        return answer.error_code or answer.committed_offset

    def sent(offset):
        producer = begun(gateway, "copier")
        producer.send_offsets_to_transaction([TopicPartition("t", 0, offset)], group, DEADLINE_SECONDS)
        return producer

    group = Consumer({"bootstrap.servers": gateway.broker, "group.id": "g", "log_level": 0}).consumer_group_metadata()
    producer = sent(500)
    gateway.kill()
    gateway.start()
    assert (committed(False), committed(True)) == (-1, UNSTABLE_OFFSET_COMMIT)
    producer.commit_transaction(DEADLINE_SECONDS)
    wait_until(lambda: committed(True) == 500, "the committed offset")
    sent(700).abort_transaction(DEADLINE_SECONDS)
    assert wait_until(lambda: (found := committed(True)) != UNSTABLE_OFFSET_COMMIT and found, "the abort") == 500


def test_parquet_holds_only_what_is_committed_and_compaction_waits_for_open_transactions(start_gateway):
    gateway = with_topic(start_gateway({"sources": {}, "storage": QUICK}), cleanup_policy="compact")

    def rows():
        return [json.loads(value) for _, _, value in stored(gateway, "t")]

    begun(gateway, "a", "old", key="k").commit_transaction(DEADLINE_SECONDS)
    begun(gateway, "a", "aborted", key="k").abort_transaction(DEADLINE_SECONDS)
    undecided = begun(gateway, "a", "undecided", key="k")
    begun(gateway, "b", "other").commit_transaction(DEADLINE_SECONDS)
    wait_until(lambda: rows() == ["old"], lambda: f"the stable part in Parquet, not {rows()}")
    gateway.restart()
    assert (values(gateway), rows()) == (["old"], ["old"])

    undecided.abort_transaction(DEADLINE_SECONDS)
    wait_until(lambda: rows() == ["old", "other"], lambda: f"the rest in Parquet, not {rows()}")
    assert values(gateway) == ["old", "other"]
    for number in range(3):
        begun(gateway, "a", f"new {number}", key="k").commit_transaction(DEADLINE_SECONDS)
    wait_until(lambda: rows() == ["other", "new 2"], lambda: f"compaction, not {rows()}")
    assert values(gateway) == ["other", "new 2"]
    assert verify(gateway)["problems"] == []


def test_the_gateways_own_readers_see_only_committed_records(start_gateway):
    target = start_gateway({"sources": {}})
    sinks = {"out": {"from": ["t"], "url": f"kafka://{target.broker}"}}
    gateway = with_topic(start_gateway({"sources": {}, "sinks": sinks}))
    begun(gateway, "a", "aborted").abort_transaction(DEADLINE_SECONDS)
    begun(gateway, "a", "kept").commit_transaction(DEADLINE_SECONDS)
    undecided = begun(gateway, "a", "undecided")
    assert values(target, 1, UNCOMMITTED) == ["kept"]
    shown = json.dumps(gateway.http("/v1/topics/t/records").json())
    tail = gateway.cli("tail", "t", "--from-beginning", "-n1", "-b", gateway.broker).stdout
    for text in (shown, tail):
        assert [word for word in ("aborted", "kept", "undecided") if word in text] == ["kept"]
    undecided.commit_transaction(DEADLINE_SECONDS)
    assert values(target, 2, UNCOMMITTED) == ["kept", "undecided"]


def test_transactions_and_producers_are_listed_and_described(gateway):
    begun(gateway, "done", 1).commit_transaction(DEADLINE_SECONDS)
    values(gateway, 1)
    _still_open = begun(gateway, "open", 2, options={"transaction.timeout.ms": 120_000})
    first = kafka.TopicPartition("t", 0)
    with kafka.KafkaAdminClient(bootstrap_servers=gateway.broker) as admin:

        def listed(**filters):
            return {it.transactional_id: it.state.value for it in admin.list_transactions(**filters)[gateway.node_id]}

        wait_until(lambda: listed() == {"done": "CompleteCommit", "open": "Ongoing"}, lambda: f"not {listed()}")
        assert listed(state_filters=["Ongoing"]) == listed(transactional_id_pattern="op.*") == {"open": "Ongoing"}
        described = admin.describe_transactions(["open"])["open"]
        assert (described.transaction_timeout_ms, described.topic_partitions) == (120_000, {first})
        producers = admin.describe_producers([first])[first].active_producers
        starts = {it.producer_id: it.current_transaction_start_offset for it in producers}
        assert (starts.pop(described.producer_id), list(starts.values())) == (2, [-1])
        with pytest.raises(kafka.errors.TransactionalIdNotFoundError):
            admin.describe_transactions(["absent"])


def test_a_transactional_id_needs_its_own_permission_and_a_captured_topic_takes_no_transaction(make_gateway, db):
    db.execute("CREATE TABLE orders (id INT PRIMARY KEY); INSERT INTO orders VALUES (1)")
    acls = [{"allow": "write", "topics": "*", "transactional_ids": "billing-*"}]
    gateway = with_topic(make_gateway(db).secure({"billing": {"password": "a-password", "acls": acls}}).start())
    login = gateway.sasl_ssl.librdkafka(login=("billing", "a-password"))
    denied = refusal(lambda: begun(gateway, "payroll", options=login))
    assert denied == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED

    gateway.read(db.topic("orders"), 1)
    producer = begun(gateway, "billing-1", "half", options=login)
    producer.produce(db.topic("orders"), b"{}")
    refusal(producer.commit_transaction, DEADLINE_SECONDS)
    producer.abort_transaction(DEADLINE_SECONDS)
    begun(gateway, "billing-1", "whole", options=login).commit_transaction(DEADLINE_SECONDS)
    assert (values(gateway, 1), len(gateway.read(db.topic("orders")))) == (["whole"], 1)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_commit_that_overtakes_all_of_its_records_is_refused_and_an_abort_is_not(gateway, restarts):
    request = producer_api.InitProducerIdRequest(version=5, transactional_id="hasty", transaction_timeout_ms=60_000)
    given = call(gateway, request, producer_api.InitProducerIdResponse)
    if restarts:
        gateway.restart()
    identity = {"transactional_id": "hasty", "producer_id": given.producer_id, "producer_epoch": given.producer_epoch}
    ends = [producer_api.EndTxnRequest(version=5, **identity, committed=commits) for commits in (True, False)]
    answers = [call(gateway, request, producer_api.EndTxnResponse) for request in ends]
    assert [(it.error_code, it.producer_epoch) for it in answers] == [(INVALID_TXN_STATE, -1), (0, 1)]
