"""A distributed Kafka Connect worker whose only broker is logweir."""

import re

from harness import wait_until
from harness.connect import Worker
from harness.process import read_log

JSON = "org.apache.kafka.connect.json.JsonConverter"
AVRO = "io.confluent.connect.avro.AvroConverter"


def test_a_worker_keeps_its_topics_here_and_its_sink_goes_on_after_a_restart_of_each(db, start_gateway, cleanup):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    sources = {"shop": {"url": db.url, "format": "connect-json"}, "typed": {"url": db.url, "format": "avro"}}
    gateway = start_gateway({"storage": {"parquet_after": "500ms"}, "sources": sources})
    worker = cleanup.enter_context(Worker(gateway.broker)).start()
    sinks = {"json": {"topics": db.topic("t"), "key.converter": JSON, "value.converter": JSON}}
    sinks["avro"] = {"topics": f"typed.{db.name}.t"}
    for side in ("key", "value"):
        sinks["avro"] |= {f"{side}.converter": AVRO, f"{side}.converter.schema.registry.url": f"http://{gateway.admin}"}
    for name, settings in sinks.items():
        file_sink = {"connector.class": "FileStreamSink", "file": str(worker.folder / name)}
        reading = {"consumer.override.isolation.level": "read_committed"}
        worker.http(f"/connectors/{name}/config", "PUT", file_sink | reading | settings).json()

    def expect_rows(count):
        def written(name):
            worker.expect_no_failure(name)
            ids = re.findall(r"after=Struct\{id=(\d+)\}", read_log(worker.folder / name))
            return list(map(int, ids)) if len(ids) >= count else None

        for name in sinks:
            assert wait_until(lambda name=name: written(name), f"{count} rows of {name}") == list(range(1, count + 1))

    expect_rows(1)
    gateway.kill()
    db.execute("INSERT INTO t VALUES (2)")
    gateway.start()
    expect_rows(2)

    worker.stop()
    db.execute("INSERT INTO t VALUES (3)")
    worker.start()
    expect_rows(3)
    assert sorted(worker.http("/connectors").json()) == sorted(sinks)
