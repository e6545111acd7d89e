"""The workloads of a switch from Debezium. The other Kafka is a second gateway's produced topics."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

from bench.clients import PATIENCE_SECONDS, Kcat, wait_for_topic
from bench.datasets import Datasets
from bench.figures import Figure, cpu_seconds, peak_megabytes
from harness import Gateway, wait_until
from harness.gateway import binary


@contextmanager
def _copied(data: Datasets) -> Iterator[tuple[Gateway, Gateway, list[Figure]]]:
    """A gateway with the backlog, another that a sink has copied that to, and what the copy took."""
    log = data.backlog
    with Gateway(log.config()).start() as gateway, Gateway({"sources": {}}).start() as other:
        wait_for_topic(gateway, log.topic)
        Kcat(gateway, log.records, "-t", log.topic).wait()
        gateway.config["sinks"] = {"out": {"from": log.topic, "url": f"kafka://{other.broker}"}}
        began, cpu_before = time.monotonic(), cpu_seconds(gateway)
        gateway.cli("apply", gateway.write_config())

        def has_all() -> bool:
            return [topic["end_offset"] for topic in other.http("/v1/topics").json()["topics"]] == [log.records]

        wait_until(has_all, "the sink", PATIENCE_SECONDS)
        figures = [
            Figure(
                f"Records/s acknowledged, of {log.records:,}", log.records / (time.monotonic() - began), "≥ 300,000"
            ),
            Figure("The gateway's CPU, s", cpu_seconds(gateway) - cpu_before),
            Figure("The other broker's CPU, s", cpu_seconds(other)),
            Figure("Peak memory, MB", peak_megabytes(gateway)),
        ]
        yield gateway, other, figures


def _command(gateway: Gateway, records: int, goal: str, *arguments: object) -> list[Figure]:
    began = time.monotonic()
    with subprocess.Popen([binary(), *map(str, arguments)], cwd=gateway.folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{arguments} has failed"
    return [
        Figure(f"Records/s, of {records:,}", records / (time.monotonic() - began), goal),
        Figure("The command's CPU, s", usage.ru_utime + usage.ru_stime),
        Figure("Its peak memory, MB", usage.ru_maxrss * 1024 / 1e6),
    ]


def sink(data: Datasets) -> list[Figure]:
    """the captured backlog into another broker"""
    with _copied(data) as (_, _, figures):
        return figures


def diff(data: Datasets) -> list[Figure]:
    """`logweir diff` of the backlog and that copy, in pairs of records"""
    with _copied(data) as (gateway, other, _):
        brokers = ("--old", other.broker, "--broker", gateway.broker)
        return _command(gateway, data.backlog.records, "≥ 200,000", "diff", *brokers, "--wait", "0s")


def import_kafka(data: Datasets) -> list[Figure]:
    """`logweir import-kafka` of that copy"""
    with _copied(data) as (_, other, _), Gateway(data.backlog.config()) as new:
        return _command(
            new, data.backlog.records, "", "import-kafka", "--old", other.broker, "--config", new.write_config()
        )
