"""The real Debezium, as its embedded engine. It counts in its own process, so it is spared the hop through Kafka."""

import json
import urllib.parse
from collections.abc import Iterator
from pathlib import Path

from harness import Child, Database, MongoDatabase, PostgresDatabase
from harness.java import class_path, compiled, jars, java
from harness.mysql import SOURCE
from harness.process import log_tail, scratch_folder
from harness.resource import Resource

Properties = dict[str, object]

_TUNED: Properties = {"poll.interval.ms": 1, "max.batch.size": 8192, "max.queue.size": 32768}
NO_SNAPSHOT: Properties = {"snapshot.mode": "no_data"}


def from_gtids(gtids: str) -> Properties:
    """Streams MySQL's log after a GTID set, with today's table definitions."""
    offset = {"file": "binlog.000001", "pos": 4, "gtids": gtids}
    return {"snapshot.mode": "recovery", "bench.offset": json.dumps(offset)}


def _connector(database: Database | PostgresDatabase | MongoDatabase) -> Properties:
    if isinstance(database, MongoDatabase):
        connector = "io.debezium.connector.mongodb.MongoDbConnector"
        where = {"capture.scope": "database", "capture.target": database.name}
        return {"connector.class": connector, "mongodb.connection.string": database.server.url(), **where}
    url = urllib.parse.urlsplit(database.url)
    login = {"hostname": url.hostname, "port": url.port, "user": url.username, "password": url.password}
    shared: Properties = {f"database.{key}": value for key, value in login.items()}
    if isinstance(database, PostgresDatabase):
        return shared | {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.dbname": database.name,
            "plugin.name": "pgoutput",
            "publication.name": "bench",
            "publication.autocreate.mode": "disabled",
        }
    return shared | {
        "connector.class": "io.debezium.connector.mysql.MySqlConnector",
        "database.server.id": 5400,
        "table.include.list": f"{database.name}.t",
        "include.schema.changes": "false",
        "snapshot.locking.mode": "none",
        "schema.history.internal": "io.debezium.relational.history.MemorySchemaHistory",
    }


class Debezium(Resource):
    """Captures table `t`, with the JVM's default settings, as JSON without schemas unless `properties` differ."""

    def __init__(self, database: Database | PostgresDatabase | MongoDatabase, properties: Properties) -> None:
        engine = {"name": "bench", "topic.prefix": SOURCE, "offset.storage": "Debezium$Start"}
        everything = (
            engine
            | {"bench.topic": database.topic("t")}
            | _connector(database)
            | _TUNED
            | {"converter.schemas.enable": "false"}
        )
        folder = scratch_folder("debezium")
        file = folder / "engine.properties"
        file.write_text("".join(f"{key}={value}\n" for key, value in (everything | properties).items()))
        classes = compiled(Path(__file__).with_name("Debezium.java"), jars())
        command = [java(), "-cp", class_path(classes, *jars()), "Debezium", str(file)]
        self.process = Child(command, folder / "log", cwd=folder, pipe=True)

    def batches(self) -> Iterator[tuple[float, int]]:
        """When each batch arrived, by `time.monotonic`, and its number of records."""
        assert self.process.popen.stdout is not None
        for line in self.process.popen.stdout:
            # Its libraries may log here too.
            if len(words := line.split()) == 2 and all(map(bytes.isdigit, words)):
                yield int(words[0]) / 1e9, int(words[1])
        raise AssertionError(f"Debezium has ended:\n{log_tail(self.process.log, 30)}")

    def rate(self, records: int) -> float:
        """Records a second from the first batch to the last, which leaves out the start of the JVM."""
        batches = self.batches()
        (began, first), count = next(batches), 0
        assert first < records, "there are too few records to time: raise --scale"
        while True:
            now, more = next(batches)
            if first + (count := count + more) >= records:
                return count / (now - began)

    def close(self) -> None:
        self.process.kill()
