"""The built `logweir` binary: a running gateway, and its commands."""

import copy
import os
import re
import shutil
import subprocess
import urllib.parse
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import yaml

from harness.http import Response, request
from harness.minio import Bucket
from harness.mongodb import MongoDatabase, MongoDb, cluster_time
from harness.mysql import SOURCE, Database, Server
from harness.postgres import Postgres, PostgresDatabase, lsn_number
from harness.process import LOOPBACK, Child, bare_environment, free_port, read_log, scratch_folder
from harness.resource import Resource
from harness.security import EVERY_PERMISSION, SaslSsl
from harness.tools import CHECKOUT, MissingTool
from harness.topics import Reader, Record
from harness.waiting import DEADLINE_SECONDS, wait_until

Config = dict[str, Any]
Result = subprocess.CompletedProcess[str]

_PANIC = re.compile(r"panicked at|has overflowed its stack|memory allocation of \d+ bytes failed")
_ADMIN_COMMANDS = {"apply", "audit", "diff", "group", "locate", "sink", "snapshot", "source", "status", "topic"}


def binary() -> Path:
    target = Path(os.environ.get("CARGO_TARGET_DIR") or CHECKOUT / "target")
    path = Path(os.environ.get("LOGWEIR_BIN") or target / "debug" / "logweir").resolve()
    if not path.is_file():
        raise MissingTool(f"{path} does not exist: run `cargo build`, or set LOGWEIR_BIN")
    return path


def _environment(home: Path, extra: Mapping[str, str] | None) -> dict[str, str]:
    passed_on = {name: value for name, value in os.environ.items() if name in ("RUST_LOG", "RUST_BACKTRACE")}
    return bare_environment(home) | {"XDG_CACHE_HOME": str(home / "cache"), **passed_on, **(extra or {})}


def logweir(
    *arguments: object,
    check: bool = True,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: str = "",
) -> Result:
    """Runs a command to its end. A panic fails the test, and with `check` so does any exit code but 0."""
    home = cwd or scratch_folder("command")
    result = subprocess.run(
        [binary(), *map(str, arguments)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        env=_environment(home, env),
        cwd=home,
        timeout=DEADLINE_SECONDS,
        check=False,
    )
    if _PANIC.search(result.stderr) or (check and result.returncode != 0):
        raise AssertionError(f"logweir {arguments} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result


def config_for(
    database: Database | PostgresDatabase | MongoDatabase, storage: Mapping[str, Any] | None = None, **source: Any
) -> Config:
    """A configuration whose one source, `shop`, captures `database`. Other keywords are keys of that source."""
    return {"storage": dict(storage or {}), "sources": {SOURCE: {"url": database.url, **source}}}


class Gateway(Resource):
    """A gateway with its own ports, cache and log, not yet started. `config` and `env` are read at each start.

    Its bucket is `bucket`, else the configuration's `storage.url`, else the folder `storage`.
    """

    def __init__(self, config: Config, bucket: Bucket | None = None, env: Mapping[str, str] | None = None) -> None:
        self.folder = scratch_folder("gateway")
        self.storage = self.folder / "bucket"
        self.cache = self.folder / "cache"
        self.log_file = self.folder / "gateway.log"
        self.port, self.admin_port = free_port(), free_port()
        self.broker, self.admin = f"{LOOPBACK}:{self.port}", f"{LOOPBACK}:{self.admin_port}"
        self.config: Config = copy.deepcopy(config) | {"listen": self.broker, "admin": self.admin}
        self.config.setdefault("storage", {}).setdefault("url", str(self.storage))
        self.node_id: int = config.get("node_id", 1)
        self.env = dict(env or {})
        if bucket is not None:
            self.config["storage"]["url"] = bucket.url
            self.env = bucket.environment() | self.env
        self.launcher: list[str] = []
        """A command that runs the gateway in its own process, as `prlimit` does."""
        self._process: Child | None = None
        self._sasl_ssl: SaslSsl | None = None

    def secure(self, users: Mapping[str, Any] | None = None) -> Self:
        """Before a start, adds `users`, and the listener `sasl_ssl` with its user, who may do everything.

        `broker` stays open, as that user, and `http` and `cli` log in as that user.
        """
        self._sasl_ssl = secure = SaslSsl()
        cert, key = secure.authority.issue()
        self.config["users"] = {secure.user: {"password": secure.password, "acls": EVERY_PERMISSION}, **(users or {})}
        self.config["listeners"] = {
            "open": {"listen": self.config.pop("listen"), "anonymous": secure.user},
            "secure": {"listen": secure.broker, "tls": {"cert": cert, "key": key}},
        }
        self.env |= {"LOGWEIR_USER": secure.user, "LOGWEIR_PASSWORD": secure.password}
        return self

    @property
    def sasl_ssl(self) -> SaslSsl:
        assert self._sasl_ssl is not None, "call `secure` first"
        return self._sasl_ssl

    @property
    def source(self) -> Config:
        """The keys of the only source, to change before a restart."""
        keys: Config = self.config["sources"][self._source_name(None)]
        return keys

    @property
    def process(self) -> Child:
        assert self._process is not None, "the gateway was never started"
        return self._process

    @property
    def log(self) -> str:
        """The output of every start so far."""
        return read_log(self.log_file)

    def write_config(self) -> Path:
        path = self.folder / "logweir.yaml"
        plain = _plain(self.config)
        path.write_text(yaml.safe_dump(plain, sort_keys=False, allow_unicode=True), encoding="utf-8")
        return path

    def spawn(self, *arguments: object) -> Self:
        """Starts the process without waiting. `arguments` for `logweir run` take the place of `config`."""
        assert self._process is None or not self._process.running, "the gateway is already running"
        if arguments:
            arguments += ("--listen", self.broker, "--admin", self.admin, "--storage", self.config["storage"]["url"])
        command = [
            str(part) for part in (*self.launcher, binary(), "run", *(arguments or ("--config", self.write_config())))
        ]
        self._process = Child(command, self.log_file, _environment(self.folder, self.env), self.folder)
        return self

    def start(self, *arguments: object) -> Self:
        """`spawn`, then waits until Kafka clients are served."""
        self.spawn(*arguments).wait_until_ready()
        return self

    def refusal(self) -> str:
        """Starts the process, which must exit with 1, and gives its last words."""
        assert self.spawn().process.wait() == 1
        return self.log.rpartition("error: ")[2]

    def take_over(self) -> Self:
        """`start` on another deployment's bucket, with the code that its refusal gives."""
        self.config["storage"]["take_over"] = re.findall(r"--take-over (\w+)", self.refusal())[0]
        return self.start()

    def wait_until_ready(self) -> None:
        wait_until(self._is_ready, "the gateway to be ready")

    def stop(self) -> None:
        """SIGTERM, which must end in exit code 0."""
        code = self.process.stop()
        assert code == 0, f"the gateway exited with {code} on SIGTERM"

    def kill(self) -> None:
        self.process.kill()

    def restart(self) -> Self:
        self.stop()
        return self.start()

    def close(self) -> None:
        """Kills the gateway and removes its folder. Fails if it ever panicked."""
        if self._process is not None:
            self._process.kill()
        log = self.log
        shutil.rmtree(self.folder, ignore_errors=True)
        if panic := _PANIC.search(log):
            raise AssertionError(f"the gateway panicked:\n{log[max(0, panic.start() - 500) : panic.end() + 3000]}")

    def http(self, path: str, method: str = "GET", body: object = None) -> Response:
        login = (self._sasl_ssl.user, self._sasl_ssl.password) if self._sasl_ssl else None
        return request(self.admin_port, path, method, body, login)

    def status(self, source: str | None = None) -> dict[str, Any]:
        """`GET /v1/sources/{source}`, by default of the only source."""
        self.process.expect_running()
        return dict(self.http(f"/v1/sources/{urllib.parse.quote(self._source_name(source), safe='')}").json())

    def wait_for_state(
        self, state: str = "streaming", source: str | None = None, timeout: float = DEADLINE_SECONDS
    ) -> dict[str, Any]:
        """Returns the status. A source that fails instead ends the wait at once."""

        def reached() -> dict[str, Any] | None:
            status = self.status(source)
            assert status["state"] != "failed" or state == "failed", f"the source failed: {status}"
            return status if status["state"] == state else None

        return wait_until(reached, lambda: f"state {state}, not {self.status(source)}", timeout)

    def catch_up(
        self, server: Server | Postgres | MongoDb, source: str | None = None, timeout: float = DEADLINE_SECONDS
    ) -> None:
        """Waits until the source has read all that `server` has logged. MySQL needs GTIDs for it."""
        is_at_end = _end_of(server)

        def reached() -> bool:
            status = self.status(source)
            assert status["state"] != "failed", f"the source failed: {status}"
            return is_at_end(status["checkpoint"] or "")

        wait_until(reached, lambda: f"the end of the log, not {self.status(source)}", timeout)

    def settle(
        self, server: Server | Postgres | MongoDb, source: str | None = None, timeout: float = DEADLINE_SECONDS
    ) -> None:
        """`catch_up`, and then waits for the snapshots and the repairs that the status shows."""
        self.catch_up(server, source, timeout)

        def is_idle() -> bool:
            status = self.status(source)
            return bool(status["state"] == "streaming" and status["repairs_pending"] == 0)

        wait_until(is_idle, lambda: f"no more repairs, not {self.status(source)}", timeout)

    def wait_for_log(self, text: str) -> None:
        wait_until(lambda: text in self.log, f"{text!r} in the gateway's log")

    def cli(self, command: str, *arguments: object, check: bool = True) -> Result:
        """Runs `logweir COMMAND ...` in this gateway's environment, with its `--admin` where the command takes one."""
        admin = ("--admin", self.admin) if command in _ADMIN_COMMANDS else ()
        return logweir(command, *arguments, *admin, check=check, env=self.env, cwd=self.folder)

    def reader(self, topic: str, offset: int | None = None, options: Mapping[str, Any] | None = None) -> Reader:
        """A consumer to keep, in a `with` block. `options` are librdkafka's."""
        return Reader(self.broker, topic, offset, options, lambda: self.process.expect_running())

    def read(self, topic: str, count: int | None = None, offset: int | None = None) -> list[Record]:
        """The topic up to its present end, once it has at least `count` records: a surplus shows."""
        with self.reader(topic, offset) as reader:
            reader.to_count(count or 0)
            return reader.to_end()

    def read_until(self, topic: str, done: Callable[[list[Record]], object]) -> list[Record]:
        with self.reader(topic) as reader:
            return reader.until(done)

    def _source_name(self, name: str | None) -> str:
        if name is not None:
            return name
        (only,) = self.config["sources"]
        return str(only)

    def _is_ready(self) -> bool:
        return self.process.answers(lambda: self.http("/readyz").status == 200)


def _end_of(server: Server | Postgres | MongoDb) -> Callable[[str], bool]:
    """Tells whether a checkpoint is past all that the server has logged by now."""
    if isinstance(server, Postgres):
        lsn = lsn_number(server.lsn())
        return lambda checkpoint: lsn_number(checkpoint or "0/0") >= lsn
    if isinstance(server, MongoDb):
        time = server.time()
        return lambda checkpoint: cluster_time(checkpoint or "0:0") > time
    return lambda checkpoint: set(checkpoint.split(",")) == set(server.gtids().split(","))


def _plain(value: Any) -> Any:
    """Lets a configuration hold paths and tuples."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value
