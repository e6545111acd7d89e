"""A Debezium connector, imported and running."""

import json
from collections.abc import Mapping
from typing import Any

import yaml
from confluent_kafka.admin import AdminClient

from harness import (
    DEADLINE_SECONDS,
    Database,
    Gateway,
    MongoDatabase,
    PostgresDatabase,
    Record,
    logweir,
    scratch_folder,
)
from harness.mysql import CDC_PASSWORD, CDC_USER, SOURCE
from harness.process import LOOPBACK

AnyDatabase = Database | PostgresDatabase | MongoDatabase


def own_properties(database: AnyDatabase) -> dict[str, str]:
    if isinstance(database, MongoDatabase):
        connector = "io.debezium.connector.mongodb.MongoDbConnector"
        where = {"mongodb.connection.string": database.server.url(), "database.include.list": database.name}
        return {"connector.class": connector, **where}
    login = {"hostname": LOOPBACK, "port": str(database.server.port), "user": CDC_USER, "password": CDC_PASSWORD}
    shared = {f"database.{key}": value for key, value in login.items()}
    if isinstance(database, PostgresDatabase):
        connector = "io.debezium.connector.postgresql.PostgresConnector"
        return {"connector.class": connector, "database.dbname": database.name, "plugin.name": "pgoutput", **shared}
    connector = "io.debezium.connector.mysql.MySqlConnector"
    return {"connector.class": connector, "database.include.list": database.name, **shared}


def imported(database: AnyDatabase, properties: Mapping[str, str]) -> dict[str, Any]:
    """The configuration that `import-debezium` prints for a connector on `database`, without its storage."""
    connector = {**own_properties(database), "topic.prefix": SOURCE, **properties}
    path = scratch_folder("connector") / "connector.json"
    path.write_text(json.dumps({"name": "shop", "config": connector}), encoding="utf-8")
    return dict(yaml.safe_load(logweir("import-debezium", path).stdout)) | {"storage": {}}


def read_topics(gateway: Gateway, database: AnyDatabase, counts: Mapping[str, int]) -> dict[str, list[Record]]:
    """Every topic, once the gateway has read all that the database has logged and serves `counts` records."""
    gateway.catch_up(database.server)
    expected = {topic: gateway.read(topic, count) for topic, count in counts.items()}
    topics = AdminClient({"bootstrap.servers": gateway.broker}).list_topics(timeout=DEADLINE_SECONDS).topics
    return expected | {topic: gateway.read(topic) for topic in topics.keys() - expected.keys()}
