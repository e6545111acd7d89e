"""A bucket written by the first release opens whole in this one."""

import json
import shutil

from fixtures.served import served
from harness import wait_until
from harness.tiers import QUICK, verify, wait_for_parquet
from harness.tools import CHECKOUT

FIXTURE = CHECKOUT / "compat-tests" / "fixtures" / "format-1"


def test_a_bucket_of_format_1_is_served_as_it_was_and_can_be_converted(mysql, start_proxy, make_gateway):
    expected = json.loads((FIXTURE / "served.json").read_text(encoding="utf-8"))
    records = sum(map(len, expected["topics"].values()))
    # The database that the bucket came from is gone.
    database = start_proxy(mysql.port)
    database.cut()
    config = {"storage": {"parquet_after": "365d"}, "sources": {"shop": {"url": mysql.url("app", port=database.port)}}}
    gateway = make_gateway(config)
    shutil.copytree(FIXTURE / "bucket", gateway.storage)

    report = verify(gateway)
    assert (report["problems"], report["unlisted"], report["records"]) == ([], [], records)
    assert report["segments"] and report["parquet_files"]
    gateway.start().wait_for_state("retrying")
    assert served(gateway) == expected

    gateway.config["storage"] |= QUICK
    wait_for_parquet(gateway.restart(), records)
    wait_until(lambda: gateway.status()["checkpoint"], "the checkpoint to be loaded")
    assert served(gateway) == expected
