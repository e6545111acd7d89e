"""Every stock client over SASL_SSL: it seeks, consumes in a group, commits and produces, through a crash."""

import sys

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from clients.programs import ALL_PROGRAMS, said
from harness import Child, wait_until
from harness.process import bare_environment, log_tail
from harness.security import EVERY_PERMISSION
from harness.tools import tool

GROUP = "billing"
TARGET = "relayed"
PARTITIONS = 2
ROWS = 12
# Every client gets a codec that it has without plugins, except kafka-go 0.2, for which the broker decompresses.
CASES = [
    ("java-classic", "PLAIN", "lz4"),
    ("java-consumer", "SCRAM-SHA-512", "zstd"),
    ("kcat", "SCRAM-SHA-256", "lz4"),
    ("confluent-kafka-classic", "SCRAM-SHA-512", "snappy"),
    ("confluent-kafka-consumer", "PLAIN", "zstd"),
    ("kafka-python", "SCRAM-SHA-256", "gzip"),
    ("aiokafka", "SCRAM-SHA-512", "gzip"),
    ("kafkajs", "SCRAM-SHA-256", "gzip"),
    ("sarama", "PLAIN", "snappy"),
    ("kafka-go-current", "SCRAM-SHA-512", "zstd"),
    ("kafka-go", "certificate", "zstd"),
]


class Relay:
    """A captured table, a group whose offsets were set to 1 beforehand, and programs that relay it to a new topic."""

    def __init__(self, db, make_gateway, cleanup, mechanism, codec):
        self.db, self.cleanup, self.source, self.rows = db, cleanup, db.topic("orders"), 0
        db.execute("CREATE TABLE orders (id INT PRIMARY KEY)")
        self.insert()
        gateway = self.gateway = make_gateway(db, partitions=PARTITIONS)
        gateway.secure({"machine": {"certificate": "machine.test", "acls": EVERY_PERMISSION}})
        gateway.config["fetch_compression"] = codec
        secure = gateway.sasl_ssl
        if mechanism == "certificate":
            gateway.config["listeners"]["secure"]["tls"]["client_ca"] = secure.authority.certificate
        cert, key = secure.authority.issue("machine.test")
        self.env = bare_environment(gateway.folder) | {
            "BROKER": secure.broker,
            "GROUP": GROUP,
            "SOURCE_TOPIC": self.source,
            "TARGET_TOPIC": TARGET,
            "SEEK_OFFSET": "2",
            "CA_FILE": str(secure.authority.certificate),
            "MECHANISM": mechanism,
            "USERNAME": secure.user,
            "PASSWORD": secure.password,
            "CERT_FILE": str(cert),
            "KEY_FILE": str(key),
            "KCAT": str(tool("kcat")),
        }
        gateway.start().read(self.source, ROWS)
        self.connect_admin()
        self.admin.create_topics([NewTopic(TARGET, 1)])[TARGET].result()
        start = [TopicPartition(self.source, partition, 1) for partition in range(PARTITIONS)]
        self.admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(GROUP, start)])[GROUP].result()

    def connect_admin(self):
        self.admin = AdminClient({"bootstrap.servers": self.gateway.broker, "log_level": 2})

    def insert(self):
        self.db.insert("orders", [(id_,) for id_ in range(self.rows, self.rows + ROWS)])
        self.rows += ROWS

    def start(self, client, program=None):
        child = Child([*ALL_PROGRAMS[program or client](), client], self.gateway.folder / f"{client}.log", self.env)
        self.cleanup.callback(child.kill)
        self.cleanup.callback(lambda: print(log_tail(child.log, 60), file=sys.stderr))
        return child

    def expect_relayed_and_committed(self, child):
        wanted = [record for record in self.gateway.read(self.source, self.rows) if record.offset >= 1]
        places = {f"{record.partition} {record.offset}" for record in wanted}

        def is_done():
            child.expect_running()
            return set(said(child, "relayed")) >= places and self.committed() == self.rows

        wait_until(is_done, lambda: f"{self.rows} rows to be relayed and committed, not {self.committed()}")
        assert set(said(child, "relayed")) == places
        assert contents(self.gateway.read(TARGET)) == contents(wanted)

    def committed(self):
        try:
            asked = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(GROUP)], request_timeout=5)
            offsets = asked[GROUP].result()
        except KafkaException:
            return None
        return sum(partition.offset for partition in offsets.topic_partitions)


def contents(records):
    return {(record.raw_key, record.raw_value) for record in records}


@pytest.mark.parametrize(("client", "mechanism", "codec"), CASES)
def test_a_client_seeks_and_relays_through_a_crash_repeating_nothing_committed(
    db, make_gateway, cleanup, client, mechanism, codec
):
    relay = Relay(db, make_gateway, cleanup, mechanism, codec)
    child = relay.start(client)
    relay.expect_relayed_and_committed(child)
    assert said(child, "sought") == ["2"]
    committed = said(child, "relayed")

    relay.gateway.kill()
    relay.insert()
    relay.gateway.start()
    relay.connect_admin()
    relay.expect_relayed_and_committed(child)
    # A client that joins again after losing its connection, as kafka-go does, rereads what it could not commit.
    assert [said(child, "relayed").count(place) for place in committed] == [1] * len(committed)


def test_javas_admin_describes_the_cluster_and_resets_and_deletes_groups(db, make_gateway, cleanup):
    relay = Relay(db, make_gateway, cleanup, "SCRAM-SHA-256", "none")
    relay.expect_relayed_and_committed(relay.start("java-consumer"))
    admin = relay.start("java-admin", program="java-consumer")
    assert admin.wait() == 0
    assert [said(admin, word) for word in ("cluster", "stored", "listed", "member", "offset", "groups")] == [
        [f"logweir {relay.gateway.sasl_ssl.broker}"],
        ["true"],
        [f"Consumer {GROUP} Stable"],
        [f"Consumer {PARTITIONS}"],
        ["1 2"],
        ["1"],
    ]
