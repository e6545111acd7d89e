"""The fixtures of the suite. docs/reference/testing.md describes them."""

import os
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from harness import (
    FLAVORS,
    Bucket,
    Cluster,
    Database,
    Etcd,
    Gateway,
    KubeApiServer,
    Minio,
    MongoDatabase,
    Namespace,
    Postgres,
    PostgresDatabase,
    Proxy,
    ReplicaSet,
    Server,
    config_for,
)
from harness.azurite import Azurite, Container
from harness.gateway import Config
from harness.process import log_tail

pytest_plugins = ["harness.spare"]
pytest.register_assert_rewrite("documents", "stock_transforms")

_LOGS = pytest.StashKey[list[Path]]()
_LOG_LINES_SHOWN = 80


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--mysql", choices=["8.0", "8.4", "9"], help="the MySQL series to test against (default 8.4)")
    parser.addoption("--postgres", choices=["14", "15", "16", "17", "18"], help="the PostgreSQL series (default 18)")


def pytest_configure(config: pytest.Config) -> None:
    if series := config.getoption("--mysql"):
        os.environ["LOGWEIR_MYSQL"] = series
    if series := config.getoption("--postgres"):
        os.environ["LOGWEIR_POSTGRES"] = series


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and report.when != "teardown":
        for log in item.stash.get(_LOGS, []):
            report.sections.append((f"log of {log.parent.name}", log_tail(log, _LOG_LINES_SHOWN)))
    return report


@pytest.fixture(scope="session")
def mysql() -> Iterator[Server]:
    """The MySQL server that tests share. A test that changes more than its own database starts its own."""
    with Server("mysql") as server:
        yield server


@pytest.fixture(scope="session")
def mariadb() -> Iterator[Server]:
    with Server("mariadb") as server:
        yield server


@pytest.fixture(scope="session")
def postgres() -> Iterator[Postgres]:
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def mongodb() -> Iterator[ReplicaSet]:
    with ReplicaSet() as server:
        yield server


@pytest.fixture(scope="session")
def minio() -> Iterator[Minio]:
    with Minio() as server:
        yield server


@pytest.fixture(scope="session")
def azurite() -> Iterator[Azurite]:
    with Azurite() as server:
        yield server


@pytest.fixture(scope="session")
def etcd() -> Iterator[Etcd]:
    with Etcd() as server:
        yield server


@pytest.fixture(scope="session")
def kubernetes() -> Iterator[KubeApiServer]:
    with KubeApiServer() as server:
        yield server


@pytest.fixture
def cleanup() -> Iterator[ExitStack]:
    """Closes what the test started, last first, so that gateways go before their servers."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture(params=FLAVORS)
def flavor(request: pytest.FixtureRequest) -> str:
    """Runs the test once for MySQL and once for MariaDB."""
    return str(request.param)


@pytest.fixture
def create_database(cleanup: ExitStack) -> Callable[..., Database]:
    """`create_database(server, name=None)`, dropped after the test."""

    def create(server: Server, name: str | None = None) -> Database:
        database = server.create_database(name)
        cleanup.callback(database.drop)
        return database

    return create


@pytest.fixture
def db(mysql: Server, create_database: Callable[..., Database]) -> Database:
    return create_database(mysql)


@pytest.fixture
def maria_db(mariadb: Server, create_database: Callable[..., Database]) -> Database:
    return create_database(mariadb)


@pytest.fixture
def pg_db(postgres: Postgres, create_database: Callable[..., PostgresDatabase]) -> PostgresDatabase:
    return create_database(postgres)


@pytest.fixture
def mongo_db(mongodb: ReplicaSet, create_database: Callable[..., MongoDatabase]) -> MongoDatabase:
    return create_database(mongodb)


@pytest.fixture
def any_db(request: pytest.FixtureRequest, flavor: str, create_database: Callable[..., Database]) -> Database:
    return create_database(request.getfixturevalue(flavor))


@pytest.fixture
def bucket(request: pytest.FixtureRequest) -> Bucket | Container:
    """On MinIO, unless `harness.tiers.on_every_store` runs the test on Azurite too."""
    if getattr(request, "param", "s3") == "azure":
        return Azurite.create_container(request.getfixturevalue("azurite"))
    return Minio.create_bucket(request.getfixturevalue("minio"))


@pytest.fixture
def start_server(request: pytest.FixtureRequest, cleanup: ExitStack) -> Callable[..., Server]:
    """Starts a private server. It takes the arguments of `Server`."""

    def start(*arguments: Any, **keywords: Any) -> Server:
        server = cleanup.enter_context(Server(*arguments, **keywords))
        request.node.stash.setdefault(_LOGS, []).append(server.log_file)
        return server

    return start


@pytest.fixture
def start_postgres(request: pytest.FixtureRequest, cleanup: ExitStack) -> Callable[..., Postgres]:
    """Starts a private server. It takes the arguments of `Postgres`: with `primary`, it is a standby."""

    def start(*arguments: Any, **keywords: Any) -> Postgres:
        request.node.stash.setdefault(_LOGS, []).append((server := Postgres(*arguments, **keywords)).log_file)
        return cleanup.enter_context(server)

    return start


@pytest.fixture
def start_proxy(cleanup: ExitStack) -> Callable[[int], Proxy]:
    return lambda target_port: cleanup.enter_context(Proxy(target_port))


@pytest.fixture
def make_gateway(request: pytest.FixtureRequest, cleanup: ExitStack) -> Callable[..., Gateway]:
    """A gateway that is not started, from a configuration, or from a database and the keywords of `config_for`."""

    def make(
        subject: Database | PostgresDatabase | Config,
        bucket: Bucket | None = None,
        env: Mapping[str, str] | None = None,
        **keys: Any,
    ) -> Gateway:
        config = subject | keys if isinstance(subject, dict) else config_for(subject, **keys)
        gateway = cleanup.enter_context(Gateway(config, bucket, env))
        request.node.stash.setdefault(_LOGS, []).append(gateway.log_file)
        return gateway

    return make


@pytest.fixture
def start_gateway(make_gateway: Callable[..., Gateway]) -> Callable[..., Gateway]:
    """`make_gateway`, started, with every source streaming."""

    def start(*arguments: Any, **keywords: Any) -> Gateway:
        gateway = make_gateway(*arguments, **keywords).start()
        for source in gateway.config["sources"]:
            gateway.wait_for_state("streaming", source)
        return gateway

    return start


@pytest.fixture
def make_cluster(request: pytest.FixtureRequest, cleanup: ExitStack, bucket: Bucket) -> Callable[..., Cluster]:
    """A cluster without nodes on `bucket`, by default with the shared etcd. The rest is as for `make_gateway`."""

    def make(
        subject: Database | PostgresDatabase | Config,
        coordinator: Etcd | Namespace | None = None,
        cluster: Mapping[str, Any] | None = None,
        **keys: Any,
    ) -> Cluster:
        config = subject | keys if isinstance(subject, dict) else config_for(subject, **keys)
        config["cluster"] = config.get("cluster", {}) | dict(cluster or {})
        on_log = request.node.stash.setdefault(_LOGS, []).append
        coordinator = coordinator or request.getfixturevalue("etcd")
        return cleanup.enter_context(Cluster(config, coordinator, bucket, on_log=on_log))

    return make


@pytest.fixture
def start_cluster(make_cluster: Callable[..., Cluster]) -> Callable[..., Cluster]:
    """`make_cluster` with `size` nodes that are ready, and every source streaming."""

    def start(subject: Database | PostgresDatabase | Config, size: int = 3, **keywords: Any) -> Cluster:
        cluster = make_cluster(subject, **keywords).start(size)
        for source in cluster.config.get("sources", {}):
            cluster.leader_of(source)
        return cluster

    return start
