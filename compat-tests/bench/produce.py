"""The workload of produced topics, on a local folder."""

import os
import subprocess
import time

from bench.clients import PATIENCE_SECONDS
from bench.datasets import Datasets
from bench.figures import Figure, cost
from harness import Gateway
from harness.tools import tool

_RECORD_BYTES = 200


def produce(data: Datasets) -> list[Figure]:
    """2,000,000 records of 200 bytes from an idempotent kcat, each acknowledged once committed"""
    records = data.scaled(2_000_000, 1000)
    with Gateway({"sources": {}}).start() as gateway:
        seconds = produce_with_kcat(gateway, "events", records)
        return [Figure(f"Records/s acknowledged, of {records:,}", records / seconds, "≥ 200,000"), *cost(gateway)]


def produce_with_kcat(gateway: Gateway, topic: str, records: int, *options: str) -> float:
    """Writes to a new topic of one partition, and returns the seconds from kcat's start to its exit."""
    lines = gateway.folder / "records.txt"
    with lines.open("w") as file:
        file.writelines(f"{os.urandom(_RECORD_BYTES // 2).hex()}\n" for _ in range(records))
    kcat = [str(tool("kcat")), "-b", gateway.broker]
    subprocess.run([*kcat, "-L", "-t", topic], stdout=subprocess.DEVNULL, check=True)
    began = time.monotonic()
    writing = [*kcat, "-P", "-t", topic, "-Xenable.idempotence=true", *options, "-l", str(lines)]
    subprocess.run(writing, timeout=PATIENCE_SECONDS, check=True)
    seconds = time.monotonic() - began
    end = subprocess.check_output([*kcat, "-Q", "-t", f"{topic}:0:-1"], text=True)
    assert int(end.split()[-1]) == records, end
    return seconds
