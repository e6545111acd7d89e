"""MongoDB: a replica set or a sharded cluster, and a database in it."""

import itertools
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bson import Timestamp
from pymongo import MongoClient
from pymongo.collection import Collection
from pymongo.database import Database
from pymongo.errors import PyMongoError

from harness.mysql import SOURCE
from harness.process import LOOPBACK, Child, bare_environment, free_port, scratch_folder
from harness.resource import Resource
from harness.tools import tool
from harness.waiting import DEADLINE_SECONDS, wait_until

Document = dict[str, Any]

# Small, quick to copy, and with a write every second, which a sharded cluster's stream waits for.
_OPTIONS = [
    *("--wiredTigerCacheSizeGB=1", "--wiredTigerEngineConfigString=log=(prealloc=false,file_max=20MB)"),
    "--setParameter=periodicNoopIntervalSecs=1",
]
# A slow machine must not bring about an election.
_ELECTIONS = {"electionTimeoutMillis": 600_000, "heartbeatIntervalMillis": 500, "catchUpTakeoverDelayMillis": -1}
_database_numbers = itertools.count(1)


def cluster_time(position: str) -> Timestamp:
    return Timestamp(*map(int, position.split(":")))


class Member(Resource):
    """A `mongod` or a `mongos`, starting. `login` has the keywords that its client needs."""

    def __init__(self, *options: str, program: str = "mongod", login: Document | None = None) -> None:
        self.folder, self.port = scratch_folder(program), free_port()
        self.data, self.log_file = self.folder / "data", self.folder / "server.log"
        self.address = f"{LOOPBACK}:{self.port}"
        self.data.mkdir()
        own = [f"--dbpath={self.data}", *_OPTIONS] if program == "mongod" else []
        own += [f"--bind_ip={LOOPBACK}", f"--port={self.port}", "--nounixsocket", "--quiet"]
        own += ["--setParameter=diagnosticDataCollectionEnabled=false"]
        self._command: list[str | Path] = [tool("mongodb").with_name(program), *own, *options]
        self.client = connect([self], directConnection=True, **(login or {}))
        self.spawn()

    def spawn(self) -> None:
        self.process = Child(self._command, self.log_file, bare_environment(self.folder))

    def hello(self) -> Document:
        """Once it answers."""

        def answer() -> Document | None:
            self.process.expect_running()
            with suppress(PyMongoError):
                return self.client.admin.command("hello")
            return None

        return wait_until(answer, f"{self.address} to answer")

    def start(self) -> None:
        self.spawn()
        self.hello()

    def time(self) -> Timestamp:
        """That of its last write."""
        time: Timestamp = self.hello()["lastWrite"]["opTime"]["ts"]
        return time

    def step_up(self) -> None:
        def is_primary() -> bool:
            with suppress(PyMongoError):
                self.client.admin.command("replSetStepUp")
            return bool(self.hello()["isWritablePrimary"])

        wait_until(is_primary, f"{self.address} to be elected")

    def kill(self) -> None:
        self.process.kill()

    def close(self) -> None:
        self.kill()
        self.client.close()
        shutil.rmtree(self.folder, ignore_errors=True)


def connect(members: Sequence[Member], **options: Any) -> MongoClient[Document]:
    options.setdefault("serverSelectionTimeoutMS", 5000 if options.get("directConnection") else DEADLINE_SECONDS * 1000)
    return MongoClient([member.address for member in members], w="majority", **options)


class MongoDb(Resource):
    """What a source connects to."""

    def __init__(self, stack: ExitStack, members: Sequence[Member], login: Document | None = None) -> None:
        self.members = list(members)
        self.client = stack.enter_context(connect(members, **(login or {})))
        self._stack = stack.pop_all()

    def url(self, database: str = "") -> str:
        return f"mongodb://{','.join(member.address for member in self.members)}/{database}"

    def create_database(self, name: str | None = None) -> "MongoDatabase":
        return MongoDatabase(self, name or f"app{next(_database_numbers)}")

    def time(self) -> Timestamp:
        """That of the last write."""
        hello = self.client.admin.command("hello")
        time: Timestamp = hello["lastWrite"]["opTime"]["ts"] if "lastWrite" in hello else hello["operationTime"]
        return time

    def close(self) -> None:
        self._stack.close()


class ReplicaSet(MongoDb):
    """Its first member is the primary, until another is told to step up."""

    def __init__(self, *options: str, size: int = 1, name: str = "rs0", login: Document | None = None) -> None:
        with ExitStack() as stack:
            members = [stack.enter_context(Member(f"--replSet={name}", *options, login=login)) for _ in range(size)]
            for member in members:
                member.hello()
            listed = [{"_id": number, "host": member.address} for number, member in enumerate(members)]
            members[0].client.admin.command("replSetInitiate", {"_id": name, "members": listed, "settings": _ELECTIONS})
            members[0].step_up()
            self.seeds = f"{name}/{','.join(member.address for member in members)}"
            super().__init__(stack, members, login)

    def elect(self, member: Member) -> None:
        """Returns once `client` has found it."""
        member.step_up()

        def is_found() -> bool:
            with suppress(PyMongoError):
                return bool(self.client.admin.command("hello")["me"] == member.address)
            return False

        wait_until(is_found, f"the client to find {member.address}")


class ShardedCluster(MongoDb):
    """A router and the two shards `config` and `second`."""

    def __init__(self) -> None:
        with ExitStack() as stack:
            config = stack.enter_context(ReplicaSet("--configsvr", name="first"))
            second = stack.enter_context(ReplicaSet("--shardsvr", name="second"))
            router = stack.enter_context(Member(f"--configdb={config.seeds}", program="mongos"))
            router.hello()
            router.client.admin.command("transitionFromDedicatedConfigServer")
            router.client.admin.command("addShard", second.seeds)
            self.shards = [config, second]
            super().__init__(stack, [router])


@dataclass(frozen=True)
class MongoDatabase:
    """`database["orders"]` is pymongo's collection."""

    server: MongoDb
    name: str

    @property
    def url(self) -> str:
        return self.server.url(self.name)

    @property
    def handle(self) -> Database[Document]:
        return self.server.client[self.name]

    def __getitem__(self, collection: str) -> Collection[Document]:
        return self.handle[collection]

    def topic(self, collection: str) -> str:
        return f"{SOURCE}.{self.name}.{collection}"

    def drop(self) -> None:
        self.server.client.drop_database(self.name)
