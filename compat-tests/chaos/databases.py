"""A primary and its replicas, which change places."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, ClassVar

from chaos.network import Network
from chaos.tellers import MongoTeller, SqlTeller, Teller
from harness import Postgres, ReplicaSet, Server
from harness.disk import DiskSnapshot
from harness.mongodb import Member, cluster_time
from harness.postgres import lsn_number
from harness.process import LOOPBACK
from harness.resource import Resource

DATABASE = "bank"
_STANDBY = {"sync_replication_slots": "on"}


class Pair(Resource):
    """Gateways reach each of the servers through one of `links`."""

    source: str
    schema: str
    keys: ClassVar[dict[str, Any]] = {}
    """Those that only its source has."""
    no_rows = "id < 0"
    """A condition of a backfill."""

    def __init__(self, stack: ExitStack, network: Network, url: str, ports: Sequence[int]) -> None:
        """`url` names the first port."""
        self.links = [network.link_to(port) for port in ports]
        self.url = url.replace(f"{LOOPBACK}:{ports[0]}", ",".join(f"{LOOPBACK}:{link.port}" for link in self.links))
        self._stack = stack.pop_all()

    def topic(self, table: str) -> str:
        return f"{self.source}.{self.schema}.{table}"

    def close(self) -> None:
        self._stack.close()

    @abstractmethod
    def connect(self) -> Teller:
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
            super().__init__(stack, network, self._primary.url(DATABASE), [self._primary.port, self._replica.port])

    def connect(self) -> Teller:
        return SqlTeller(self._primary.database(DATABASE))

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
    keys: ClassVar[dict[str, Any]] = {"slot": {"name": slot}}

    def __init__(self, network: Network) -> None:
        with ExitStack() as stack:
            self._primary = stack.enter_context(Postgres())
            self._primary.create_database(DATABASE)
            self._replica = stack.enter_context(Postgres(_STANDBY, primary=self._primary))
            self._primary.configure(synchronized_standby_slots=self._replica.physical_slot)
            super().__init__(stack, network, self._primary.url(DATABASE), [self._primary.port, self._replica.port])

    def connect(self) -> Teller:
        return SqlTeller(self._primary.database(DATABASE))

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


class MongoPair(Pair):
    """It has a third member, for a majority."""

    source, schema = "mongodb", DATABASE
    keys: ClassVar[dict[str, Any]] = {"before": "full"}
    no_rows = '{"id": -1}'

    def __init__(self, network: Network) -> None:
        with ExitStack() as stack:
            self._set = stack.enter_context(ReplicaSet(size=3))
            self._members = list(self._set.members)
            # Otherwise a gateway would find the members' own addresses, and pass the links by.
            url = f"mongodb://{self._members[0].address}/{DATABASE}?directConnection=true&readPreference=primary"
            super().__init__(stack, network, url, [member.port for member in self._members])

    def connect(self) -> Teller:
        return MongoTeller(self._set.create_database(DATABASE))

    def can_promote(self) -> bool:
        return all(member.hello()["secondary"] for member in self._members[1:])

    def promote(self) -> None:
        self._members[0].kill()
        self._members.append(self._members.pop(0))
        self._members[:2] = sorted(self._members[:2], key=Member.time, reverse=True)
        self._set.elect(self._members[0])

    def rejoin(self) -> None:
        self._members[-1].start()

    def is_read(self, checkpoint: str) -> bool:
        return cluster_time(checkpoint) > self._set.time()

    def copy_disk(self) -> DiskSnapshot:
        return DiskSnapshot(self._members[0])

    def restore(self, disk: DiskSnapshot) -> None:
        for member in self._members:
            member.kill()
        for member in self._members:
            disk.put_back(member)
            member.spawn()
        self._set.elect(self._members[0])
