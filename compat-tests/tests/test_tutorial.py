"""The tutorial's own commands, in order. A `text` block is the whole output of the `sh` block before it."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from harness.gateway import binary
from harness.postgres import series
from harness.process import Child, bare_environment, free_port, read_log, scratch_folder
from harness.tools import CHECKOUT, tool
from harness.waiting import DEADLINE_SECONDS, wait_until

PAGE = CHECKOUT / "docs" / "getting-started" / "tutorial.md"
PORTS = ["5433", "9092", "9644"]
STEP = re.compile(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.S | re.M)
# The commands that keep a terminal, and what each logs once the reader may go on.
SERVERS = {"postgres ": "ready to accept connections", "logweir run ": "snapshot done"}
# PostgreSQL refuses to run as root.
DATABASE_ACCOUNT = "nobody" if os.geteuid() == 0 else None


class Terminals:
    """Shells in one empty folder, with the programs that the page asks for."""

    def __init__(self, cleanup):
        self.cleanup = cleanup
        self.folder = scratch_folder("tutorial")
        if DATABASE_ACCOUNT:
            self.folder.parent.chmod(0o711)
            shutil.chown(self.folder, DATABASE_ACCOUNT)
        programs = scratch_folder("programs")
        (programs / "logweir").symlink_to(binary())
        (programs / "kcat").symlink_to(tool("kcat"))
        self.env = bare_environment(self.folder) | {"PYTHONUTF8": "1", "LC_ALL": "C"}
        path = [programs, Path(sys.executable).parent, tool(f"postgresql-{series()}").resolve().parent]
        self.env["PATH"] = os.pathsep.join([*map(str, path), self.env["PATH"]])

    def run(self, commands, check=True):
        result = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", commands],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            env=self.env,
            cwd=self.folder,
            user=account_for(commands),
            timeout=DEADLINE_SECONDS,
        )
        assert result.returncode == 0 or not check, f"{commands}\n{result.stdout}{result.stderr}"
        return result.stdout

    def start(self, command, ready):
        log = scratch_folder("terminal") / "log"
        child = Child(["bash", "-c", f"exec {command}"], log, self.env, self.folder, user=account_for(command))
        self.cleanup.callback(interrupt, child)
        wait_until(lambda: child.answers(lambda: ready in read_log(log)), lambda: f"{ready!r} in:\n{read_log(log)}")
        return child

    def wait_for_output(self, commands, shown):
        outputs = []

        def is_shown():
            outputs.append(self.run(commands, check=False).strip())
            return outputs[-1] == shown.strip()

        wait_until(is_shown, lambda: f"the page's output, after:\n{outputs[-1]}")


def account_for(commands):
    return DATABASE_ACCOUNT if commands.startswith(("initdb ", "postgres ")) else None


def interrupt(child):
    child.signal(signal.SIGINT)
    return child.wait()


def test_the_commands_of_the_tutorial_give_the_output_that_it_shows(cleanup):
    free = {port: str(free_port()) for port in PORTS}
    page = re.sub("|".join(PORTS), lambda port: free[port[0]], PAGE.read_text(encoding="utf-8"))
    steps = STEP.findall(page)
    assert len(steps) + sum(bool(shown) for _, shown in steps) == page.count("```") // 2, "a block is not run"

    terminals, servers = Terminals(cleanup), {}
    for commands, shown in steps:
        if server := next(filter(commands.startswith, SERVERS), None):
            servers[server] = terminals.start(commands, SERVERS[server])
        elif ".parquet" in commands:
            terminals.wait_for_output(commands, shown)
        elif commands.startswith("logweir teardown "):
            assert interrupt(servers["logweir run "]) == 0
            assert "slot" in terminals.run(commands)
        else:
            output = terminals.run(commands)
            assert not shown or output == shown, commands
    assert servers.keys() == SERVERS.keys()
