"""Real servers, the built binary and stock clients, for tests and the benchmark. See docs/reference/testing.md."""

from harness.cluster import Cluster, Node
from harness.etcd import Etcd
from harness.gateway import Gateway, config_for, logweir
from harness.kubernetes import KubeApiServer, Namespace
from harness.minio import Bucket, Minio
from harness.mongodb import MongoDatabase, MongoDb, ReplicaSet, ShardedCluster
from harness.mysql import FLAVORS, Database, Server
from harness.postgres import Postgres, PostgresDatabase, lsn_number
from harness.process import Child, free_port, scratch_folder
from harness.proxy import Proxy
from harness.session import Session
from harness.tls import Authority
from harness.topics import Reader, Record, by_key, fold
from harness.waiting import DEADLINE_SECONDS, wait_until
from harness.writes import SteadyWrites, change_of

__all__ = [
    "DEADLINE_SECONDS",
    "FLAVORS",
    "Authority",
    "Bucket",
    "Child",
    "Cluster",
    "Database",
    "Etcd",
    "Gateway",
    "KubeApiServer",
    "Minio",
    "MongoDatabase",
    "MongoDb",
    "Namespace",
    "Node",
    "Postgres",
    "PostgresDatabase",
    "Proxy",
    "Reader",
    "Record",
    "ReplicaSet",
    "Server",
    "Session",
    "ShardedCluster",
    "SteadyWrites",
    "by_key",
    "change_of",
    "config_for",
    "fold",
    "free_port",
    "logweir",
    "lsn_number",
    "scratch_folder",
    "wait_until",
]
