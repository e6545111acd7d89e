"""The configuration file while the gateway runs, what wins at a restart, and where secrets go."""

import time
import urllib.parse

from applying import apply, changed, own_file, standing, text_of, wait_for_standing
from harness import wait_until
from harness.http import request
from harness.security import EVERY_PERMISSION


def users(*names):
    return {name: {"certificate": name} for name in names}


def test_every_way_of_saving_the_file_is_followed(make_gateway):
    gateway = make_gateway({}).secure()
    base = dict(gateway.config["users"])

    def text(name):
        return text_of(gateway.config | {"users": base | users(name)})

    def mount(name):
        """As the kubelet does: the file is a link into `..data`, which is a link that is swapped."""
        (gateway.folder / name).mkdir()
        (gateway.folder / name / "logweir.yaml").write_text(text(name))
        (gateway.folder / "..new").symlink_to(name)
        (gateway.folder / "..new").replace(gateway.folder / "..data")
        if not own_file(gateway).is_symlink():
            (gateway.folder / "link").symlink_to("..data/logweir.yaml")
            (gateway.folder / "link").replace(own_file(gateway))

    def rename(name):
        own_file(gateway).rename(gateway.folder / "logweir.yaml~")
        (gateway.folder / "swap").write_text(text(name))
        (gateway.folder / "swap").rename(own_file(gateway))

    def as_notepad(name):
        own_file(gateway).write_bytes(text(name).replace("\n", "\r\n").encode("utf-8-sig"))

    gateway.start()
    saves = [lambda name: own_file(gateway).write_text(text(name)), rename, as_notepad, mount, mount]
    for version, save in enumerate(saves, 2):
        save(f"user{version}")
        now = wait_for_standing(gateway, lambda now, version=version: now["version"] == version)
        assert f"user{version}:" in now["document"] and now["origin"] == "file" and now["error"] is None


def test_a_bad_empty_or_missing_file_changes_nothing_and_is_shown_until_it_is_mended(db, start_gateway):
    db.execute("CREATE TABLE items (id INT PRIMARY KEY)")
    gateway = start_gateway(db)
    good, path = text_of(gateway.config), own_file(gateway)
    for text, expected in [
        (good.replace("url: mysql", "ulr: mysql"), "did you mean `url`"),
        (text_of(changed(gateway, routes=[{"outbox": {}}])), "aggregatetype"),
        ("\n", "it is empty"),
        (None, "cannot read"),
    ]:
        path.unlink() if text is None else path.write_text(text)
        now = wait_for_standing(gateway, lambda now, expected=expected: expected in (now["error"] or ""))
        assert now["version"] == 1 and expected in gateway.log
    assert "is not applied: cannot read" in gateway.cli("status").stdout
    path.write_text(good + "fetch_compression: lz4\n")
    now = wait_for_standing(gateway, lambda now: now["error"] is None)
    assert now["version"] == 1 and now["warnings"][0].endswith("fetch_compression")
    assert gateway.log.count("reading 127.0.0.1") == 1


def test_a_valid_first_part_of_a_file_that_is_being_written_is_not_taken(make_gateway):
    gateway = make_gateway({}).secure(users("ann"))
    gateway.config["users"] = gateway.config.pop("users")
    gateway.start()
    first, ann, rest = own_file(gateway).read_text().partition("  ann:")
    with own_file(gateway).open("w") as file:
        file.write(first)
        file.flush()
        time.sleep(1)  # The writer is slow; nothing is waited for.
        file.write(f"{ann}{rest}  bob: {{}}\n")
    now = wait_for_standing(gateway, lambda now: "bob" in now["document"])
    assert now["version"] == 2


def test_at_a_restart_the_bucket_wins_unless_the_file_was_changed(db, start_gateway):
    gateway = start_gateway(db)
    apply(gateway, changed(gateway, format="connect-json"))
    now = standing(gateway.restart())
    assert (now["version"], now["origin"]) == (2, "apply") and "is older than" in now["warnings"][0]
    gateway.wait_for_state("streaming")

    gateway.stop()
    gateway.source["tombstones"] = False
    now = standing(gateway.start())
    assert (now["version"], now["origin"], now["warnings"]) == (3, "file", [])
    assert "tombstones" in now["document"] and "format" not in now["document"]


def test_a_node_with_no_file_runs_the_buckets_version(db, start_gateway):
    db.execute("CREATE TABLE items (id INT PRIMARY KEY)")
    gateway = start_gateway(db, env={"DB_URL": db.url}, url="${DB_URL}")
    gateway.stop()
    gateway.start("--node-id", 1)
    db.execute("INSERT INTO items VALUES (1)")
    assert gateway.read(db.topic("items"), 1)[0].op == "c"


def test_a_damaged_version_is_named_by_verify_and_stops_the_start(db, start_gateway):
    gateway = start_gateway(db)
    gateway.stop()
    (version,) = (gateway.storage / "config").iterdir()
    version.write_bytes(version.read_bytes()[:-1])
    for command in ("verify", "run"):
        result = gateway.cli(command, "--config", own_file(gateway), check=False)
        assert result.returncode == 1 and f"{version.name} is damaged" in result.stdout + result.stderr


def test_a_secret_that_is_written_out_stays_out_of_the_bucket_and_the_log(db, make_gateway):
    db.execute("CREATE TABLE items (id INT PRIMARY KEY, name TEXT); INSERT INTO items VALUES (1, 'one')")
    password = urllib.parse.urlsplit(db.url).password
    gateway = make_gateway(db).start(db.url)
    assert "${withheld:" in standing(gateway)["document"]
    hashed = {"hash": [{"columns": [r".*\.name"], "salt": "pepper-and-salt"}]}
    config = {"sources": {db.name: {"url": db.url}, "other": {"url": db.url, "columns": hashed}}}
    assert "sources.other.columns.hash.0.salt is written out" in apply(gateway, config).stdout
    gateway.read(f"other.{db.name}.items", 1)
    for secret in (f":{password}@", "pepper-and-salt"):
        assert secret not in standing(gateway)["document"] + gateway.log

    # The command line has the password again. Nothing has the salt, so its source waits with its history served.
    gateway.stop()
    gateway.start(db.url).wait_for_state("streaming", db.name)
    assert "apply the configuration again" in gateway.wait_for_state("failed", "other")["error"]["remedy"]
    gateway.read(f"other.{db.name}.items", 1)
    apply(gateway, config)
    gateway.wait_for_state("streaming", "other")


def test_a_replaced_password_does_not_come_back_from_the_file_at_a_restart(make_gateway):
    gateway = make_gateway({}).secure({"ann": {"password": "old", "acls": EVERY_PERMISSION}}).start()
    apply(gateway, gateway.config | {"users": gateway.config["users"] | {"ann": {"password": "new"}}})
    gateway.restart()
    assert request(gateway.admin_port, "/v1/config", login=("ann", "old")).status == 401
    assert "users.ann is out of service" in standing(gateway)["warnings"][0]


def test_a_secret_in_a_file_is_a_reference_and_is_rotated_while_running(make_gateway, tmp_path):
    gateway = make_gateway({}, env={"LOGWEIR_SECRETS_DIR": str(tmp_path)}).secure().start()

    def with_ann(password):
        return gateway.config | {"users": gateway.config["users"] | {"ann": {"password": password}}}

    def logs_in(password):
        return request(gateway.admin_port, "/v1/config/schema", login=("ann", password)).status == 200

    assert "cannot be read" in apply(gateway, with_ann("${secret:ann}"), check=False).stderr
    assert "is not a variable" in apply(gateway, with_ann("${secret:../ann}"), check=False).stderr
    (tmp_path / "ann").write_text("first\n")
    assert "warning" not in apply(gateway, with_ann("${secret:ann}")).stdout
    assert logs_in("first")
    (tmp_path / "ann").write_text("second\n")
    wait_until(lambda: not logs_in("first"), "the old password to be refused")
    assert logs_in("second")
    gateway.restart()
    assert logs_in("second")
