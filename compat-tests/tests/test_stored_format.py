"""A bucket written by the first release opens whole in this one."""

import hashlib
import json
import shutil
import uuid

from fixtures import cluster
from fixtures.served import served
from harness import wait_until
from harness.tiers import QUICK, verify, wait_for_parquet
from harness.tools import CHECKOUT

FIXTURE = CHECKOUT / "compat-tests" / "fixtures" / "format-1"
CLUSTER_FIXTURE = FIXTURE.with_name("format-1-cluster")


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


def test_a_clusters_bucket_of_format_1_is_served_as_it_was_and_can_be_converted(postgres, start_proxy, make_gateway):
    expected = json.loads((CLUSTER_FIXTURE / "served.json").read_text(encoding="utf-8"))
    # The release that wrote it had no GUIDs. A schema's is the hash of its text.
    for version in expected["schemas"]:
        version["guid"] = str(uuid.UUID(bytes=hashlib.md5(version["schema"].encode()).digest()))
    database = start_proxy(postgres.port)
    database.cut()
    # Without live sections, the gateway takes the bucket's configuration.
    gateway = make_gateway({"storage": {"parquet_after": "365d"}})
    gateway.env[cluster.URL_VARIABLE] = postgres.url("app", port=database.port)
    shutil.copytree(CLUSTER_FIXTURE / "bucket", gateway.storage)

    report = verify(gateway)
    assert (report["problems"], report["unlisted"], report["records"]) == ([], [], 13)
    assert report["segments"] and report["parquet_files"]
    gateway.start().wait_for_state("paused", "shop")
    assert cluster.served(gateway) == expected

    gateway.config["storage"] |= QUICK
    wait_for_parquet(gateway.restart(), 13)
    gateway.wait_for_state("paused", "shop")
    assert cluster.served(gateway) == expected
