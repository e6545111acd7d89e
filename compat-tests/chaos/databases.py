"""A primary and its replica, which change places."""

from abc import abstractmethod
from contextlib import ExitStack

from chaos.network import Network
from harness import Database, Postgres, PostgresDatabase, Server
from harness.disk import DiskSnapshot
from harness.postgres import lsn_number
from harness.process import LOOPBACK
from harness.resource import Resource

DATABASE = "bank"
_STANDBY = {"sync_replication_slots": "on"}


class Pair(Resource):
    """Gateways reach each of the two servers through one of `links`."""

    source: str
    schema: str

    def __init__(
        self, stack: ExitStack, network: Network, primary: Server | Postgres, replica: Server | Postgres
    ) -> None:
        self.links = [network.link_to(server.port) for server in (primary, replica)]
        hosts = ",".join(f"{LOOPBACK}:{link.port}" for link in self.links)
        self.url = primary.url(DATABASE).replace(f"{LOOPBACK}:{primary.port}", hosts)
        self._stack = stack.pop_all()

    def topic(self, table: str) -> str:
        return f"{self.source}.{self.schema}.{table}"

    def close(self) -> None:
        self._stack.close()

    @abstractmethod
    def connect(self) -> Database | PostgresDatabase:
        """To the present primary."""

    @abstractmethod
    def can_promote(self) -> bool:
        """Whether the replica could take the source over, once it has all of the log."""

    @abstractmethod
    def promote(self) -> None:
        """Kills the primary, which nobody may be writing to, once the replica has all its log."""

    @abstractmethod
    def rejoin(self) -> None:
        """Starts the old primary as the replica."""

    @abstractmethod
    def is_read(self, checkpoint: str) -> bool:
        """Whether a source with this checkpoint has all of the primary's log."""

    @abstractmethod
    def copy_disk(self) -> DiskSnapshot:
        """The primary's."""

    @abstractmethod
    def restore(self, disk: DiskSnapshot) -> None:
        """Puts the primary's disk back, and makes the replica anew."""


class MysqlPair(Pair):
    source, schema = "mysql", DATABASE

    def __init__(self, network: Network) -> None:
        with ExitStack() as stack:
            self._primary = stack.enter_context(Server(settings={"server_id": 1001}))
            self._replica = stack.enter_context(Server(settings={"server_id": 1002}))
            self._replica.replicate_from(self._primary)
            self._primary.create_database(DATABASE)
            super().__init__(stack, network, self._primary, self._replica)

    def connect(self) -> Database:
        return self._primary.database(DATABASE)

    def can_promote(self) -> bool:
        return True

    def promote(self) -> None:
        self._replica.wait_for_gtids(self._primary.gtids())
        self._primary.kill()
        self._replica.promote()
        self._primary, self._replica = self._replica, self._primary

    def rejoin(self) -> None:
        self._replica.settings["read_only"] = "ON"
        self._replica.start()
        self._replica.replicate_from(self._primary)

    def is_read(self, checkpoint: str) -> bool:
        return set(checkpoint.split(",")) == set(self._primary.gtids().split(","))

    def copy_disk(self) -> DiskSnapshot:
        return DiskSnapshot(self._primary)

    def restore(self, disk: DiskSnapshot) -> None:
        disk.put_back(self._replica)
        # It holds the primary's UUID.
        (self._replica.data / "auto.cnf").unlink()
        self._primary.settings.pop("read_only", None)
        disk.restore(self._primary)
        self.rejoin()


class PostgresPair(Pair):
    source, schema = "postgres", "public"
    slot = "chaos"

    def __init__(self, network: Network) -> None:
        with ExitStack() as stack:
            self._primary = stack.enter_context(Postgres())
            self._primary.create_database(DATABASE)
            self._replica = stack.enter_context(Postgres(_STANDBY, primary=self._primary))
            self._primary.configure(synchronized_standby_slots=self._replica.physical_slot)
            super().__init__(stack, network, self._primary, self._replica)

    def connect(self) -> PostgresDatabase:
        return self._primary.database(DATABASE)

    def can_promote(self) -> bool:
        # The standby's copy of the slot is temporary until the slot moves past a record of running transactions.
        self._primary.root.execute("SELECT pg_log_standby_snapshot()")
        return not self._replica.slots().get(self.slot, {"temporary": True})["temporary"]

    def promote(self) -> None:
        self._replica.wait_for_lsn(self._primary.lsn())
        self._primary.kill()
        self._replica.promote()
        self._primary, self._replica = self._replica, self._primary

    def rejoin(self) -> None:
        """A new copy, since a crashed primary may have log that its standby never got. It keeps the old one's link."""
        link = next(link for link in self.links if link.target_port == self._replica.port)
        self._replica.close()
        self._replica = self._stack.enter_context(Postgres(_STANDBY, primary=self._primary))
        self._primary.configure(synchronized_standby_slots=self._replica.physical_slot)
        link.set(target_port=self._replica.port)

    def is_read(self, checkpoint: str) -> bool:
        return lsn_number(checkpoint) >= lsn_number(self._primary.lsn())

    def copy_disk(self) -> DiskSnapshot:
        return DiskSnapshot(self._primary)

    def restore(self, disk: DiskSnapshot) -> None:
        self._replica.kill()
        disk.restore(self._primary)
        self.rejoin()
