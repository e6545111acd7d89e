"""Gateways whose history reaches Parquet at once, and looking at it there."""

import json
from typing import Any

import pytest

from harness.gateway import Gateway
from harness.waiting import wait_until

QUICK = {"commit_interval": "50ms", "parquet_after": "200ms", "lease": "500ms"}
"""A `storage` section under which every step of a journal's life takes a fraction of a second."""

on_every_store = pytest.mark.parametrize("bucket", ["s3", "azure"], indirect=True)


def verify(gateway: Gateway) -> dict[str, Any]:
    """The report of `logweir verify` on the gateway's bucket, whether or not the gateway runs."""
    result = gateway.cli("verify", "--json", "--config", gateway.write_config(), check=False)
    assert result.stdout, result.stderr
    report = dict(json.loads(result.stdout))
    assert (result.returncode == 0) == (not report["problems"])
    return report


def wait_for_parquet(gateway: Gateway, records: int | None = None) -> dict[str, Any]:
    """Waits until the bucket is sound, and its Parquet files hold all its records, each once. Returns the report."""

    def converted() -> dict[str, Any] | None:
        gateway.process.expect_running()
        report = verify(gateway)
        assert report["problems"] == []
        complete = records is None or report["records"] == records
        return report if complete and report["segments"] == 0 and not report["unlisted"] else None

    return wait_until(converted, lambda: f"{records or 'all'} records in Parquet, not {verify(gateway)}")
