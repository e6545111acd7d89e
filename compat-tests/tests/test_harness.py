"""The guarantees of the harness that other tests rest on."""

import os
import signal
import socket
import sys
from pathlib import Path

import pymysql
import pytest

from harness import Child, wait_until
from harness.mysql import CDC_PASSWORD, CDC_USER

ABANDONING_RUN = """
import os, sys
from harness import Child, scratch_folder
folder = scratch_folder("abandoned")
child = Child(["sh", "-c", 'exec sleep 600 >"$0"', sys.argv[1]], folder / "log")
print(folder, flush=True)
child.wait()
"""


def test_killed_run_leaves_no_child_and_no_folder(tmp_path):
    held_open = tmp_path / "fifo"
    os.mkfifo(held_open)
    command = [sys.executable, "-c", ABANDONING_RUN, held_open]
    run = Child(command, tmp_path / "log", cwd=Path(__file__).parents[1], pipe=True)
    with run.popen.stdout, held_open.open("rb") as fifo:
        folder = Path(run.popen.stdout.readline().decode().strip())
        assert folder.is_dir()
        run.signal(signal.SIGKILL)
        assert fifo.read() == b""
    wait_until(lambda: not folder.exists(), "the folder to be removed")


def test_capture_account_reads_but_has_no_administrative_permission(any_db):
    any_db.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    account = {"user": CDC_USER, "password": CDC_PASSWORD, "database": any_db.name}
    with pymysql.connect(host="127.0.0.1", port=any_db.server.port, **account) as connection:
        assert connection.cursor().execute("SELECT * FROM t") == 1
        for statement in ["FLUSH TABLES WITH READ LOCK", "SET GLOBAL read_only = OFF", "DELETE FROM t"]:
            with pytest.raises(pymysql.OperationalError, match="denied"):
                connection.cursor().execute(statement)


def test_proxy_cuts_at_the_exact_byte_and_serves_again_when_restored(start_proxy):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy = start_proxy(listener.getsockname()[1])

        def received():
            with socket.create_connection(("127.0.0.1", proxy.port)) as client:
                with listener.accept()[0] as server:
                    server.sendall(b"0123456789")
                return client.makefile("rb").read()

        proxy.cut_after(4)
        assert received() == b"0123"
        proxy.restore()
        assert received() == b"0123456789"
