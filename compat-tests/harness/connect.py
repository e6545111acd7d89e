"""A distributed Kafka Connect worker."""

import shutil
from collections.abc import Mapping, Sequence
from typing import Any, Self

from harness.http import Response, request
from harness.java import compiled, jars, java_command
from harness.process import LOOPBACK, Child, bare_environment, free_port, log_tail, scratch_folder
from harness.resource import Resource
from harness.tools import CHECKOUT
from harness.waiting import DEADLINE_SECONDS, wait_until

# The worker scans its class path for plugins, so it gets only what it needs.
_LIBRARIES = [
    *("kafka-clients-*", "connect-*", "classgraph-*", "maven-artifact-*", "commons-lang3-*", "slf4j-api-*", "log4j-*"),
    *("jetty-*", "jersey-*", "hk2-*", "jakarta.*", "jackson-*", "javassist-*", "aopalliance-*", "osgi-resource-*"),
    *("swagger-annotations-2*", "jose4j-*", "zstd-jni-*", "lz4-java-*"),
    *("kafka-connect-avro-*", "kafka-avro-*", "kafka-schema-*", "avro-*", "common-*", "guava-*", "failureaccess-*"),
    "commons-compress-*",
]
DEBEZIUM = [
    *(f"debezium-connector-{name}-*" for name in ("mysql", "postgres", "binlog", "common")),
    *(f"debezium-{name}-*" for name in ("api", "config", "util", "ddl-parser", "connect-plugins", "storage-kafka")),
    *("debezium-openlineage-*", "antlr4-runtime-*", "mysql-*", "postgresql-*", "protobuf-java-3*", "sketches-java-*"),
]
_JETTY_SECURITY = CHECKOUT / "compat-tests" / "pipelines" / "SecurityHandler.java"
_JSON = "org.apache.kafka.connect.json.JsonConverter"
# Verifying Jetty's classes would load more of its security module than running them does.
_OPTIONS = ["-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote", "-Dlog4j2.level=WARN"]
_START_SECONDS = 3 * DEADLINE_SECONDS


class Worker(Resource):
    """Not yet started. All that it knows after a restart comes from its topics on `broker`."""

    def __init__(self, broker: str, plugins: Sequence[str] = (), settings: Mapping[str, str] | None = None) -> None:
        self._libraries = [*_LIBRARIES, *plugins]
        self.folder = scratch_folder("connect")
        self._port = free_port()
        self._log = self.folder / "worker.log"
        self._process: Child | None = None
        self._settings = {
            "bootstrap.servers": broker,
            "group.id": "connect",
            "listeners": f"http://{LOOPBACK}:{self._port}",
            "key.converter": _JSON,
            "value.converter": _JSON,
            "offset.flush.interval.ms": 200,
            "plugin.discovery": "service_load",
            "config.storage.topic": "connect-configs",
            "offset.storage.topic": "connect-offsets",
            "status.storage.topic": "connect-status",
            **(settings or {}),
        }

    def start(self) -> Self:
        properties = self.folder / "worker.properties"
        properties.write_text("".join(f"{key}={value}\n" for key, value in self._settings.items()))
        java = java_command(*jars(*self._libraries), compiled(_JETTY_SECURITY, jars("jetty-*")))
        command = [*java, *_OPTIONS, "org.apache.kafka.connect.cli.ConnectDistributed", str(properties)]
        self._process = Child(command, self._log, bare_environment(self.folder), self.folder)
        wait_until(self._is_ready, lambda: f"the worker to be ready:\n{log_tail(self._log, 30)}", _START_SECONDS)
        return self

    def stop(self) -> None:
        assert self._process is not None, "the worker was never started"
        self._process.stop()

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()

    def close(self) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def http(self, path: str, method: str = "GET", body: object = None) -> Response:
        return request(self._port, path, method, body)

    def stop_connector(self, name: str) -> None:
        """Returns once its task has stored its last offset."""
        assert self.http(f"/connectors/{name}/stop", "PUT").status == 204

        def has_stopped() -> bool:
            status = self.http(f"/connectors/{name}/status").json()
            return status["connector"]["state"] == "STOPPED" and not status["tasks"]

        wait_until(has_stopped, f"{name} to stop")

    def expect_no_failure(self, connector: str) -> None:
        assert self._process is not None, "the worker was never started"
        self._process.expect_running()
        response = self.http(f"/connectors/{connector}/status")
        status: dict[str, Any] = response.json() if response.status == 200 else {"connector": {}, "tasks": []}
        for part in [status["connector"], *status["tasks"]]:
            assert part.get("state") != "FAILED", part["trace"]

    def _is_ready(self) -> bool:
        assert self._process is not None
        return self._process.answers(lambda: self.http("/health").status == 200)
