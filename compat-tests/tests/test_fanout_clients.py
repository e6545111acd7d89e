"""Every stock client on three nodes: it bootstraps through a load balancer, is spread, and outlives a node."""

import itertools
import sys

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from clients.programs import PROGRAMS, said
from harness import Authority, Child, Proxy, free_port, wait_until
from harness.process import LOOPBACK, bare_environment, log_tail
from harness.security import EVERY_PERMISSION
from harness.tools import tool
from partitioning import stock_partition

# kafka-go asks where each partition is on a connection of its own, so each is placed by chance.
# Twelve fall on one node about once in 177,000 runs.
PARTITIONS = 12
# Far more than a client gets from a node for anything but records.
ROW_BYTES = 200_000
WITHOUT_RACKS = {"sarama", "kafka-go"}


def partition_of(id_):
    return stock_partition(b'{"id":%d}' % id_, PARTITIONS)


class Balancer(Proxy):
    """Gives each connection to the next of `ports()`."""

    def __init__(self, ports):
        self._ports, self._turns = ports, itertools.count()
        super().__init__(0)

    target_port = property(lambda self: (ports := self._ports())[next(self._turns) % len(ports)], lambda *_: None)


class Crowd:
    """Each client has a listener of its own on every node, advertised through a proxy that counts its bytes."""

    def __init__(self, db, make_cluster, cleanup, clients):
        self.db, self.cleanup, self.clients, self.rows = db, cleanup, clients, 0
        self.authority, self.links, self.children = Authority(), {}, {}
        db.execute("CREATE TABLE orders (id INT PRIMARY KEY, pad MEDIUMTEXT)")
        self._ids = itertools.count()
        # Each client first seeks to the third of these.
        self.insert(1, partitions=[0, 0, 0])
        self.cluster = make_cluster(db, partitions=PARTITIONS)
        for number in (1, 2, 3):
            self.configure(self.cluster.make_node(cluster={"rack": f"rack-{number}"})).start()
        self.leader = self.cluster.wait_for_followers()

    def configure(self, node):
        cert, key = self.authority.issue()
        listeners = node.secure({"machine": {"certificate": "machine.test", "acls": EVERY_PERMISSION}}).config[
            "listeners"
        ]
        for client in self.clients:
            link = self.links[client, node] = self.cleanup.enter_context(Proxy(free_port()))
            tls = {"cert": cert, "key": key} | (
                {"client_ca": self.authority.certificate} if client == "kafka-go" else {}
            )
            listen, advertise = f"{LOOPBACK}:{link.target_port}", f"{LOOPBACK}:{link.port}"
            listeners[client] = {"listen": listen, "advertise": advertise, "tls": tls}
        return node

    def insert(self, row_bytes, partitions=range(PARTITIONS)):
        ids = [next(id_ for id_ in self._ids if partition_of(id_) == partition) for partition in partitions]
        self.db.insert("orders", [(id_, "x" * row_bytes) for id_ in ids])
        self.rows += len(ids)

    def start(self, rack=""):
        admin, source = AdminClient({"bootstrap.servers": self.leader.broker}), self.db.topic("orders")
        self.leader.read(source, self.rows)
        cert, key = self.authority.issue("machine.test")
        for client in self.clients:
            admin.create_topics([NewTopic(client, 1)])[client].result()
            start = [TopicPartition(source, partition, 0) for partition in range(PARTITIONS)]
            admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(client, start)])[client].result()
            balancer = Balancer(
                lambda client=client: [self.links[client, node].target_port for node in self.cluster.running]
            )
            env = bare_environment(self.leader.folder) | {
                "BROKER": f"{LOOPBACK}:{self.cleanup.enter_context(balancer).port}",
                "RACK": rack,
                "RETRIES": "8",
                "GROUP": client,
                "SOURCE_TOPIC": source,
                "TARGET_TOPIC": client,
                "SEEK_OFFSET": "2",
                "CA_FILE": str(self.authority.certificate),
                "MECHANISM": "PLAIN",
                "USERNAME": self.leader.sasl_ssl.user,
                "PASSWORD": self.leader.sasl_ssl.password,
                "CERT_FILE": str(cert),
                "KEY_FILE": str(key),
                "KCAT": str(tool("kcat")),
            }
            child = self.children[client] = Child(
                [*PROGRAMS[client](), client], self.leader.folder / f"{client}.log", env
            )
            self.cleanup.callback(child.kill)
            self.cleanup.callback(lambda child=child: print(child.log.name, log_tail(child.log, 8), file=sys.stderr))
            self.expect_all_relayed()

    def expect_all_relayed(self):
        def behind():
            for child in self.children.values():
                child.expect_running()
            return [client for client, child in self.children.items() if len(set(said(child, "relayed"))) < self.rows]

        wait_until(lambda: not behind(), lambda: f"{behind()} to relay {self.rows} records")

    def sources(self, once_written=lambda: None):
        """Writes large rows, and returns the ids of the nodes from which each client gets them."""
        before = {place: link.bytes_to_clients for place, link in self.links.items()}
        self.insert(ROW_BYTES)
        once_written()
        self.expect_all_relayed()
        used = [place for place, link in self.links.items() if link.bytes_to_clients - before[place] > ROW_BYTES]
        return {client: {node.node_id for user, node in used if user == client} for client in self.clients}

    def expect_to_outlive(self, node):
        node.kill()
        self.insert(1)
        self.expect_all_relayed()
        records = self.cluster.leader_of().read(self.db.topic("orders"), self.rows)
        assert {each.partition for each in records} == set(range(PARTITIONS))
        for client, child in self.children.items():
            assert set(said(child, "relayed")) == {f"{each.partition} {each.offset}" for each in records}, client


@pytest.fixture
def make_crowd(db, make_cluster, cleanup):
    return lambda clients: Crowd(db, make_cluster, cleanup, clients)


def test_every_client_reads_from_several_nodes_and_outlives_the_leader(make_crowd):
    crowd = make_crowd(list(PROGRAMS))
    sources = crowd.sources(crowd.start)
    assert [client for client, nodes in sources.items() if len(nodes) < 2] == [], sources
    crowd.expect_to_outlive(crowd.leader)


def test_every_client_with_a_rack_reads_from_the_follower_there_and_outlives_it(make_crowd):
    crowd = make_crowd([client for client in PROGRAMS if client not in WITHOUT_RACKS])
    follower = next(node for node in crowd.cluster.nodes if node is not crowd.leader)
    crowd.start(follower.config["cluster"]["rack"])
    assert crowd.sources() == {client: {follower.node_id} for client in crowd.clients}
    crowd.expect_to_outlive(follower)
