"""What becomes of the offsets of groups that nobody uses."""

import contextlib

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from harness import wait_until


def commit(gateway, group, offsets):
    with contextlib.closing(Consumer({"bootstrap.servers": gateway.broker, "group.id": group})) as client:
        client.commit(offsets=offsets, asynchronous=False)


def groups(gateway):
    return [group["name"] for group in gateway.http("/v1/groups").json()["groups"]]


def create(gateway, topic, partitions):
    admin = AdminClient({"bootstrap.servers": gateway.broker})
    admin.create_topics([NewTopic(topic, partitions)])[topic].result()
    return admin


def test_an_idle_group_loses_only_the_offsets_whose_records_are_gone(make_gateway):
    gateway = make_gateway({"sources": {}, "limits": {"offsets_retention": "1s"}}).start()
    admin = create(gateway, "events", 1)
    producer = Producer({"bootstrap.servers": gateway.broker})
    for _ in range(4):
        producer.produce("events", b"x")
    assert producer.flush(60) == 0
    for group, offset in {"at-the-end": 4, "at-the-start": 2, "passed": 1}.items():
        commit(gateway, group, [TopicPartition("events", 0, offset)])
    (deleted,) = admin.delete_records([TopicPartition("events", 0, 2)]).values()
    deleted.result()

    gateway.wait_for_log("expired 1 offsets")
    assert groups(gateway) == ["at-the-end", "at-the-start"]
    assert groups(gateway.restart()) == ["at-the-end", "at-the-start"]


def test_abandoned_groups_give_way_to_a_new_one_oldest_first_also_after_a_restart(make_gateway):
    gateway = make_gateway({"sources": {}}).start()
    create(gateway, "wide", 4000)
    # Each group holds 17 MB, so the sixteenth is one too many.
    offsets = [TopicPartition("wide", number, 0, "m" * 4000) for number in range(4000)]
    names = [f"group-{99 - number}" for number in range(17)]
    for name in names[:15]:
        commit(gateway, name, offsets)
    gateway.restart()
    wait_until(lambda: len(groups(gateway)) == 15, "the groups")
    for name in names[15:]:
        commit(gateway, name, offsets)
    assert sorted(names[2:]) == groups(gateway)
    assert gateway.log.count("dropped the 4000 offsets") == 2
