"""A change that would take something away says what, and needs a yes."""

import json
import os
import pty
import subprocess

import pytest

from applying import apply, changed, own_file, standing, text_of, wait_for_standing
from harness import DEADLINE_SECONDS, config_for
from harness.gateway import binary

TABLES = "CREATE TABLE items (id INT PRIMARY KEY); INSERT INTO items VALUES (1); CREATE TABLE idle (id INT PRIMARY KEY)"


@pytest.fixture
def gateway(db, start_gateway):
    db.execute(TABLES)
    gateway = start_gateway(config_for(db) | {"views": {"all": {"from": db.topic("items")}}})
    gateway.read(db.topic("items"), 1)
    return gateway


def test_a_removal_or_a_shorter_retention_is_named_and_changes_nothing_without_a_yes(db, gateway):
    before, items = standing(gateway), db.topic("items")
    for config, losses in [
        (
            {"views": {"new": {"from": items}}},
            ["these sources would be removed: shop", "these views would be removed: all"],
        ),
        (changed(gateway) | {"views": {}}, ["these views would be removed: all"]),
        (changed(gateway, retention={"max_age": "1ms"}), [f"retention would delete records of: {items}"]),
        (changed(gateway, retention={"max_bytes": "1MiB"}), [f"retention would delete records of: {items}"]),
        (changed(gateway, retention={"compact": True}), [f"retention would delete records of: {items}"]),
    ]:
        refused = apply(gateway, config, check=False)
        assert refused.returncode == 1 and "--yes" in refused.stderr and all(it in refused.stderr for it in losses)
        assert json.loads(apply(gateway, config, "--dry-run", "--json").stdout)["losses"] == losses
        answer = gateway.http("/v1/config", "POST", config)
        assert (answer.status, json.loads(answer.text)["plan"]["losses"]) == (428, losses)
    assert standing(gateway) == before

    apply(gateway, changed(gateway, topics={db.topic("idle"): {"retention": {"max_age": "1ms"}}}))
    assert gateway.http("/v1/config?yes=true", "POST", changed(gateway) | {"views": {}}).json()["applied"]
    assert "remove source shop" in apply(gateway, "sources: {}", "--yes").stdout


def test_the_last_user_and_a_source_that_is_out_of_service_do_not_go_without_a_yes(db, make_gateway):
    gateway = make_gateway({"sources": {"shop": {"url": "${DATABASE}"}}}, env={"DATABASE": db.url}).secure()
    gateway.config["users"][gateway.sasl_ssl.user]["password"] = "${LOGWEIR_PASSWORD}"
    gateway.start().stop()
    del gateway.env["DATABASE"], gateway.config["sources"]
    users, gateway.config["listen"] = gateway.config.pop("users"), gateway.config.pop("listeners")["open"]["listen"]
    gateway.start().wait_for_state("failed", "shop")

    assert "these sources would be removed: shop" in apply(gateway, {"users": users}, check=False).stderr
    assert "every user would be removed" in apply(gateway, "sources: {}", check=False).stderr


def test_the_nodes_own_file_needs_no_yes(gateway):
    own_file(gateway).write_text(text_of(changed(gateway) | {"views": {}}))
    gateway.cli("apply", own_file(gateway))
    own_file(gateway).write_text(text_of(gateway.config | {"sources": {}, "views": {}}))
    assert wait_for_standing(gateway, lambda now: not now["document"])["version"] == 3


@pytest.mark.parametrize(
    ("typed", "is_overtaken", "expected", "version"),
    [("no", False, "nothing was changed", 1), ("Yes", False, "applied: version 2", 2), ("yes", True, "came first", 2)],
)
def test_a_terminal_is_asked_and_its_yes_holds_only_for_the_plan_that_it_saw(
    gateway, typed, is_overtaken, expected, version
):
    path = gateway.folder / "next.yaml"
    path.write_text("sources: {}")
    keyboard, terminal = pty.openpty()
    command = [binary(), "apply", path, "--admin", str(gateway.admin_port)]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        question = b""
        while not question.endswith(b"apply it: "):
            question += os.read(process.stdout.fileno(), 1000) or pytest.fail(f"no question in {question}")
        assert b"these sources would be removed: shop" in question
        if is_overtaken:
            apply(gateway, changed(gateway, format="connect-json"), name="other")
        os.write(keyboard, f"{typed}\n".encode())
        assert expected in process.communicate(timeout=DEADLINE_SECONDS)[0].decode()
    os.close(keyboard)
    os.close(terminal)
    assert standing(gateway)["version"] == version
