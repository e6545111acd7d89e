"""The README's first command."""

import os
import re
import signal
import socket

import pytest

from harness import Child, scratch_folder, wait_until
from harness.gateway import binary
from harness.process import read_log
from harness.tools import CHECKOUT


def test_demo_shows_live_events_and_leaves_nothing_after_ctrl_c(cleanup, tmp_path):
    log, temporary = tmp_path / "log", scratch_folder("t")
    environment = os.environ | {"LOGWEIR_BIN": str(binary()), "TMPDIR": str(temporary)}
    demo = Child([CHECKOUT / "scripts" / "demo"], log, environment)
    cleanup.callback(demo.kill)

    def shows_a_live_event():
        demo.expect_running()
        return re.search(r"shop\.shop\.orders +\d+ +(insert|update|delete)", read_log(log))

    wait_until(shows_a_live_event, lambda: f"an event in {read_log(log)}")
    assert re.search(r"kcat -b 127\.0\.0\.1:\d+ -G billing shop\.shop\.orders", read_log(log))
    ports = set(re.findall(r"127\.0\.0\.1:(\d+)", read_log(log)))
    assert len(ports) == 3
    demo.signal(signal.SIGINT)

    assert demo.wait() == 0
    assert list(temporary.iterdir()) == []
    for port in ports:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", int(port)))
