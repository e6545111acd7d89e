"""`/metrics`, read by Prometheus's own parser, and the log."""

import json
import re
from itertools import pairwise
from random import Random

from prometheus_client.parser import text_string_to_metric_families

from capturing import TABLE
from harness import logweir, wait_until
from harness.store_proxy import StoreProxy
from harness.tiers import QUICK, wait_for_parquet
from harness.tools import CHECKOUT
from watching import commit, member, metric

WIDE = "CREATE TABLE t (id INT PRIMARY KEY, text TEXT)"
ROW_BYTES = 50_000


def write_wide(database, first, count):
    for row in range(first, first + count):
        database.execute("INSERT INTO t VALUES (%s, %s)", row, Random(row).randbytes(ROW_BYTES // 2).hex())


def stall_and_recover(database, bucket, start_gateway, cleanup, halfway):
    database.execute(WIDE)
    store = cleanup.enter_context(StoreProxy(bucket.server.port))
    gateway = start_gateway(database, bucket, bucket.environment(store.port), storage={"tail_max_bytes": "1KiB"})
    store.fault = "refusing-puts"
    # One append of any size fits an empty tail, so the rest must come in another.
    write_wide(database, 0, 1)
    wait_until(lambda: gateway.status()["journal"]["tail_bytes"] > ROW_BYTES, "the first row in the tail")
    write_wide(database, 1, 4)
    wait_until(lambda: gateway.status()["journal"]["tail_full"], "the reader to wait for the store")
    write_wide(database, 5, 30)
    halfway()
    write_wide(database, 35, 30)

    def is_behind():
        return (metric(gateway, "source_lag_bytes", source="shop") or 0) >= 59 * ROW_BYTES

    wait_until(is_behind, lambda: f"a lag of 60 rows in {gateway.status()}")
    wait_until(lambda: metric(gateway, "source_lag_seconds") > 1, "the lag in seconds to grow")
    assert metric(gateway, "journal_commit_age_seconds") > 0
    wait_until(lambda: metric(gateway, "store_failures_total") and metric(gateway, "source_warnings"), "a failed put")
    assert re.search(r"shop +streaming .* MiB\n", gateway.cli("status").stdout)
    retained = metric(gateway, "source_retained_wal_bytes")

    store.fault = "none"
    gateway.read(database.topic("t"), 65)
    wait_until(lambda: metric(gateway, "source_lag_bytes") == 0, lambda: f"no lag in {gateway.status()}")
    wait_until(lambda: metric(gateway, "journal_commit_age_seconds") == 0, "all to be committed")
    return retained


def test_a_stalled_mysql_source_shows_its_lag_across_binlog_files_and_then_none(
    spare_db, bucket, start_gateway, cleanup
):
    def rotate():
        spare_db.execute("FLUSH BINARY LOGS")

    assert stall_and_recover(spare_db, bucket, start_gateway, cleanup, rotate) is None


def test_a_stalled_postgres_source_shows_its_lag_and_retained_wal_and_then_no_lag(
    pg_db, bucket, start_gateway, cleanup
):
    assert stall_and_recover(pg_db, bucket, start_gateway, cleanup, lambda: None) >= 59 * ROW_BYTES


def test_tiers_caches_and_caravans_follow_history_from_the_tail_to_parquet_and_back(db, bucket, start_gateway):
    db.execute(WIDE)
    gateway = start_gateway(db, bucket, storage=QUICK | {"parquet_after": "1h"})
    for version in range(3):
        db.execute(f"ALTER TABLE t ADD c{version} INT; INSERT INTO t (id) VALUES ({version})")
    gateway.read(db.topic("t"), 3)
    wait_until(lambda: metric(gateway, "tier_bytes", tier="segments"), "a commit")
    assert metric(gateway, "tier_bytes", tier="tail") > 0 == metric(gateway, "tier_bytes", tier="parquet")

    gateway.config["storage"] |= QUICK
    wait_for_parquet(gateway.restart())
    gateway.restart()
    stored = metric(gateway, "tier_bytes", source="shop", tier="parquet")
    assert stored >= metric(gateway, "topic_stored_bytes", topic=db.topic("t")) > 0
    assert metric(gateway, "tier_bytes", tier="segments") == metric(gateway, "caravans") == 0

    def first_record_starts_a_caravan():
        gateway.http(f"/v1/topics/{db.topic('t')}/records?limit=1").json()
        return metric(gateway, "caravans") == 1

    wait_until(first_record_starts_a_caravan, "a caravan")
    first_record_starts_a_caravan()
    assert metric(gateway, "history_reads_total", **{"from": "memory"}) > 0
    assert metric(gateway, "history_reads_total", **{"from": "store"}) > 0
    assert all(metric(gateway, "history_cache_bytes", cache=cache) > 0 for cache in ("memory", "disk"))
    wait_until(lambda: metric(gateway, "caravans") == 0 < metric(gateway, "caravans_max"), "the caravan to dissolve")


def test_requests_groups_and_jumps_are_counted_and_every_metric_is_documented(db, start_gateway):
    db.execute(f"{TABLE}; INSERT INTO t (id) VALUES (1), (2), (3), (4), (5)")
    gateway, topic, odd = start_gateway(db), db.topic("t"), 'a "b" \\ {c}\nd é'
    gateway.read(topic, 5)
    commit(gateway, odd, topic, 2)
    commit(gateway, "ahead", topic, 1 << 62)
    gateway.http("/no/such/route")
    with member(gateway, odd, topic):
        assert metric(gateway, "group_members", group=odd) == 1 <= metric(gateway, "kafka_connections")
    assert [metric(gateway, "group_lag_records", group=name, topic=topic) for name in (odd, "ahead")] == [3, 0]
    assert metric(gateway, "topic_records_total", topic=topic) == 5
    assert metric(gateway, "kafka_requests_total", api="OffsetCommit") == 2
    assert metric(gateway, "http_requests_total", code="404") == 1
    assert metric(gateway, "source_state") == metric(gateway, "source_state", state="streaming") == 1
    assert metric(gateway, "kafka_sent_bytes_total") > 0 < metric(gateway, "kafka_received_bytes_total")
    wait_until(lambda: metric(gateway, "kafka_connections") == 0, "the clients to be gone")
    gateway.cli("source", "jump", "shop")
    assert metric(gateway, "journal_jumps_total", source="shop") == 1

    text = gateway.http("/metrics").text
    families = list(text_string_to_metric_families(text))
    assert all(family.documentation and family.type != "unknown" for family in families)
    series = [(sample.name, *sample.labels.items()) for family in families for sample in family.samples]
    assert len(series) == len(set(series))
    (durations,) = (family.samples for family in families if family.type == "histogram")
    *buckets, _, count = (sample for sample in durations if sample.labels["api"] == "OffsetCommit")
    assert all(lower.value <= upper.value for lower, upper in pairwise(buckets))
    assert (buckets[-1].labels["le"], buckets[-1].value, count.value) == ("+Inf", 2, 2)
    documented = re.findall(r"`(logweir_[a-z_]+)`", (CHECKOUT / "docs" / "guides" / "monitoring.md").read_text())
    assert set(re.findall(r"# TYPE (\w+)", text)) == set(documented)


def test_json_logs_are_one_object_a_line_with_the_source_and_the_last_error(db, start_gateway):
    db.execute(TABLE)
    gateway = start_gateway(db, env={"LOGWEIR_LOG_FORMAT": "json"})
    gateway.stop()
    lines = [json.loads(line) for line in gateway.log.splitlines()]
    assert all({"timestamp", "level", "message"} <= line.keys() for line in lines)
    assert any(line["message"].startswith("reading") and line["span"]["source"] == "shop" for line in lines)

    failure = logweir("run", "--log-format", "json", "--config", "absent.yaml", check=False)
    assert failure.returncode == 1
    assert "absent.yaml" in json.loads(failure.stderr)["message"]
