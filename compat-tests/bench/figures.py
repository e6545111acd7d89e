"""What a run measures, and the table of all runs."""

import os
import re
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from harness import Child, Gateway


class Running(Protocol):
    @property
    def process(self) -> Child: ...


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    goal: str = ""
    bar: str = ""
    """Its label in the chart, if it is a ratio to Debezium with a goal."""


def peak_megabytes(program: Running) -> float:
    return _megabytes(program, "VmHWM")


def resident_megabytes(program: Running) -> float:
    return _megabytes(program, "VmRSS")


def _megabytes(program: Running, field: str) -> float:
    program.process.expect_running()
    size = re.search(rf"{field}:\s+(\d+) kB", Path(f"/proc/{program.process.pid}/status").read_text())
    assert size is not None
    return int(size[1]) * 1024 / 1e6


def cpu_seconds(program: Running) -> float:
    after_name = Path(f"/proc/{program.process.pid}/stat").read_text().rpartition(")")[2].split()
    user_ticks, system_ticks = map(int, after_name[11:13])
    return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")


def cost(program: Running, memory_goal: str = "") -> list[Figure]:
    """What the program's process has used since it started."""
    return [Figure("Peak memory, MB", peak_megabytes(program), memory_goal), Figure("CPU, s", cpu_seconds(program))]


def metric(gateway: Gateway, name: str) -> int:
    samples = (line.rpartition(" ") for line in gateway.http("/metrics").text.splitlines())
    return next(int(float(value)) for key, _, value in samples if key == f"logweir_{name}")


def percentile(samples: list[float], percent: int) -> float:
    return statistics.quantiles(samples, n=100, method="inclusive")[percent - 1]


TABLE_HEAD = "| Workload | Figure | Median | Range | Goal |\n|---|---|--:|--:|---|"


def table_rows(workload: str, runs: list[list[Figure]]) -> str:
    rows: list[str] = []
    for figures in zip(*runs, strict=True):
        values = [figure.value for figure in figures]
        spread = f"{_number(min(values))} to {_number(max(values))}" if len(values) > 1 else ""
        label = "" if rows else f"`{workload}`"
        median = _number(statistics.median(values))
        rows.append(f"| {label} | {figures[0].name} | {median} | {spread} | {figures[0].goal} |")
    return "\n".join(rows)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
