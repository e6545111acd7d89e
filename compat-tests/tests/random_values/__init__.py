"""Seeded tables and values of every column type, with the server's own SELECT as the oracle."""

import os


def seeds(count: int) -> range:
    """`LOGWEIR_SEEDS=n` makes a run `n` times as long."""
    return range(count * int(os.environ.get("LOGWEIR_SEEDS", "1")))
