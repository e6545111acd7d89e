"""The command line and the initial data folder of a MySQL or MariaDB server."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from harness.process import LOOPBACK
from harness.tools import TOOLS_FOLDER, tool, tools_lock, version_text

Settings = Mapping[str, object]
"""Server options by name. `True` is a bare flag and `None` removes a default of the harness."""

_SHARED: Settings = {
    "bind_address": LOOPBACK,
    "skip_name_resolve": True,
    "server_id": 1,
    "log_bin": "binlog",
    "relay_log": "relay",
    "binlog_format": "ROW",
    "binlog_row_image": "FULL",
    "default_time_zone": "+00:00",
    "character_set_server": "utf8mb4",
    "max_allowed_packet": "1G",
    # Quick to start. Commits reach the operating system but not the disk, so a killed server loses nothing.
    "performance_schema": "OFF",
    "innodb_buffer_pool_size": "64M",
    "innodb_buffer_pool_load_at_startup": "OFF",
    "innodb_buffer_pool_dump_at_shutdown": "OFF",
    "innodb_doublewrite": "OFF",
    "innodb_flush_log_at_trx_commit": 2,
    "innodb_flush_method": "nosync",
    "innodb_use_native_aio": "OFF",
    "sync_binlog": 0,
}
_MYSQL: Settings = {
    "gtid_mode": "ON",
    "enforce_gtid_consistency": "ON",
    "collation_server": "utf8mb4_0900_ai_ci",
    "innodb_redo_log_capacity": "16M",
    "innodb_log_writer_threads": "OFF",
    "loose_mysqlx": "OFF",
}
_MARIADB: Settings = {
    "collation_server": "utf8mb4_general_ci",
    "innodb_log_file_size": "16M",
    "log_slave_updates": "ON",
    "debug_no_sync": True,
}
# A data folder only works under the values that it was initialised with.
_FIXED_AT_INITIALISATION = ("lower_case_table_names", "innodb_page_size")


def command(name: str, data: Path, settings: Settings) -> list[str]:
    """`name` is a key of `tools.TOOLS`."""
    return [str(tool(name)), *_options(name, data, settings)]


def copy_initial_data(name: str, data: Path, settings: Settings) -> None:
    """Fills `data` from a folder that is initialised once and kept with the tools."""
    fixed = {key: settings[key] for key in _FIXED_AT_INITIALISATION if key in settings}
    identity = repr((version_text(name), _options(name, Path(), fixed)))
    template = TOOLS_FOLDER / "data" / f"{name}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
    if not template.exists():
        with tools_lock(template.name):
            if not template.exists():
                _initialise(name, template, fixed)
    shutil.copytree(template, data)


def _options(name: str, data: Path, settings: Settings) -> list[str]:
    merged = {**_SHARED, **(_MARIADB if name == "mariadb" else _MYSQL), "datadir": data}
    if os.geteuid() == 0:
        merged["user"] = "root"
    merged |= {key.replace("-", "_"): value for key, value in settings.items()}
    flags = {"--" + key.replace("_", "-"): value for key, value in merged.items() if value is not None}
    return ["--no-defaults", *(flag if value is True else f"{flag}={value}" for flag, value in flags.items())]


def _initialise(name: str, template: Path, fixed: Settings) -> None:
    partial = template.with_name(f"{template.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    settings = {**fixed, "log_bin": None, "log_slave_updates": None, "skip_log_bin": True}
    if name == "mariadb":
        installer = tool(name).resolve().parents[1] / "bin" / "mariadb-install-db"
        extra = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        initialise = [str(installer), *_options(name, partial, settings), *extra]
    else:
        initialise = [*command(name, partial, settings), "--initialize-insecure"]
    result = subprocess.run(initialise, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(f"could not initialise {name}:\n{result.stdout}{result.stderr}")
    # Each copy must make up a server UUID of its own.
    (partial / "auto.cnf").unlink(missing_ok=True)
    partial.rename(template)
