"""Runs the chosen workloads and prints their figures as a Markdown table. Progress goes to standard error."""

import argparse
import os
import sys
import time
import traceback
from contextlib import ExitStack
from pathlib import Path

from bench import (
    capture,
    crowd,
    failover,
    fanout,
    fleet,
    linear,
    mongodb,
    postgres,
    produce,
    share,
    sources,
    store,
    switch,
    tiers,
    transactions,
    true_tables,
    versus,
    views,
)
from bench.chart import chart
from bench.datasets import Datasets
from bench.figures import TABLE_HEAD, table_rows
from harness.gateway import binary
from harness.tools import MissingTool

WORKLOADS = {
    workload.__name__: workload
    for workload in [
        capture.backlog,
        capture.latency,
        capture.snapshot,
        capture.transaction,
        capture.tables,
        sources.sources,
        fleet.fleet,
        crowd.consumers,
        fanout.follower,
        postgres.pg_backlog,
        postgres.pg_latency,
        postgres.pg_snapshot,
        postgres.pg_transaction,
        mongodb.mongo_backlog,
        mongodb.mongo_snapshot,
        tiers.replay,
        tiers.puts,
        store.requests,
        store.large_row,
        tiers.startup,
        produce.produce,
        transactions.transactions,
        transactions.remote_transactions,
        share.share_group,
        switch.sink,
        switch.diff,
        switch.import_kafka,
        failover.failover,
        *versus.WORKLOADS,
        *true_tables.WORKLOADS,
        *linear.WORKLOADS,
        views.view_scan,
        views.views,
        views.view_apply,
    ]
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        epilog="workloads:\n" + "\n".join(f"  {name:<22}{run.__doc__}" for name, run in WORKLOADS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="default: all")
    parser.add_argument("--runs", type=int, default=3, help="runs of each workload (default 3)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size and duration (default 1)")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draws the ratios to Debezium, as SVG")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.workloads if name not in WORKLOADS]:
        parser.error(f"no workload is called {unknown[0]}: choose from {', '.join(WORKLOADS)}")
    if arguments.runs < 1 or not 0 < arguments.scale <= 100:
        parser.error("--runs must be at least 1, and --scale above 0 and at most 100")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    lines = [
        f"{binary().name} on {os.cpu_count()} cores, scale {arguments.scale:g}, runs: {arguments.runs}\n",
        TABLE_HEAD,
    ]
    failures, measured = 0, []
    with ExitStack() as stack:
        data = Datasets(arguments.scale, stack)
        for name in arguments.workloads or WORKLOADS:
            began = time.monotonic()
            try:
                measured.append([WORKLOADS[name](data) for _ in range(arguments.runs)])
                lines.append(table_rows(name, measured[-1]))
            except MissingTool:
                raise
            except Exception:
                # The other workloads' minutes are not lost to one failure.
                traceback.print_exc()
                lines.append(f"| `{name}` | failed | | | |")
                failures += 1
            print(f"{lines[-1]}\n{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    print("\n".join(lines))
    if arguments.chart:
        arguments.chart.write_text(chart(measured))
    return 1 if failures else 0


try:
    sys.exit(main())
except MissingTool as missing:
    sys.exit(f"error: {missing}")
except KeyboardInterrupt:
    sys.exit(130)
