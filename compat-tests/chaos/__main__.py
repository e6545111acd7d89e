"""Runs a cluster on three databases, MinIO and etcd under random faults, and checks the history that it records."""

import argparse
import math
import sys
import tempfile
from collections import Counter
from pathlib import Path

from chaos.checker import RULES, check
from chaos.history import History
from chaos.run import run

_VIOLATIONS_SHOWN = 5
_USAGE_STEPS = 8


def _positive(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return number


def _report_usage(history: History) -> None:
    """Of the process that lived longest, at evenly spaced calms from its first to its last."""
    for pid, count in Counter(usage["pid"] for usage in history.usage).most_common(1):
        calms = [usage for usage in history.usage if usage["pid"] == pid]
        shown = [calms[(count - 1) * step // _USAGE_STEPS] for step in range(_USAGE_STEPS + 1)]
        print("MiB of the oldest node, first calm to last:", *(usage["memory_bytes"] >> 20 for usage in shown))
        print("Its open files:", *(usage["open_files"] for usage in shown))


def _report(history: History) -> bool:
    """Returns whether the history keeps every rule."""
    kinds = Counter(fault["kind"] for fault in history.faults)
    minutes = (history.faults[-1]["at"] - history.calms[0]["at"]) / 60 if history.faults else 0
    print(
        f"{minutes:.1f} minutes, {kinds.total()} faults: {', '.join(f'{n} {kind}' for kind, n in kinds.most_common())}"
    )
    print(
        f"{len(history.transactions)} transactions, {len(history.records)} records read, {len(history.ends)} ends,",
        f"{len(history.produced)} records produced, {sum(each['count'] for each in history.jumps)} jumps,",
        f"at most {max((calm['seconds'] for calm in history.calms), default=0):.1f} s to drain",
    )
    outcomes = Counter(each["outcome"] for each in history.kafka_transactions)
    print(
        f"{outcomes.total()} Kafka transactions:",
        ", ".join(f"{outcomes[outcome]} {outcome}" for outcome in ("committed", "aborted", "unknown")),
    )
    _report_usage(history)
    if not history.tables:
        print("The run ended early, before the bucket was read. Rules that need that reading fail for that alone.")
    violations = check(history)
    for name in (rule.__name__ for rule in RULES):
        found = violations.get(name, [])
        print(f"{f'FAILED {len(found)} times' if found else 'ok'}: {name.replace('_', ' ')}")
        for violation in found[:_VIOLATIONS_SHOWN]:
            print(f"    {violation}")
    return not violations


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="chooses the writes and the faults (default 1)")
    parser.add_argument("--minutes", type=_positive, default=5, help="without setting up and checking (default 5)")
    parser.add_argument("--rate", type=_positive, default=5, help="transactions a second in each database (default 5)")
    parser.add_argument("--history", type=Path, metavar="FOLDER", help="for history and logs (default: a new one)")
    parser.add_argument("--check", type=Path, metavar="FOLDER", help="only checks the history of an earlier run")
    arguments = parser.parse_args()
    folder = arguments.check or arguments.history or Path(tempfile.mkdtemp(prefix=f"chaos-{arguments.seed}-"))
    if not arguments.check:
        print(f"Seed {arguments.seed}. The history and the nodes' logs go to {folder}", flush=True)
        run(arguments.seed, arguments.minutes, arguments.rate, folder)
    try:
        history = History.load(folder)
    except (OSError, ValueError) as error:
        parser.error(f"{folder} holds no history: {error}")
    return 0 if _report(history) else 1


sys.exit(main())
