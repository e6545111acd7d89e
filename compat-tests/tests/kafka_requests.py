"""Single requests to the broker, encoded and decoded by kafka-python, for what no consumer lets a test choose."""

import socket
import struct
from dataclasses import dataclass
from typing import Any

from kafka.protocol import consumer as api
from kafka.protocol.producer import ProduceRequest, ProduceResponse
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder

from harness import DEADLINE_SECONDS, Gateway
from harness.process import LOOPBACK

LATEST, EARLIEST, MAX_TIMESTAMP = -1, -2, -3
OFFSET_OUT_OF_RANGE, NOT_LEADER_OR_FOLLOWER, COORDINATOR_NOT_AVAILABLE, FENCED_LEADER_EPOCH = 1, 6, 15, 74


def connect(gateway: Gateway) -> socket.socket:
    return socket.create_connection((LOOPBACK, gateway.port), timeout=DEADLINE_SECONDS)


def call(gateway: Gateway, request: Any, response_class: Any) -> Any:
    request.with_header()
    with connect(gateway) as connection, connection.makefile("rb") as stream:
        connection.sendall(request.encode(header=True, framed=True))
        (size,) = struct.unpack(">i", stream.read(4))
        return response_class.decode(stream.read(size), version=request.API_VERSION, header=True)


@dataclass(frozen=True)
class Fetched:
    error: int
    high_watermark: int
    size_bytes: int
    batches: list[list[tuple[int, bytes | None]]]
    """The offset and value of each record of each batch."""
    replica: int
    """The node that the client is sent to, or -1."""
    markers: list[int]

    @property
    def offsets(self) -> list[int]:
        return [offset for batch in self.batches for offset, _ in batch]


def fetch(
    gateway: Gateway,
    topic: str,
    offset: int,
    partition_max_bytes: int = 1 << 20,
    wait_ms: int = 30_000,
    epoch: int = -1,
    rack: str = "",
) -> Fetched:
    """Partition 0, in the last version that names topics."""
    topic_class = api.FetchRequest.FetchTopic
    partition = topic_class.FetchPartition(
        partition=0, current_leader_epoch=epoch, fetch_offset=offset, partition_max_bytes=partition_max_bytes
    )
    topics = [topic_class(topic=topic, partitions=[partition])]
    request = api.FetchRequest(version=12, max_wait_ms=wait_ms, min_bytes=1, topics=topics, rack_id=rack)
    answer = call(gateway, request, api.FetchResponse).responses[0].partitions[0]
    received = list(MemoryRecords(bytes(answer.records)))
    batches = [[(record.offset, record.value) for record in it] for it in received if not it.is_control_batch]
    markers = [record.offset for it in received if it.is_control_batch for record in it]
    size, replica = len(answer.records), answer.preferred_read_replica
    return Fetched(answer.error_code, answer.high_watermark, size, batches, replica, markers)


def list_offset(gateway: Gateway, topic: str, timestamp: int, partition: int = 0) -> Any:
    """The partition's `error_code`, `offset`, `timestamp` and `leader_epoch`."""
    topic_class = api.ListOffsetsRequest.ListOffsetsTopic
    partitions = [topic_class.ListOffsetsPartition(partition_index=partition, timestamp=timestamp)]
    request = api.ListOffsetsRequest(version=7, replica_id=-1, topics=[topic_class(name=topic, partitions=partitions)])
    return call(gateway, request, api.ListOffsetsResponse).topics[0].partitions[0]


def end_of_epoch(gateway: Gateway, topic: str, epoch: int) -> tuple[int, int]:
    """Partition 0's error code and end offset."""
    topic_class = api.OffsetForLeaderEpochRequest.OffsetForLeaderTopic
    partitions = [topic_class.OffsetForLeaderPartition(partition=0, leader_epoch=epoch)]
    request = api.OffsetForLeaderEpochRequest(version=4, topics=[topic_class(topic=topic, partitions=partitions)])
    answer = call(gateway, request, api.OffsetForLeaderEpochResponse).topics[0].partitions[0]
    return answer.error_code, answer.end_offset


def commit(gateway: Gateway, topic: str, offset: int, group: str = "raw") -> int:
    """Commits partition 0 for a group with no members, and returns the error code."""
    topic_class = api.OffsetCommitRequest.OffsetCommitRequestTopic
    partitions = [topic_class.OffsetCommitRequestPartition(partition_index=0, committed_offset=offset)]
    request = api.OffsetCommitRequest(
        version=8, group_id=group, topics=[topic_class(name=topic, partitions=partitions)]
    )
    return int(call(gateway, request, api.OffsetCommitResponse).topics[0].partitions[0].error_code)


def produce_in_sequence(gateway: Gateway, topic: str, sequence: int, producer: int = 42) -> tuple[int, int]:
    """Writes the sequence as an idempotent producer's record to partition 0. Returns the error code and the offset."""
    batch = DefaultRecordBatchBuilder(2, 0, False, producer, 0, sequence, 1 << 20)
    batch.append(0, None, None, b"%d" % sequence, [])
    answer = produce_batch(gateway, topic, batch)
    return answer.error_code, answer.base_offset


def produce_batch(gateway: Gateway, topic: str, batch: DefaultRecordBatchBuilder) -> Any:
    """The answer for partition 0."""
    topic_class = ProduceRequest.TopicProduceData
    partitions = [topic_class.PartitionProduceData(index=0, records=bytes(batch.build()))]
    topics = [topic_class(name=topic, partition_data=partitions)]
    request = ProduceRequest(version=9, transactional_id=None, acks=-1, timeout_ms=30_000, topic_data=topics)
    return call(gateway, request, ProduceResponse).responses[0].partition_responses[0]
