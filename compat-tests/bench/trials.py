"""Runs the Java clients that time themselves. One JVM runs several trials, so that the first ones warm it up."""

import threading
from pathlib import Path
from typing import NamedTuple

from bench.clients import PATIENCE_SECONDS
from harness import Child
from harness.java import class_path, compiled, jars, java
from harness.process import log_tail, scratch_folder


class Trial(NamedTuple):
    records: int
    seconds: float
    busy_percent: float
    """Of all the machine's cores."""

    @property
    def rate(self) -> float:
        return self.records / self.seconds


def run_trials(main_class: str, *arguments: object) -> list[Trial]:
    """For each trial the program prints `began`, and then `ended RECORDS NANOSECONDS`."""
    libraries = jars("kafka-clients-*", "slf4j-api-*")
    classes = compiled(Path(__file__).with_name(f"{main_class}.java"), libraries)
    command = [java(), "-XX:+UseParallelGC", "-Xms2g", "-Xmx2g", "-cp", class_path(classes, *libraries), main_class]
    child = Child([*command, *map(str, arguments)], scratch_folder("trials") / "log", pipe=True)
    assert child.popen.stdout is not None
    patience = threading.Timer(PATIENCE_SECONDS, child.kill)
    patience.daemon = True
    patience.start()
    trials, began = [], _machine_ticks()
    for line in child.popen.stdout:
        match line.decode().split():
            case ["began"]:
                began = _machine_ticks()
            case ["ended", records, nanoseconds]:
                busy, total = (now - then for now, then in zip(_machine_ticks(), began, strict=True))
                trials.append(Trial(int(records), int(nanoseconds) / 1e9, 100 * busy / max(total, 1)))
    patience.cancel()
    assert child.wait() == 0, f"{main_class} exited with {child.wait()}:\n{log_tail(child.log, 30)}"
    return trials


def _machine_ticks() -> tuple[int, int]:
    """Those in which a core was busy, and all."""
    ticks = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
    idle, waiting_for_disk = ticks[3:5]
    return sum(ticks) - idle - waiting_for_disk, sum(ticks)
