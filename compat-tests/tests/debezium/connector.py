"""A Debezium connector, imported and running."""

import json
from collections.abc import Mapping
from typing import Any

import yaml
from confluent_kafka.admin import AdminClient

from harness import DEADLINE_SECONDS, Database, Gateway, PostgresDatabase, Record, logweir, scratch_folder
from harness.mysql import CDC_PASSWORD, CDC_USER, SOURCE
from harness.process import LOOPBACK


def _own_properties(database: Database | PostgresDatabase) -> dict[str, str]:
    if isinstance(database, PostgresDatabase):
        connector = "io.debezium.connector.postgresql.PostgresConnector"
        return {"connector.class": connector, "database.dbname": database.name, "plugin.name": "pgoutput"}
    return {"connector.class": "io.debezium.connector.mysql.MySqlConnector", "database.include.list": database.name}


def imported(database: Database | PostgresDatabase, properties: Mapping[str, str]) -> dict[str, Any]:
    """The configuration that `import-debezium` prints for a connector on `database`, without its storage."""
    connector = {
        **_own_properties(database),
        "database.hostname": LOOPBACK,
        "database.port": str(database.server.port),
        "database.user": CDC_USER,
        "database.password": CDC_PASSWORD,
        "topic.prefix": SOURCE,
        **properties,
    }
    path = scratch_folder("connector") / "connector.json"
    path.write_text(json.dumps({"name": "shop", "config": connector}), encoding="utf-8")
    return dict(yaml.safe_load(logweir("import-debezium", path).stdout)) | {"storage": {}}


def read_topics(
    gateway: Gateway, database: Database | PostgresDatabase, counts: Mapping[str, int]
) -> dict[str, list[Record]]:
    """Every topic, once the gateway has read all that the database has logged and serves `counts` records."""
    gateway.catch_up(database.server)
    expected = {topic: gateway.read(topic, count) for topic, count in counts.items()}
    topics = AdminClient({"bootstrap.servers": gateway.broker}).list_topics(timeout=DEADLINE_SECONDS).topics
    return expected | {topic: gateway.read(topic) for topic in topics.keys() - expected.keys()}
