"""The README's first command, and `logweir demo`, which it runs."""

import os
import re
import signal
import socket

import pytest

from harness import Child, free_port, logweir, scratch_folder, wait_until
from harness.gateway import binary
from harness.http import request
from harness.process import LOOPBACK, read_log
from harness.tools import CHECKOUT, tool


@pytest.mark.parametrize("how", ["script", "mariadb"])
def test_demo_shows_live_events_a_view_and_the_console_and_leaves_nothing_after_ctrl_c(cleanup, tmp_path, how):
    log, temporary, broker, admin = tmp_path / "log", scratch_folder("t"), free_port(), free_port()
    environment = os.environ | {"LOGWEIR_BIN": str(binary()), "TMPDIR": str(temporary)}
    command = [CHECKOUT / "scripts" / "demo"] if how == "script" else [binary(), "demo", "--server", tool("mariadb")]
    demo = Child([*command, "--listen", f"{LOOPBACK}:{broker}", "--admin", f"{LOOPBACK}:{admin}"], log, environment)
    cleanup.callback(demo.stop)

    def shows_a_live_event():
        demo.expect_running()
        return re.search(r"large-orders +0 +snapshot", read_log(log)) and re.search(
            r"shop\.app\.orders +\d+ +(insert|update|delete)", read_log(log)
        )

    wait_until(shows_a_live_event, lambda: f"an event in {read_log(log)}")
    assert f"kcat -b {LOOPBACK}:{broker} -G billing shop.app.orders" in read_log(log)
    assert f"The console is at http://{LOOPBACK}:{admin}/\n" in read_log(log)
    assert "<title>logweir</title>" in request(admin, "/").text
    database = int(request(admin, "/v1/sources/shop").json()["server"].rpartition(":")[2])
    demo.signal(signal.SIGINT)

    assert demo.wait() == 0
    assert list(temporary.iterdir()) == []
    for port in (broker, admin, database):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((LOOPBACK, port))


def test_demo_with_a_server_that_cannot_run_names_it_and_leaves_nothing():
    temporary = scratch_folder("t")
    result = logweir("demo", "--server", temporary / "mysqld", check=False, env={"TMPDIR": str(temporary)})
    assert result.returncode == 1
    assert f"cannot run {temporary / 'mysqld'}" in result.stderr
    assert list(temporary.iterdir()) == []
