"""Files as a source: their lines, their rotations, and the promises of offsets."""

import json
import os
import random

import pytest

from applying import apply
from harness import logweir, wait_until
from log_folder import SOURCE, LogFolder, headers, lines


@pytest.fixture
def logs(tmp_path):
    return LogFolder(tmp_path / "app")


def interventions(gateway):
    return [each["what"] for each in gateway.status()["interventions"]]


def locate(gateway, *arguments):
    return json.loads(gateway.cli("locate", SOURCE, *arguments).stdout)


def test_a_record_is_a_lines_bytes_with_its_path_and_offset_and_a_half_line_waits(logs, start_gateway):
    logs.write(b"\xef\xbb\xbfone\r\n\n\xff\x00caf\xe9\nhal")
    gateway = start_gateway(logs.config())
    assert len(gateway.read(SOURCE, 3)) == 3
    status = gateway.status()
    assert (status["position"], status["lag_bytes"]) == (f"1@{logs / 'app.log'}:9", 3)

    gateway.restart()
    logs.write("f\n")
    records = gateway.read(SOURCE, 4)
    assert [record.raw_value for record in records] == [b"one", b"", b"\xff\x00caf\xe9", b"half"]
    assert [record.raw_key for record in records] == [None] * 4
    assert [headers(record) for record in records] == [
        {"path": str(logs / "app.log"), "offset": offset} for offset in ("3", "8", "9", "16")
    ]
    assert len(gateway.http(f"/v1/topics/{SOURCE}/records?offsets=0:0").json()["records"]) == 4


def test_a_url_alone_follows_new_files_into_a_topic_named_after_their_folder(logs, make_gateway):
    assert "no file matches" in logweir("check", logs.url()).stdout
    gateway = make_gateway({"sources": {"app": {}}}).start(logs.url())
    assert "no file matches" in gateway.wait_for_state()["warnings"][0]
    for count, name in enumerate(["a.log", "b.log"], start=1):
        logs.write("unmatched\n", f"{name}.txt")
        logs.write(f"same first line\n{name}\n", name)
        records = gateway.read("app", 2 * count)
    assert lines(records) == ["same first line", "a.log", "same first line", "b.log"]
    assert gateway.status()["warnings"] == []


@pytest.mark.parametrize("is_stopped", [False, True], ids=["running", "stopped"])
def test_rotation_by_rename_keeps_every_line_in_order_also_out_of_the_glob(logs, start_gateway, is_stopped):
    gateway = start_gateway(logs.config(rotate_wait="2s"))
    with (logs / "app.log").open("ab", buffering=0) as writer:
        writer.write(b"1\n")
        gateway.read(SOURCE, 1)
        if is_stopped:
            gateway.kill()
        writer.write(b"2\n")
        (logs / "app.log").rename(logs / "moved.txt")
        logs.write("3\n")
        logs.rotate(compress=True)
        logs.write("4\n")
        logs.rotate()
        logs.write("5\n")
        if is_stopped:
            gateway.start()
        gateway.read(SOURCE, 5)
        writer.write(b"late\nnever ended")
    records = gateway.read(SOURCE, 7)
    assert lines(records) == ["1", "2", "3", "4", "5", "late", "never ended"]
    assert headers(records[-1]) == {"path": str(logs / "app.log"), "offset": "9", "unterminated": "true"}
    assert interventions(gateway) == []


@pytest.mark.parametrize("glob", ["*.log", "app.log*"])
def test_copy_and_truncate_loses_and_repeats_nothing_though_the_file_outgrows_its_offset(logs, start_gateway, glob):
    logs.write("1\n")
    gateway = start_gateway(logs.config(glob))
    gateway.read(SOURCE, 1)
    logs.write("2\n")
    logs.rotate(copytruncate=True)
    logs.write("three\n")
    gateway.read(SOURCE, 3)
    gateway.stop()
    logs.write("4\n")
    logs.rotate(copytruncate=True, compress=True)
    logs.write("longer than before\n")
    assert lines(gateway.start().read(SOURCE, 5)) == ["1", "2", "three", "4", "longer than before"]
    assert interventions(gateway) == []


def test_a_reused_inode_is_read_from_its_start_and_each_gap_is_in_the_status(logs, start_gateway):
    logs.write("header\nold\n")
    gateway = start_gateway(logs.config())
    gateway.read(SOURCE, 2)
    gateway.stop()
    # No file system promises to use an inode again, so this gives one another name and other bytes.
    (logs / "app.log").rename(logs / "next.log")
    (logs / "next.log").write_text("header\nnew, and longer\n")
    gateway.start().read(SOURCE, 4)
    gateway.stop()
    logs.write("never read\n", "next.log")
    (logs / "next.log").unlink()
    logs.write("header\nthe third, and longer still\n", "next.log")
    assert lines(gateway.start().read(SOURCE, 6))[2:] == [
        "header",
        "new, and longer",
        "header",
        "the third, and longer still",
    ]
    gateway.restart().wait_for_state()
    first, second = interventions(gateway)
    assert "app.log was truncated or overwritten" in first and "after its byte 11" in first
    assert "next.log" in second and "after its byte 23, if any, are lost" in second


def test_locate_maps_offsets_to_file_positions_and_back_across_a_rotation(logs, start_gateway):
    logs.write("a1\na2\n")
    gateway = start_gateway(logs.config())
    for count, name in enumerate(["other.log", "app.log", "other.log"], start=2):
        gateway.read(SOURCE, count)
        logs.write(f"{count}\n", name)
    gateway.read(SOURCE, 5)
    logs.rotate()
    logs.write("b1\nb2\n")
    gateway.read(SOURCE, 7)
    gateway.restart().cli("source", "pause", SOURCE)

    app, other = logs / "app.log", logs / "other.log"
    expected = [f"1@{app}:0", f"1@{app}:3", f"2@{other}:0", f"1@{app}:6", f"2@{other}:2", f"3@{app}:0", f"3@{app}:3"]
    assert [locate(gateway, "--offset", offset)["position"] for offset in range(7)] == expected
    # Without a file's number a path is the newest file of that name, and a place inside a line leads to the next.
    asked = [*expected, f"{app}:3", f"1@{app}:4"]
    assert [locate(gateway, "--position", position)["offsets"]["0"] for position in asked] == [*range(7), 6, 3]
    assert "a position is" in gateway.cli("locate", SOURCE, "--position", "nonsense", check=False).stderr


def test_a_line_past_the_limit_stops_the_source_until_it_is_skipped_or_the_limit_is_raised(logs, start_gateway):
    gateway = start_gateway(logs.config(max_line_bytes="1KiB"))
    logs.write(f"before\n{'x' * 1025}\nbetween\n{'y' * 2000}\nafter\n")
    error = gateway.wait_for_state("failed")["error"]
    assert f"{logs / 'app.log'}:7" in error["cause"] and "max_line_bytes" in error["remedy"]
    assert lines(gateway.read(SOURCE)) == ["before"]
    assert "is not the next line" in gateway.cli("source", "skip", SOURCE, f"{logs / 'app.log'}:8", check=False).stderr

    command = error["remedy"].split("`logweir ")[1].split("`")[0]
    gateway.cli(*command.replace("'", "").split())
    assert lines(gateway.read(SOURCE, 2)) == ["before", "between"]
    assert any("skipped the line" in what for what in interventions(gateway))
    gateway.wait_for_state("failed")
    apply(gateway, logs.config(max_line_bytes="2KiB"))
    assert lines(gateway.read(SOURCE, 4)) == ["before", "between", "y" * 2000, "after"]


@pytest.mark.parametrize("keys", [{"snapshot": "never"}, {"start": "end"}], ids=["snapshot", "start"])
def test_a_start_at_the_end_a_pause_and_a_new_glob_repeat_nothing(logs, start_gateway, keys):
    logs.write("old\nbeing wri")
    gateway = start_gateway(logs.config("app.log", **keys))
    gateway.kill()
    logs.write("tten\n")
    gateway.start().read(SOURCE, 1)
    gateway.cli("source", "pause", SOURCE)
    logs.write("while paused\n")
    logs.rotate()
    assert gateway.status()["position"] == f"1@{logs / 'app.log'}:4"
    gateway.cli("source", "resume", SOURCE)
    gateway.read(SOURCE, 2)
    logs.write("other\n", "other.log")
    apply(gateway, logs.config("*", **keys))
    assert lines(gateway.read(SOURCE, 3)) == ["being written", "while paused", "other"]
    for command in (["snapshot", SOURCE], ["source", "resnapshot", SOURCE]):
        assert "files" in gateway.cli(*command, check=False).stderr


def test_the_nodes_configuration_secrets_and_bucket_are_not_published(logs, make_gateway):
    gateway = make_gateway(logs.config(), env={"LOGWEIR_SECRETS_DIR": str(logs / "secrets")}).start()
    (logs / "secrets").mkdir()
    logs.write("hunter2\n", "secrets/password")
    for glob in (f"{gateway.folder}/logweir.yaml", f"{gateway.storage}/**", f"{logs.folder}/secrets/*"):
        refused = apply(gateway, {"sources": {SOURCE: {"url": f"file://{glob}"}}}, check=False)
        assert "configuration, secrets or bucket" in refused.stdout + refused.stderr, glob
        assert refused.returncode == 1
    (logs / "secret.log").symlink_to(logs / "secrets/password")
    os.link(gateway.folder / "logweir.yaml", logs / "config.log")
    logs.write("public\n")
    wait_until(lambda: len(gateway.status()["warnings"]) == 2, "a warning for each link")
    assert lines(gateway.read(SOURCE, 1)) == ["public"]

    gateway.env["LOGWEIR_FILE_ROOTS"] = str(logs / "elsewhere")
    gateway.restart()
    wait_until(lambda: "outside LOGWEIR_FILE_ROOTS" in str(gateway.status()["warnings"]), "the roots to apply")


@pytest.mark.parametrize("seed", [1, 2])
def test_random_writes_rotations_and_kills_give_each_line_one_offset_for_good(logs, start_gateway, seed):
    rng, written = random.Random(seed), []
    logs.write("")
    gateway = start_gateway(logs.config(rng.choice(["*.log", "app.log*"]), poll_interval="1ms"))
    with gateway.reader(SOURCE) as reader:
        for _ in range(8):
            for is_running in (True, False):
                for _ in range(rng.randrange(12 if is_running else 5)):
                    if rng.random() < 0.25:
                        logs.rotate(copytruncate=rng.random() < 0.5, compress=rng.random() < 0.3)
                    new = [f"{len(written) + n} {'x' * rng.randrange(200)}" for n in range(rng.randrange(1, 300))]
                    text = "".join(f"{line}\n" for line in new)
                    cut = rng.randrange(len(text))
                    for part in (text[:cut], text[cut:]):
                        logs.write(part)
                        reader.poll()
                    written += new
                if is_running:
                    gateway.kill()
            gateway.start().wait_for_state()
        live = reader.to_count(len(written))
    assert [(record.offset, line) for record, line in zip(live, lines(live), strict=True)] == list(enumerate(written))
    assert gateway.read(SOURCE) == live


def test_only_the_node_that_a_source_is_pinned_to_reads_and_any_node_serves(logs, start_cluster):
    logs.write("1\n")
    cluster = start_cluster(logs.config(node=2), size=2, cluster={"lease": "2s"})
    other, pinned = cluster.nodes
    assert cluster.leader_of(SOURCE) is pinned
    assert lines(other.read(SOURCE, 1)) == ["1"]

    pinned.kill()
    logs.write("2\n")
    wait_until(lambda: "pinned to node 2" in other.http(f"/v1/sources/{SOURCE}").text, "the status to say why")
    assert lines(other.read(SOURCE)) == ["1"]
    pinned.start()
    assert [(record.offset, record.raw_value) for record in other.read(SOURCE, 2)] == [(0, b"1"), (1, b"2")]
