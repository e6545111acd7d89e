"""Finds the programs that tests need: on PATH, then under $LOGWEIR_TOOLS, and installs those that are missing."""

import fcntl
import functools
import hashlib
import os
import re
import shutil
import stat
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
TOOLS_FOLDER = Path(os.environ.get("LOGWEIR_TOOLS") or CHECKOUT / ".tools").resolve()
_OPEN_TOOLS_FOLDER = Path("/opt/logweir-tools")
# Debian puts database servers here, and leaves it out of an ordinary user's PATH.
_SYSTEM_FOLDERS = ["/usr/sbin"]


@dataclass(frozen=True)
class Tool:
    program: str
    version_pattern: str
    """What the program must print about itself: a `mysqld` may be of another version, or MariaDB."""
    conda: str | None = None
    apt: str | None = None
    version_flag: str = "--version"
    refuses_root: bool = False


def _mysql(series: str) -> Tool:
    return Tool("mysqld", rf"Ver {re.escape(series)}\.(?!.*MariaDB)", conda=f"mysql-server={series}")


def _postgres(series: int) -> Tool:
    return Tool("postgres", rf"\(PostgreSQL\) {series}\.", conda=f"postgresql={series}", refuses_root=True)


TOOLS = {
    **{f"postgresql-{series}": _postgres(series) for series in range(14, 19)},
    "mysql-8.0": _mysql("8.0"),
    "mysql-8.4": _mysql("8.4"),
    "mysql-9": _mysql("9"),
    # The core packages have the server without a system service.
    "mariadb": Tool("mariadbd", r"Ver (10\.11|1[1-9])\..*MariaDB", apt="mariadb-server-core mariadb-client-core"),
    "mongodb": Tool("mongod", r"db version v8\.0\.", conda="mongodb=8.0"),
    "minio": Tool("minio", r"RELEASE\.20(2[5-9]|[3-9])", conda="minio-server"),
    "etcd": Tool("etcd", r"etcd Version: 3\.([4-9]|\d\d)", conda="etcd"),
    "kube-apiserver": Tool("kube-apiserver", r"Kubernetes v1\.[3-9]\d", conda="kubernetes-server"),
    "helm": Tool("helm", r'Version:"v[3-9]', conda="kubernetes-helm", version_flag="version"),
    "prometheus": Tool("prometheus", "prometheus, version", conda="prometheus"),
    "docker-compose": Tool("docker-compose", r"Docker Compose version", conda="docker-compose", version_flag="version"),
    "kcat": Tool("kcat", r"Version 1\.([7-9]|\d\d)", apt="kcat", version_flag="-V"),
    # Headers that only the `mysql_cdc` crate of the differential test needs.
    "openssl-dev": Tool("pkg-config", r"(?m)^openssl\s", apt="libssl-dev pkg-config", version_flag="--list-all"),
    "java": Tool("javac", r"javac (1[7-9]|[2-9]\d)", apt="default-jdk-headless"),
    "go": Tool("go", r"go1\.(19|[2-9]\d)", apt="golang-go", version_flag="version"),
    # For the libraries of Debian's testing suite.
    "go-recent": Tool("go", r"go1\.(2[6-9]|[3-9]\d)", conda="go-nocgo>=1.26", version_flag="version"),
    "node": Tool("node", r"v(1[89]|[2-9]\d)", apt="nodejs"),
    "npm": Tool("npm", r"^([7-9]|\d\d)\.", apt="npm"),
    "chromium": Tool("chromium", r"Chromium \d{3}", apt="chromium"),
    "shellcheck": Tool("shellcheck", "ShellCheck", conda="shellcheck", apt="shellcheck"),
}


class MissingTool(Exception):
    """A program is absent and cannot be installed. The message says what to install."""


@functools.cache
def tool(name: str) -> Path:
    """The path of one of `TOOLS`, installed first if need be."""
    if found := _find(name):
        return found
    with tools_lock("install"):
        if found := _find(name):
            return found
        for install in (_install_with_conda, _install_with_apt):
            if install(name) and (found := _find(name)):
                return found
    raise MissingTool(_advice(name))


@functools.cache
def version_text(name: str) -> str:
    return _ask_version(TOOLS[name], tool(name))


@contextmanager
def tools_lock(purpose: str) -> Iterator[None]:
    """Keeps test workers from filling the same part of the tools folder at once."""
    TOOLS_FOLDER.mkdir(parents=True, exist_ok=True)
    with (TOOLS_FOLDER / f".{purpose}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def built_once(name: str, inputs: bytes, build: Callable[[Path], None]) -> Path:
    """A folder under the tools folder, which `build` fills the first time that these inputs are seen."""
    folder = TOOLS_FOLDER / f"{name}-{hashlib.sha256(inputs).hexdigest()[:12]}"
    with tools_lock(name):
        if not folder.exists():
            unfinished = folder.with_suffix(".unfinished")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            build(unfinished)
            unfinished.rename(folder)
    return folder


def node_packages(name: str, project: Path, *scripts: str) -> Path:
    """A folder with the locked npm packages of `project`, and copies of its `scripts`."""
    sources = [project / file for file in ("package.json", "package-lock.json", *scripts)]

    def install(folder: Path) -> None:
        for source in sources:
            shutil.copy(source, folder)
        run_installer([tool("npm"), "ci", "--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund"])

    return built_once(name, b"".join(source.read_bytes() for source in sources), install)


def require_packages(packages: list[str]) -> None:
    """Installs Debian packages that hold no program, unless they are there."""
    with tools_lock("install"):
        query = ["dpkg", "--status", *packages]
        is_there = shutil.which("dpkg") and subprocess.run(query, capture_output=True, check=False).returncode == 0
        if not (is_there or _apt_install(packages)):
            raise MissingTool(f"packages are missing: run `sudo apt-get install {' '.join(packages)}`")


def run_installer(command: list[str | Path], environment: Mapping[str, str] | None = None) -> None:
    env = {**os.environ, **(environment or {})}
    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=2, env=env, check=True)


def _prefix(name: str) -> Path:
    """Root runs some programs as another user, who may be shut out of the tools folder."""
    folders = [folder for folder in (TOOLS_FOLDER, *TOOLS_FOLDER.parents) if folder.exists()]
    if not TOOLS[name].refuses_root or os.geteuid() != 0 or all(f.stat().st_mode & stat.S_IXOTH for f in folders):
        return TOOLS_FOLDER / name
    return _OPEN_TOOLS_FOLDER / name


def _find(name: str) -> Path | None:
    wanted = TOOLS[name]
    for folder in [*os.get_exec_path(), *_SYSTEM_FOLDERS, str(_prefix(name) / "bin")]:
        path = shutil.which(wanted.program, path=folder)
        if path and re.search(wanted.version_pattern, _ask_version(wanted, Path(path))):
            return Path(path)
    return None


def _ask_version(wanted: Tool, path: Path) -> str:
    return subprocess.run([path, wanted.version_flag], capture_output=True, text=True, check=False).stdout


def _install_with_conda(name: str) -> bool:
    package = TOOLS[name].conda
    installer = next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)
    if package is None or installer is None:
        return False
    channel = ["--override-channels", "--channel", "conda-forge"]
    return _run([installer, "create", "--yes", "--quiet", "--prefix", str(_prefix(name)), *channel, package])


def _install_with_apt(name: str) -> bool:
    packages = TOOLS[name].apt
    return packages is not None and _apt_install(packages.split())


def _apt_install(packages: list[str]) -> bool:
    is_root = os.geteuid() == 0
    if not shutil.which("apt-get") or not (is_root or shutil.which("sudo")):
        return False
    apt = [*([] if is_root else ["sudo"]), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    # One unreachable source fails the update, while the package may well come from another.
    _run([*apt, "update"])
    return _run([*apt, "install", "--yes", "--no-remove", "--no-install-recommends", *packages])


def _run(command: list[str]) -> bool:
    print("+", *command, file=sys.stderr, flush=True)
    return subprocess.run(command, stdin=subprocess.DEVNULL, stdout=2, check=False).returncode == 0


def _advice(name: str) -> str:
    wanted = TOOLS[name]
    ways = [f"put its `{wanted.program}` program on PATH"]
    if wanted.conda:
        ways.append(f"install micromamba or conda and run this again, which installs conda-forge's {wanted.conda}")
    if wanted.apt:
        ways.append(f"run `sudo apt-get install {wanted.apt}`")
    return f"{name} is missing and could not be installed. Do one of these:\n" + "\n".join(f"  - {w}" for w in ways)
